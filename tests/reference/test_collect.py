"""The collection game against numbers recorded from its authors' code."""

import json

import numpy as np
import pytest

from collectgame import collect_v0
from collectgame.collect import rules


def records(reference, pattern):
    paths = sorted((reference / "collect").rglob(pattern))
    lines = [line for path in paths for line in path.read_text("utf-8-sig").splitlines()]
    if not lines:
        pytest.skip(f"{reference} holds no collect/{pattern}")
    return [json.loads(line) for line in lines if line.strip()]


def test_every_recorded_step_is_reproduced(reference):
    game = collect_v0.batched_env(1)
    game.reset(seed=0)
    for number, step in enumerate(records(reference, "steps*.jsonl")):
        before = {tuple(cell) for cell in step["before"]["objects"]}
        everyone = game.agents + game.roamers
        game.stage(dict(zip(everyone, step["before"]["agents"], strict=True)), before)
        directions = np.array([game.action_names.index(name) for name in step["actions"]])
        counts = np.zeros((len(game.measures), 1, len(game.agents)), np.int32)

        rules.play(game.world, game.board, 0, np.array(step["order"]), directions, counts)

        after = set(game.object_cells())
        played = dict(zip(game.measures, counts.sum(axis=(1, 2)).tolist(), strict=True)) | {
            "agents": game.world.agents[0].tolist(),
            "rewards": rules.score(game.board, counts)[0].tolist(),
            "collected": sorted(map(list, before - after)),
        }
        recorded = step | {
            "collected": sorted(step["collected"]),
            "objects_collected": len(step["collected"]),
        }
        assert played == {key: recorded[key] for key in played}, f"step {number}"
        assert len(after) == len(before)


def test_visibility_agrees_on_nearly_all_pairs_and_never_sees_more(reference):
    game = collect_v0.batched_env(1, view="local")
    game.reset(seed=0)
    game.stage(dict.fromkeys(game.agents + game.roamers))
    agreements = []
    for record in records(reference, "visibility*.jsonl"):
        row, column = record["cell"]
        game.stage({"agent_0": (row, column)})
        ours = game.observe()[0, 0, :, :, -1] == 0
        theirs = np.array([list(line) for line in record["visible"]]) == "1"
        assert not (ours & ~theirs).any(), f"from {row, column}"
        agreements.append(ours == theirs)
    assert np.mean(agreements) >= 0.995


def test_random_play_matches_the_originals_statistics():
    episodes, original_episodes = 2000, 400
    original = {
        "reward": (-62.5, 17.4),
        "objects_collected": (10.6, 5.2),
        "agent_collisions": (14.9, 7.0),
        "wall_collisions": (58.3, 13.4),
    }
    game = collect_v0.batched_env(episodes)
    game.reset(seed=0)
    rng = np.random.default_rng(0)
    totals = {name: np.zeros(episodes) for name in original}
    for _ in range(200):
        outcome = game.advance(rng.integers(4, size=game.action_shape))
        for name, values in {"reward": outcome.rewards, **outcome.measures}.items():
            totals[name] += values.sum(axis=1)
    assert outcome.finished.all()
    for name, (mean, deviation) in original.items():
        error = deviation * np.sqrt(1 / episodes + 1 / original_episodes)
        assert totals[name].mean() == pytest.approx(mean, abs=3 * error), name
        assert totals[name].std() == pytest.approx(deviation, rel=0.12), name
