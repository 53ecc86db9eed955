"""The tracking game against steps and episodes recorded from MATE."""

import functools
import json

import numpy as np
import pytest

from collectgame import tracking_v0
from collectgame.episodes import EpisodeTally

CARGO = ("goal", "load", "freight", "bounty")


def records(reference, name):
    return [json.loads(line) for line in (reference / "tracking" / name).read_text().splitlines()]


@functools.cache
def game_for(preset, reward_type="dense", observation="raw"):
    scenario = tracking_v0.PRESETS[preset] | {"reward_type": reward_type}
    scenario["obstacle"] = scenario["obstacle"] | {"transmittance": 0}
    game = tracking_v0.batched_env(
        1, scenario=scenario, learners="both", actions="continuous", observation=observation
    )
    game.reset(seed=0)
    return game


def replay(case, **settings):
    """Take the recorded step, with a random stream that draws the recorded new goals."""
    game, before = game_for(case["preset"], **settings), case["before"]
    start = game.snapshot()
    cameras, targets, obstacles = start["cameras"], start["targets"], start["obstacles"]
    obstacles["x"], obstacles["y"], obstacles["radius"] = np.transpose(case["obstacles"])
    cameras["x"], cameras["y"] = np.transpose(case["camera_xy"])
    cameras["heading"], cameras["viewing_angle"] = np.transpose(before["camera_angles"])
    targets["x"], targets["y"] = np.transpose(before["target_xy"])
    targets["capacity"], targets["seen_empty"] = case["capacity"], before["empty"]
    for field in CARGO:
        targets[field] = before[field]
    start["stock"][:], start["awaiting"][:] = before["stock"], before["awaiting"]
    start["progress"][0] = before["step"], 0, before["delivered"], before["sparse_total"]
    for stream in range(1000):
        start["streams"][:] = stream
        game.restore(start)
        outcome = game.advance([case["actions"]["cameras"] + case["actions"]["targets"]])
        if game.world.targets["goal"][0].tolist() == case["after"]["goal"]:
            return game, outcome
    pytest.fail(f"no draw gives the goals of step {case['id']}")


def visibility(game):
    """The six matrices, read from the observations' flags."""
    sees = {}
    for agent, observation in zip(game.agents, game.observe()[0], strict=True):
        for kind in ("camera", "target", "obstacle"):
            flags = [observation[e.visible] for e in game.layout(agent).entities if e.kind == kind]
            sees.setdefault(f"{agent.partition('_')[0]}_{kind}", []).append(flags)
    return sees


def close(actual, expected, rtol=0.0):
    return np.shape(actual) == np.shape(expected) and np.allclose(actual, expected, rtol, 1e-6)


def test_every_recorded_step_is_reproduced(reference):
    cases = records(reference, "steps.jsonl")
    assert len(cases) == 400
    for case in cases:
        game, outcome = replay(case)
        after, world, label = case["after"], game.world, (case["id"], case["tags"])
        cameras, targets = world.cameras[0], world.targets[0]
        assert close(cameras[["heading", "viewing_angle"]].tolist(), after["camera_angles"]), label
        assert close(targets[["x", "y"]].tolist(), after["target_xy"]), label
        exact = {field: targets[field].tolist() for field in CARGO} | {
            "empty": targets["seen_empty"].tolist(),
            "stock": world.stock[0].tolist(),
            "awaiting": world.awaiting[0].tolist(),
            "step": world.progress["frames"][0],
            "delivered": world.progress["delivered"][0],
            "sparse_total": world.progress["sparse_total"][0],
        }
        assert exact == {name: after[name] for name in exact}, label
        sight = np.hypot(*game.observe()[0, : len(cameras), 16:18].T)
        assert close(sight, after["sight_range"], rtol=3e-7), label

        sees, expected = visibility(game), dict(case["sees"])
        if "shadow_edge" in case["tags"]:  # MATE approximates shadows.
            del sees["camera_target"], expected["camera_target"]
        assert sees == expected, label
        for name, rate in case["rates"].items():
            assert close(outcome.measures[name][0, 0], rate), (label, name)
        assert outcome.finished[0] == case["done"], label
        assert outcome.terminated[0, 0] == ("all_delivered" in case["tags"]), label
        assert outcome.rewards[0, 0] == case["reward"]["camera_dense"], label
        assert outcome.rewards[0, -1] == case["reward"]["target_dense"], label
        _, sparse = replay(case, reward_type="sparse")
        assert sparse.rewards[0, -1] == case["reward"]["target_sparse"], label


@pytest.mark.parametrize(
    ("encoding", "suffix", "scaling", "state"),
    [("raw", "", "raw", "state"), ("relative", "_relative_rescaled", "mate", "state_rescaled")],
)
def test_recorded_observations_are_reproduced(reference, encoding, suffix, scaling, state):
    cases = [case for case in records(reference, "steps.jsonl") if "observations" in case]
    assert len(cases) == 12
    for case in cases:
        game, _ = replay(case, observation=encoding)
        recorded = case["observations"]
        expected = recorded[f"cameras{suffix}"] + recorded[f"targets{suffix}"]
        for agent, padded, wanted in zip(game.agents, game.observe()[0], expected, strict=True):
            own = padded[: game.observation_spaces[agent].shape[0]]
            assert close(own, wanted, rtol=1e-7), (case["id"], agent)  # float32's precision
        assert close(game.state(scaling)[0], recorded[state], rtol=1e-7), case["id"]


def untrained_episodes(preset, episodes):
    """The first episode of each environment, under uniform discrete actions held for 5 frames."""
    game = tracking_v0.batched_env(episodes, scenario=preset, frame_skip=5)
    game.reset(seed=0)
    random, tally = np.random.default_rng(0), EpisodeTally(game)
    playing, batches = np.ones(episodes, bool), []
    while playing.any():
        outcome = game.advance(random.integers(25, size=game.action_shape))
        batches.append(tally.add(game, outcome._replace(finished=outcome.finished & playing)))
        playing &= ~outcome.finished
    return {name: np.concatenate([b[name] for b in batches if b]) for name in batches[-1]}


@pytest.mark.parametrize("cameras", ["greedy", "random", "random_grid5"])
@pytest.mark.parametrize("preset", ["2v2-0", "2v2-9", "4v2-0", "4v2-9", "4v8-9"])
def test_scripted_cameras_match_the_episode_statistics(reference, preset, cameras):
    rows = records(reference, "episode_stats.jsonl")
    (row,) = (row for row in rows if (row["preset"], row["cameras"]) == (preset, cameras))
    if cameras == "random_grid5":
        ours = untrained_episodes(preset, 100)
    else:
        ours = tracking_v0.yardstick(cameras, 100, scenario=preset)
    # Episodes with extra cargo are rare and long. Leaving them out makes the test sharper.
    single_batch = ours["delivered"] == 8 * int(preset[2])
    names = {"camera_return": "episode_return", "coverage": "coverage_rate", "length": "frames"}
    for theirs, name in names.items():
        sample, recorded = ours[name][single_batch], row["single_batch"][theirs]
        error = sample.std(ddof=1) * np.sqrt(1 / len(sample) + 1 / recorded["n"])
        # 45 comparisons are made, so 3 standard errors is about the 10% level for them all.
        assert abs(sample.mean() - recorded["mean"]) < 3 * error, (name, sample.mean(), recorded)
