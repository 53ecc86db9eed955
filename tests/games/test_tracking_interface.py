"""What trainers, explainers and PettingZoo's users may rely on."""

import copy
import pickle
import re
from pathlib import Path

import numpy as np
import pettingzoo
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pettingzoo import test as official

from collectgame import tracking_v0
from collectgame.settings import UsageError
from collectgame.tracking import drawing
from collectgame.tracking.scenario import Cameras, Obstacles, Scenario, Targets

ENCODINGS = ("raw", "relative", "centred")
seeds = st.integers(0, 2**32)


def midgame(seed=0, envs=8, **settings):
    game = tracking_v0.batched_env(envs, **{"learners": "both", "frame_skip": 40} | settings)
    game.reset(seed)
    for _ in range(seed % 7 + 1):
        game.advance_scripted("greedy")
    return game


def named(game, agent, env=0):
    observation = game.observe()[env, game.agents.index(agent)]
    return dict(zip(game.features(agent), observation.tolist(), strict=False))


# PettingZoo advises equal spaces and observations, which two different teams cannot have.
@pytest.mark.filterwarnings("ignore:Agents have different", "ignore:Observations are different")
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"scenario": "2v2-0", "observation": "centred", "frame_skip": 5},
        {"scenario": "Navigation", "observation": "raw"},
        {"scenario": "2v4-9", "learners": "both", "actions": "continuous"},
    ],
    ids=str,
)
def test_pettingzoos_own_tests_pass(settings):
    def parallel_env(**more):
        return tracking_v0.parallel_env(**{"max_cycles": 30} | settings | more)

    def env(**more):
        return tracking_v0.env(**{"max_cycles": 30} | settings | more)

    official.api_test(env(), num_cycles=50)
    official.parallel_api_test(parallel_env(), num_cycles=50)
    official.seed_test(env, num_cycles=20)
    official.parallel_seed_test(parallel_env, num_cycles=20)
    official.state_test(env(), parallel_env(), num_cycles=10)


def test_pettingzoos_render_and_max_cycles_tests_pass(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    official.render_test(lambda **mode: tracking_v0.env(scenario="1v1-9", **mode))
    official.max_cycles_test(tracking_v0)


def test_by_default_cameras_play_for_the_raw_reward():
    env = pettingzoo.make("parallel", "collectgame/tracking_v0", scenario="4v2-9")
    observations, _ = env.reset(seed=0)
    assert env.agents == ["camera_0", "camera_1", "camera_2", "camera_3"]
    assert observations["camera_0"].shape == (22 + 5 * 2 + 4 * 9 + 7 * 4,)
    assert env.state().shape == (29 + 9 * 4 + 16 * 2 + 3 * 9,)
    earned = set()
    while env.agents:
        _, rewards, terminated, _, infos = env.step(dict.fromkeys(env.agents, 13))
        assert rewards["camera_0"] == infos["camera_3"]["raw_reward"]
        earned.add(np.sign(rewards["camera_0"]))
    assert all(terminated.values()) and earned == {-1, 0, 1}


def test_two_learning_teams_are_told_apart():
    game = midgame(scenario="1v2-0")
    assert game.agents == ("camera_0", "target_0", "target_1")
    assert game.sides == {"cameras": ("camera_0",), "targets": ("target_0", "target_1")}


@given(seeds, st.sampled_from(list(tracking_v0.PRESETS)), st.sampled_from(ENCODINGS))
def test_observations_keep_to_their_spaces_and_layouts(seed, preset, encoding):
    learners = "targets" if preset == "Navigation" else "both"
    game = midgame(seed, scenario=preset, observation=encoding, learners=learners)
    assert all(state in game.state_space for state in game.state())
    for agent, padded in zip(game.agents, game.observe().swapaxes(0, 1), strict=True):
        space, entities = game.observation_spaces[agent], game.layout(agent).entities
        observations = padded[:, : space.shape[0]]
        assert all(row in space for row in observations) and (space.low < space.high).all()
        assert not padded[:, space.shape[0] :].any()
        assert [e.start for e in entities] + [space.shape[0]] == [0] + [e.stop for e in entities]
        assert [e.name for e in entities] == list(game.locate(agent))
        for entity in entities[1:]:
            unseen = observations[:, entity.visible] == 0
            assert (observations[unseen, entity.start : entity.stop] == entity.hidden).all()
            assert (observations[~unseen, entity.visible] == 1).all()


@given(seeds)
def test_the_centred_encoding_tells_what_the_raw_one_does(seed):
    games = [midgame(seed, envs=1, observation=encoding) for encoding in ("raw", "centred")]
    for agent in games[0].agents:
        raw, centred = (named(game, agent) for game in games)
        here, is_camera = complex(raw["self.x"], raw["self.y"]), agent.startswith("camera")
        sight = complex(raw["self.sight_x"], raw["self.sight_y"]) if is_camera else 500
        expected = {"self.x": here.real / 1000, "self.y": here.imag / 1000}
        if is_camera:
            centre = np.angle(-here / sight)
            expected |= {
                "self.heading_cos": sight.real / abs(sight),
                "self.heading_sin": sight.imag / abs(sight),
                "self.viewing_angle": raw["self.viewing_angle"] / 90 - 1,
                "self.sight_range": abs(sight) / 1500,
                "self.centre_sin": np.sin(centre),
                "self.centre_cos": np.cos(centre),
            }
        elif raw["self.loaded"]:
            goal = np.argmax([raw[f"self.load_for_{index}"] for index in range(4)])
            way = complex(raw[f"self.warehouse_{goal}_x"], raw[f"self.warehouse_{goal}_y"]) - here
            expected |= {"self.goal_cos": way.real / abs(way), "self.goal_sin": way.imag / abs(way)}
        for name in list(games[1].locate(agent))[1:]:
            assert centred[f"{name}.visible"] == raw[f"{name}.visible"]
            if not raw[f"{name}.visible"]:
                continue
            there = complex(raw[f"{name}.x"], raw[f"{name}.y"])
            angle, radius = np.angle((there - here) / sight), raw.get(f"{name}.radius", 0)
            reach = abs(sight) if is_camera else 500 + radius
            slot = {"bearing_sin": np.sin(angle), "bearing_cos": np.cos(angle)}
            if name.startswith("obstacle"):
                slot["radius"], reach = radius / 100, 1500 + radius if is_camera else reach
            else:
                slot |= {"x": there.real / 1000, "y": there.imag / 1000}
            if name.startswith("target"):
                slot["view_offset"] = np.degrees(angle) * 2 / raw.get("self.viewing_angle", 360)
            slot |= {"bearing": angle / np.pi, "distance": abs(there - here) / reach}
            expected |= {f"{name}.{feature}": value for feature, value in slot.items()}
        assert {name: centred[name] for name in expected} == pytest.approx(expected, abs=1e-4)


def test_an_episode_depends_on_neither_the_batch_nor_the_episode_before():
    batch = midgame(learners="cameras", envs=3)
    alone = tracking_v0.batched_env(1, **batch.settings)
    alone.reset(5, first=2), batch.reset(5)
    for _ in range(10):
        alone.advance_scripted("greedy"), batch.advance_scripted("greedy")
    assert np.array_equal(alone.state()[0], batch.state()[2])
    assert not np.array_equal(alone.state()[0], batch.state()[1])


def test_a_snapshot_a_copy_and_a_pickle_replay_exactly_through_restarts():
    game = midgame(scenario="4v2-9", learners="cameras", max_cycles=6)
    restored = tracking_v0.batched_env(8, **game.settings)
    restored.restore(game.snapshot())
    twins = restored, copy.deepcopy(game), pickle.loads(pickle.dumps(game))
    for actions in np.random.default_rng(0).integers(25, size=(15, 8, 4)):
        expected = game.step(actions)
        for twin in twins:
            np.testing.assert_equal(twin.step(actions), expected)


def test_moving_a_target_in_a_snapshot_changes_what_is_seen():
    game = midgame(scenario="1v1-0", observation="centred", envs=1)
    state = game.snapshot()
    state["cameras"]["heading"], state["targets"]["y"] = 0, 0
    for x, seen_at in ((300, 0.3), (-300, 0)):
        state["targets"]["x"] = x
        game.restore(state)
        assert named(game, "camera_0")["target_0.x"] == pytest.approx(seen_at)
        assert game.locate("camera_0")["target_0"].tolist() == [x, 0]


@pytest.mark.parametrize(("field", "value"), [("goal", 4), ("capacity", 0), ("x", np.nan)])
def test_an_impossible_snapshot_is_refused_whole(field, value):
    game = midgame()
    before, state = game.state(), game.snapshot()
    state["targets"][field], state["stock"][:] = value, 0
    with pytest.raises(UsageError, match=f"targets..{field}.. holds {value}"):
        game.restore(state)
    assert np.array_equal(game.state(), before)


def test_a_snapshot_of_another_game_is_refused():
    with pytest.raises(UsageError, match="same settings"):
        midgame(scenario="4v2-9").restore(midgame().snapshot())
    with pytest.raises(UsageError, match="same game"):
        midgame().restore({"streams": np.zeros(8, np.uint64)})


def test_a_frame_shows_each_target_where_to_pixels_says():
    game = midgame(seed=2, scenario="2v2-9")
    frame, places = game.frame(3), game.locate("camera_0", 3)
    assert (frame.shape, frame.dtype) == ((672, 640, 3), np.uint8)
    for index, goal in enumerate(game.world.targets["goal"][3]):
        column, row = game.to_pixels(places[f"target_{index}"]).astype(int)
        assert tuple(frame[row, column]) == drawing.CARGO[goal]


@pytest.mark.parametrize("scenario", ["Navigation", "8v8-0"])
def test_a_scenario_that_lacks_a_group_is_drawn(scenario):
    frame = midgame(scenario=scenario, learners="targets").frame()
    assert (frame == drawing.CARGO[0]).all(axis=-1).any()


def test_the_manual_names_every_setting_key_measure_and_feature():
    manual = (Path(__file__).parents[2] / "docs" / "tracking.md").read_text(encoding="utf-8")
    models = tracking_v0.TrackingSettings, Scenario, Cameras, Targets, Obstacles
    names = {name for model in models for name in model.model_fields}
    for game in (midgame(observation=encoding) for encoding in ENCODINGS):
        features = game.features("camera_0") + game.features("target_0")
        names |= {re.sub(r"\d", "W", name.partition(".")[2]) for name in features}
        names |= set(game.measures)
    assert names - set(re.findall(r"`(\w+)`", manual)) == set()


@pytest.mark.parametrize("learners", ["cameras", "targets", "both"])
def test_shares_divide_the_coverage_among_those_who_see_or_are_seen(learners):
    for frame_skip in (1, 4):
        games = tracking_v0.batched_env(
            1000, learners=learners, reward="share", frame_skip=frame_skip
        )
        games.reset(0)
        outcome = games.advance(np.full((1000, len(games.agents)), 14))
        coverage, sees = outcome.measures["coverage_rate"][:, 0], games.world.sees
        assert sees.sum(1).max() > 1
        by_hand = {
            "cameras": (sees / np.maximum(sees.sum(1, keepdims=True), 1)).mean(2),
            "targets": sees.any(1) / -8,
        }
        for side, members in games.sides.items():
            own = outcome.rewards[:, np.isin(games.agents, members)]
            np.testing.assert_allclose(abs(own.sum(1)), coverage, atol=1e-6)
            assert frame_skip > 1 or np.allclose(own, by_hand[side])
