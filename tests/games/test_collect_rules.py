"""The collection game's rules, on small drawn boards."""

import json
import os
import subprocess
import sys
from fractions import Fraction
from math import ceil, floor

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from collectgame import collect_v0

UP, DOWN, RIGHT, LEFT = range(4)

TWO_REGIONS = """
#######
#gbrgg#
#.G.R.#
#rrbgg#
#######
"""


def started(drawing, num_envs=1, **settings):
    game = collect_v0.batched_env(num_envs, map=drawing, **{"num_objects": 0} | settings)
    game.reset(seed=0)
    return game


def counts(outcome):
    return {name: values[0].tolist() for name, values in outcome.measures.items() if values.any()}


def seen(game, agent=0):
    """The last channel as a picture: 'o' where the floor is visible."""
    return ["".join(row) for row in np.where(game.observe()[0, agent, ..., -1] == 0, "o", "-")]


@pytest.mark.parametrize(
    ("name", "cell"), [("up", [1, 2]), ("down", [3, 2]), ("right", [2, 3]), ("left", [2, 1])]
)
def test_actions_move_as_they_are_named(name, cell):
    game = started(TWO_REGIONS)
    game.advance([[game.action_names.index(name), RIGHT]])
    assert game.positions()[0].tolist() == [cell, [2, 5]]


def test_walking_into_a_wall_fails_and_costs():
    game = started(TWO_REGIONS, wall_collision_reward=-0.25)
    game.stage({"agent_0": (1, 1)})
    outcome = game.advance([[UP, UP]])
    assert game.positions()[0].tolist() == [[1, 1], [1, 4]]
    assert outcome.rewards.tolist() == [[-0.25, 0]]
    assert counts(outcome) == {"wall_collisions": [1, 0]}


def test_agents_cannot_swap_cells():
    game = started(TWO_REGIONS, agent_collision_reward=-3)
    game.stage({"agent_1": (2, 3)})
    outcome = game.advance([[RIGHT, LEFT]])
    assert game.positions()[0].tolist() == [[2, 2], [2, 3]]
    assert outcome.rewards.tolist() == [[-3, -3]]
    assert counts(outcome) == {"agent_collisions": [1, 1]}


def test_a_contested_cell_goes_to_either_and_only_the_loser_pays():
    game = started(TWO_REGIONS, num_envs=2000)
    outcome = game.advance(np.tile([RIGHT, LEFT], (2000, 1)))
    won = (game.positions() == (2, 3)).all(axis=2)
    assert (won.sum(axis=1) == 1).all()
    assert (outcome.rewards == np.where(won, 0, -1)).all()
    assert won[:, 0].mean() == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize(
    ("cell", "anywhere", "taken"),
    [((1, 1), False, True), ((1, 2), False, True), ((1, 3), False, False), ((1, 3), True, True)],
)
def test_a_collector_takes_objects_only_in_its_regions(cell, anywhere, taken):
    game = started(TWO_REGIONS, collect_anywhere=anywhere, object_reward=5)
    game.stage({"agent_0": (2, cell[1])}, [cell])
    outcome = game.advance([[UP, RIGHT]])
    assert game.agent_cells()["agent_0"] == cell
    assert outcome.rewards.tolist() == [[5 * taken, 0]]
    assert counts(outcome) == ({"objects_collected": [1, 0]} if taken else {})
    assert len(game.object_cells()) == 1
    assert (game.object_cells() == [cell]) != taken


def test_objects_respawn_evenly_over_the_free_cells_of_all_regions():
    game = started(TWO_REGIONS, num_envs=1400)
    for env in range(1400):
        game.stage(objects=[(1, 2), (3, 1)], env=env)
    game.advance(np.tile([UP, UP], (1400, 1)))
    landed = game.state()[..., -2].sum(axis=0)
    assert landed[3, 1] == 1400
    free = ([1, 1, 1, 3, 3, 3, 3], [1, 3, 5, 2, 3, 4, 5])
    assert landed[free].sum() == 1400 == landed.sum() - 1400
    assert landed[free] == pytest.approx(200, abs=45)


def test_roamers_wander_evenly_and_never_collect():
    game = started("#######\n#.g.#b#\n#g?g#G#\n#.g.#b#\n#######", 2000, num_objects=4)
    before = game.state()[:, :, :4, -2]
    game.advance(np.full((2000, 1), LEFT))
    after = game.state()
    assert (after[:, :, :4, -2] == before).all()
    assert after[..., 1].sum(axis=0)[[1, 3, 2, 2], [2, 2, 3, 1]] == pytest.approx(500, abs=70)


def test_an_episode_is_truncated_and_restarts_within_the_step():
    game = started(TWO_REGIONS, max_cycles=2)
    start = game.observe()
    assert not game.step([[UP, UP]])[3].any()
    observations, _, terminated, truncated, info = game.step([[LEFT, RIGHT]])
    assert truncated.all() and not terminated.any()
    assert info["final_obs"][0, 0, 1, 1, 0] == 1
    assert (observations == start).all()


def test_walls_hide_what_lies_behind_them():
    room = """
    #######
    #ggggg#
    #gg#gg#
    #g.G.g#
    #ggg#?#
    #######
    """
    game = started(room, window=5)
    game.stage(objects=[(1, 3), (1, 2)])
    # The lines to (1, 2) and (4, 5) each graze one wall, which does not stop them.
    assert seen(game) == ["-------", "-oo-oo-", "-oo-oo-", "-ooooo-", "-ooo-o-", "-------"]
    assert np.argwhere(game.observe()[0, 0, ..., :-1]).tolist() == [[1, 2, 2], [3, 3, 0], [4, 5, 1]]
    game.stage({"roamer_0": (1, 3)})
    assert not game.observe()[0, 0, ..., 1].any()
    assert game.state()[0, 1, 3].tolist() == [0, 1, 1, 0]


def test_a_line_between_two_walls_is_stopped():
    game = started("#####\n#ggg#\n###g#\n#G.g#\n#####", view="local", window=5)
    # The line to (1, 2) runs between two walls; the one to (2, 3), between a wall and floor.
    assert seen(game) == ["-----", "----o", "--ooo", "-----", "-----"]


def test_an_agent_staged_off_the_map_neither_sees_nor_blocks_nor_is_seen():
    game = started(TWO_REGIONS)
    game.stage({"agent_0": (2, 3), "agent_1": None})
    outcome = game.advance([[RIGHT, UP]])
    assert game.agent_cells() == {"agent_0": (2, 4), "agent_1": None}
    assert not outcome.rewards.any()
    assert not game.observe()[0, :, ..., 1].any() and not game.state()[..., 1].any()
    assert set("".join(seen(game, 1))) == {"-"}
    game.reset()
    assert game.agent_cells()["agent_1"] == (2, 4)


def test_the_scripted_team_reaches_the_yardstick_and_never_jams():
    game = collect_v0.batched_env(100)
    game.reset(seed=0)
    rewards = [game.advance(collect_v0.scripted_actions(game)).rewards for _ in range(200)]
    returns = np.sum(rewards, axis=(0, 2))
    assert returns.mean() > 280 and returns.min() > 240


@st.composite
def settings(draw):
    """Any walled map of up to 6 × 8 cells inside, with objects from none to as many as fit."""
    height, width = draw(st.integers(1, 6)), draw(st.integers(2, 8))
    size = height * width - 2
    marks = draw(st.lists(st.sampled_from("###.ggrrbbyGRY?"), min_size=size, max_size=size))
    marks = draw(st.permutations(["G", "b", *marks]))
    grid = np.pad(np.reshape(marks, (height, width)), 1, constant_values="#")
    room = sum(mark.islower() - (mark.isupper() or mark == "?") for mark in marks)
    return {
        "map": "\n".join(map("".join, grid)),
        "num_objects": draw(st.integers(0, max(room, 0))),
        "window": draw(st.sampled_from([1, 3, 5, 7, 21])),
        "collect_anywhere": draw(st.booleans()),
        "max_cycles": 7,
    }


@given(settings(), st.integers(0, 2**32))
def test_play_keeps_the_invariants(chosen, seed):
    game = collect_v0.batched_env(3, **chosen)
    game.reset(seed)
    rng = np.random.default_rng(seed)
    for _ in range(15):
        before = game.world.agents.copy()
        outcome = game.advance(rng.integers(4, size=game.action_shape))
        state, (objects, bumps, knocks) = game.state(), outcome.measures.values()
        moved = abs(game.world.agents - before).sum(axis=2)
        assert (moved <= 1).all()
        assert (moved[:, : len(game.agents)] + bumps + knocks == 1).all()
        assert (outcome.rewards == objects - bumps - knocks).all()
        assert (state[..., :-2].sum(axis=3) + game.board.walls <= 1).all()
        assert (state[..., -2].sum(axis=(1, 2)) == chosen["num_objects"]).all()
        assert not state[:, ~np.char.islower(game.map.ground), -2].any()
        game.restart(outcome.finished)


def in_sight(walls, observer, cell):
    """The rule as the manual words it, in exact fractions."""
    offset = [int(b - a) for a, b in zip(observer, cell, strict=True)]
    length, half = max(map(abs, offset)), Fraction(1, 2)
    for step in range(1, length):
        point = [int(a) + Fraction(d * step, length) for a, d in zip(observer, offset, strict=True)]
        nearest = [tuple(floor(x + half) for x in point), tuple(ceil(x - half) for x in point)]
        if all(walls[near] for near in nearest):
            return False
    return not walls[cell]


@given(settings(), st.integers(0, 2**32))
def test_both_views_show_the_visible_part_of_the_state(chosen, seed):
    games = [collect_v0.batched_env(1, view=view, **chosen) for view in ("relative", "local")]
    relative, local = (game.reset(seed)[0] for game in games)
    game, window = games[0], chosen["window"]
    state, reach = game.state()[0], window // 2
    for agent, (row, column) in enumerate(game.positions()[0]):
        expected = np.empty((*np.add(state.shape[:2], 2 * reach), state.shape[2]))
        expected[:] = game.layout("agent_0").background
        on_map = expected[reach:, reach:][: state.shape[0], : state.shape[1]]
        for cell in np.ndindex(state.shape[:2]):
            near = max(abs(cell[0] - row), abs(cell[1] - column)) <= reach
            if near and in_sight(game.board.walls, (row, column), cell):
                on_map[cell] = state[cell]
        assert (relative[agent] == on_map).all()
        assert (local[agent] == expected[row : row + window, column : column + window]).all()


def test_an_episode_does_not_depend_on_the_batch_around_it():
    batch, alone = (collect_v0.batched_env(size, max_cycles=20) for size in (5, 1))
    assert (batch.reset(seed=3)[2] == alone.reset(seed=3, first=2)[0]).all()
    for actions in np.random.default_rng(0).integers(4, size=(50, 5, 4)):
        batch.step(actions)
        alone.step(actions[2:3])
        assert (batch.state()[2] == alone.state()[0]).all()
    assert (batch.state()[0] != batch.state()[1]).any()


BOUNDS_CHECKED_PLAY = """
import json, sys
import numpy as np
from collectgame import collect_v0
from collectgame.collect import observations

rng = np.random.default_rng(0)
for settings in json.loads(sys.argv[1]):
    game = collect_v0.batched_env(2, max_cycles=15, **settings)
    game.reset(seed=0)
    game.stage({game.agents[-1]: None})
    for step in range(40):
        scripted = collect_v0.scripted_actions(game)
        game.step(scripted if step % 2 else rng.integers(4, size=game.action_shape))
game.world.agents[0, 0] = 1000
try:
    game.observe()
except IndexError:
    print("bounds are checked")
"""


def test_the_kernels_stay_in_bounds_on_odd_maps(tmp_path):
    maps = {
        "####\n#Gg#\n####": 0,
        "###\n#b#\n#G#\n#?#\n#b#\n#b#\n#b#\n###": 2,
        "#########\n#G#g#R#r#\n#########": 0,
        "#" * 100 + "\n#" + "Ggg?" * 24 + "gg#\n" + "#" * 100: 2,
        TWO_REGIONS: 8,
    }
    cases = [
        {"map": drawing, "num_objects": count, "window": window, "view": view}
        for drawing, count in maps.items()
        for window in (1, 7, 63)
        for view in ("local", "relative")
    ]
    result = subprocess.run(
        [sys.executable, "-c", BOUNDS_CHECKED_PLAY, json.dumps(cases)],
        env=os.environ
        | {"NUMBA_BOUNDSCHECK": "1", "NUMBA_OPT": "0", "NUMBA_CACHE_DIR": str(tmp_path)},
        capture_output=True,
        text=True,
    )
    assert result.stdout.strip() == "bounds are checked", result.stderr
