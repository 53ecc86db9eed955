"""The collection game's settings, maps, staging and pictures, as users meet them."""

import re
from pathlib import Path

import numpy as np
import pytest

from collectgame import collect_v0
from collectgame.settings import UsageError

ROOM = "######\n#Ggb?#\n#rrbR#\n######"


@pytest.fixture
def game():
    game = collect_v0.batched_env(2, map=ROOM, num_objects=1, window=3)
    game.reset(seed=0)
    return game


def test_the_default_game_is_the_papers():
    game = collect_v0.batched_env(3)
    observations = game.reset(seed=0)
    assert (observations.shape, observations.dtype) == ((3, 4, 25, 25, 8), np.int8)
    starts = [(10, 10), (10, 14), (14, 10), (14, 14), (10, 12), (14, 12)]
    assert list(game.agent_cells().values()) == starts
    assert [(game.map.ground == letter).sum() for letter in "grb"] == [182, 182, 84]
    assert game.map.homes == ("g", "g", "r", "r")
    assert len(game.object_cells()) == 40


@pytest.mark.parametrize(("view", "patch_size"), [("local", 1), ("relative", 5)])
def test_the_layout_and_bounds_describe_the_observations(view, patch_size):
    game = collect_v0.batched_env(8, view=view)
    observations, layout = game.reset(seed=0), game.layout("agent_1")
    cells, counts = np.unique(observations.reshape(-1, 8), axis=0, return_counts=True)
    assert tuple(cells[counts.argmax()]) == layout.background
    assert layout.patch_size == patch_size
    assert layout.channels[3:] == ("agent_3", "roamer_0", "roamer_1", "objects", "walls")
    kinds = "coworker self coworker coworker roamer roamer object wall"
    assert " ".join(game.channel_kinds("agent_1")) == kinds
    space = game.observation_spaces["agent_1"]
    assert (space.low == [0] * 7 + [-1]).all() and (space.high == space.low + 1).all()
    assert space.contains(observations[0, 1])


def test_a_map_may_hold_more_agents_than_there_are_digits():
    drawing = "\n".join(["#" * 14, "#GRYZGRYZGRYZ#", "#???.........#", *["#gryzbbbbbbbb#"] * 2])
    game = collect_v0.batched_env(1, map=drawing + "\n" + "#" * 14, num_objects=5)
    assert game.reset(seed=0).shape == (1, 12, 6, 14, 17)
    assert game.frame().shape == (6 * game.cell_pixels, 14 * game.cell_pixels, 3)


@pytest.mark.parametrize(
    "saved",
    [
        ROOM + "\n",
        "\ufeff" + ROOM.replace("\n", "\r\n"),
        "\n\n\t" + ROOM.replace("\n", "  \n\t") + "\n\n",
    ],
)
def test_a_map_file_is_read_however_it_was_saved_and_kept_inline(tmp_path, saved):
    path = tmp_path / "ma carte é.txt"
    path.write_bytes(saved.encode())
    for given in (path, str(path)):
        assert collect_v0.batched_env(1, map=given, num_objects=1).settings["map"] == ROOM


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"veiw": "local"}, "'veiw'. Did you mean 'view'"),
        ({"view": "global"}, "'global' is not allowed.*'local' or 'relative'"),
        ({"window": 6}, "6 has no centre cell.*7"),
        ({"window": 10**9 + 1}, "1000000001 is not allowed.*63"),
        ({"num_objects": 443}, "num_objects=443.*at most 442"),
        ({"num_objects": -1}, "num_objects: -1"),
        ({"max_cycles": 0}, "max_cycles: 0"),
        ({"object_reward": float("nan")}, "object_reward: nan"),
        ({"map": "####\n#Gg#\n#g#\n####"}, "ragged: row 2.*3 cells. Give it 4"),
        ({"map": "####\n#Ggg\n####"}, "open at row 1, column 3.*Put '#'"),
        ({"map": "####\n#0g#\n####"}, "'0' at row 1, column 1.*capital"),
        ({"map": "####\n#?g#\n####"}, "no collector"),
        ({"map": "####\n#Rg#\n####"}, "'R' has nowhere to collect. Draw some 'r'"),
        ({"map": "#" * 101 + "\n#"}, "101 columns. Draw at most 100"),
        ({"map": ""}, "empty"),
        ({"map": "no such map.txt"}, "cannot read 'no such map.txt'"),
        ({"render_mode": "rgb"}, "render_mode='rgb'.*rgb_array"),
    ],
)
def test_a_wrong_setting_is_named_with_its_remedy(settings, message):
    with pytest.raises(UsageError, match=message):
        collect_v0.parallel_env(**settings)


@pytest.mark.parametrize(
    ("actions", "message"),
    [
        ([[0, 0], [0, 4]], "Action 4 of agent_1.*0 to 3"),
        ([[-1, 0], [0, 0]], "Action -1 of agent_0"),
        ([[0.5, 0], [0, 0]], "0.5.*integers"),
        ([0, 0], r"shape \(2,\).*\(2, 2\)"),
    ],
)
def test_a_wrong_action_is_named_with_its_remedy(game, actions, message):
    with pytest.raises(UsageError, match=message):
        game.step(actions)


def test_staging_changes_only_what_it_names(game):
    other = game.state()[1]
    game.stage(objects=[(1, 2), (2, 1)])
    game.stage({"roamer_0": (2, 2)})
    assert game.agent_cells() == {"agent_0": (1, 1), "agent_1": (2, 4), "roamer_0": (2, 2)}
    assert game.object_cells() == [(1, 2), (2, 1)]
    assert np.argwhere(game.observe()[0, 0, ..., 3]).tolist() == [[1, 2], [2, 1]]
    game.stage(objects=[])
    assert game.object_cells() == []
    assert (game.state()[1] == other).all()


@pytest.mark.parametrize(
    ("situation", "message"),
    [
        ({"agents": {"agent_0": (0, 0)}}, r"agent_0 on \(0, 0\). Choose a floor cell"),
        ({"agents": {"agent_0": (-2, -2)}}, r"\(-2, -2\)"),
        ({"agents": {"agent_0": (1, 4)}, "objects": []}, r"\(1, 4\) with another"),
        ({"agents": {"agent0": (1, 2)}}, "Did you mean 'agent_0'"),
        ({"agents": {"agent_0": (1, 2)}, "objects": [(9, 1)]}, r"an object on \(9, 1\)"),
        ({"objects": [(1, 2), (1, 2)]}, "with another"),
        ({"objects": (1, 2)}, "two integers"),
        ({"objects": [(1.5, 2)]}, "two integers"),
        ({"objects": [(1, 2), (1, 3), (2, 1)]}, "3 objects.*at most 2"),
    ],
)
def test_an_impossible_situation_is_refused_and_changes_nothing(game, situation, message):
    before = game.state()
    with pytest.raises(UsageError, match=message):
        game.stage(**situation)
    assert (game.state() == before).all()


def test_a_snapshot_replays_exactly_in_a_new_game():
    game, twin = (collect_v0.batched_env(3, max_cycles=30) for _ in range(2))
    game.reset(seed=1)
    game.step(collect_v0.scripted_actions(game))
    twin.restore(game.snapshot())
    for _ in range(50):
        actions = collect_v0.scripted_actions(game)
        np.testing.assert_equal(game.step(actions), twin.step(actions))


def test_a_snapshot_that_would_lead_a_kernel_astray_is_refused(game):
    snapshot = game.snapshot()
    snapshot["agents"][1, 0] = (-1, 2)
    with pytest.raises(UsageError, match=r"\(-1, 2\)"):
        game.restore(snapshot)
    with pytest.raises(UsageError, match=r"shape \(2,\)"):
        game.restart(np.ones(3, bool))


def test_a_frame_shows_each_thing_on_its_own_cell_and_lights_what_is_seen(game):
    def changed(**situation):
        before = game.frame()
        game.stage(**situation)
        pixels = np.argwhere((game.frame() != before).any(axis=2))
        return np.unique(pixels // game.cell_pixels, axis=0).tolist()

    game.stage(objects=[])
    assert changed(objects=[(2, 3)]) == [[2, 3]]
    assert changed(agents={"roamer_0": None}) == [[1, 4]]
    assert changed(agents={"agent_0": None}) == [[1, 1], [1, 2], [2, 1], [2, 2]]


def test_the_text_shows_the_board_without_its_colours(game):
    game.stage(objects=[(2, 2)])
    plain = re.sub(r"\x1b\[[\d;]*m", "", game.text())
    assert plain.splitlines() == ["#" * 12, "##0 . . ? ##", "##. * . 1 ##", "#" * 12]


def test_the_manual_gives_every_setting_with_its_default():
    manual = (Path(__file__).parents[2] / "docs/collect.md").read_text("utf-8")
    for name, default in collect_v0.CollectSettings().model_dump().items():
        shown = "[the paper's]" if name == "map" else f"`{default!r}`".replace("'", '"')
        assert f"| `{name}` | {shown}" in manual
