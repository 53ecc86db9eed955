import json

import pytest

from rllib_models import saved
from rllib_models.runs.layout import TEAM_FILE
from rllib_models.storage import Location


def result(steps, value, seed):
    return {
        "num_env_steps_sampled_lifetime": float(steps),
        "time_total_s": steps / 100,
        "timestamp": seed,
        "env_runners": {
            "episode_return_mean": value,
            "episode_return_max": value + 9,
            "wall_collisions_mean": 100 - value,
            "episode_len_mean": 200.0,
        },
        "learners": {"a": {"gate": 0.25}, "b": {"gate": 0.75}, "__all_modules__": {"gate": 9}},
    }


@pytest.fixture
def make_trial(tmp_path):
    """Write a trial as `rllib train` does. Its return rises in a straight line to `score`."""

    def make(score=1.0, seed=0, *, name="game", run="r1", steps=1000, team=None, **options):
        iterations, status = options.pop("iterations", 4), options.pop("status", "finished")
        parent = tmp_path / "results" / name / run
        folder = parent / f"trial_{len(list(parent.glob('trial_*'))):03d}"
        folder.mkdir(parents=True)
        (parent / "run.json").write_text("{}")
        (folder / "trial.json").write_text(json.dumps({"status": status}))
        recorded = options.pop("recorded", {})
        params = {"run": options.pop("algorithm", "TeamDQN"), "env": "collect_v0", "seed": seed}
        (folder / "params.json").write_text(json.dumps(params | options))
        shares = [(i + 1) / iterations for i in range(iterations)]
        lines = [result(round(steps * s), score * s, hash(folder) % 10**9) for s in shares]
        (folder / "result.json").write_text("".join(json.dumps(line) + "\n" for line in lines))
        if team:
            description, weights, _ = saved.read(team.path)
            changes = {"steps_trained": steps, "seed": seed, "settings": recorded}
            description = description.model_copy(update=changes)
            file = folder / "checkpoint_000000" / TEAM_FILE
            Location.at(file).write_bytes(saved.encode(description, weights, {}))
        return folder

    return make


@pytest.fixture
def results(tmp_path):
    return tmp_path / "results"
