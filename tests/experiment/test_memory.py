"""A trial's memory is known before anything large is built."""

import json
import re
import subprocess
import sys
import tracemalloc
from itertools import chain, repeat
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch import nn

from collectgame.collect import observations
from collectgame.registry import make_games
from collectgame.settings import UsageError
from collectgame.tracking import game as tracking
from rllib_models import Encoder, Encoding
from rllib_models.experiment.memory import estimate
from rllib_models.experiment.trial_config import algorithm_config
from rllib_models.learning.packing import Packer
from rllib_models.learning.replay import Replay
from rllib_models.learning.state import restore, state_of
from rllib_models.machine import machine_memory
from rllib_models.networks.footprint import footprint
from rllib_models.networks.metering import weight_bytes
from tests.explain.fields import field
from tests.training.test_replay import rows

GB, HUGE = 10**9, 10**6
HERE = "tests.experiment.test_memory"


def memory_of(run="TeamDQN", env="collect_v0", **config):
    params = {"run": run, "env": env, **config}
    return estimate(params, algorithm_config(params))


def model(name, **settings):
    return {"model": {"custom_model": name, "custom_model_config": settings}}


def talking(**settings):
    return {"run": "TeamPPO"} | model("tarmac", **settings)


def blueprint_of(run="TeamDQN", **config):
    config = algorithm_config({"run": run, "env": "collect_v0", **config})
    return config.design(config.make_games(1))


class ReadsValues(Encoder):
    """Neither building it nor running it works on the meta device."""

    built = 0

    def __init__(self, shape, units=8, layers=1):
        super().__init__()
        ReadsValues.built += 1
        self.width, self.scale = units, torch.ones(1).item()
        sizes = chain([int(np.prod(shape))], repeat(units, layers))
        self.layers = nn.Sequential(*(nn.Linear(inputs, units) for inputs in sizes))

    def forward(self, observations):
        return Encoding(self.layers(observations.flatten(1)) * observations.max().item())


@pytest.mark.parametrize(
    ("config", "setting"),
    [
        ({"replay_buffer_config": {"capacity": 10**9}}, "replay_buffer_config.capacity"),
        ({"train_batch_size": 10**9}, "train_batch_size"),
        ({"training_intensity": 10**9}, "training_intensity"),
        ({"num_env_runners": 100}, "num_env_runners"),
        ({"hiddens": [1e6, 1e6]}, "hiddens"),
        ({"hiddens": [512] * 10_000}, "hiddens"),
        (model("eda3", width=HUGE), "width"),
        (model("eda3", width=10**20), "width"),
        (model("eda3", depth=HUGE), "depth"),
        (model("eda3", mlp_width=HUGE), "mlp_width"),
        (model("cnn", channels=[HUGE, HUGE]), "channels"),
        (model("mlp", hiddens=[HUGE]), "custom_model_config.hiddens"),
        (model(f"{HERE}:ReadsValues", units=HUGE), "units"),
        (model(f"{HERE}:ReadsValues", layers=10**9), "layers"),
        ({"run": "TeamIQN", "num_quantiles": HUGE}, "num_quantiles"),
        ({"run": "TeamIQN", "num_target_quantiles": HUGE}, "num_target_quantiles"),
        ({"run": "TeamPPO", "train_batch_size": 10**9}, "train_batch_size"),
        ({"run": "TeamPPO", "num_envs_per_env_runner": 100_000}, "num_envs_per_env_runner"),
        (talking(state_size=HUGE), "state_size"),
        (talking(key_size=10**10, noise=0.1), "key_size"),
        (talking(rounds=HUGE), "rounds"),
        (talking(delay=100, message="obs"), "delay"),
        (talking(encoder_config={"width": HUGE}), "encoder_config.width"),
        ({"run": "DQN", "hiddens": [HUGE, HUGE]}, "hiddens"),
        ({"run": "DQN", "replay_buffer_config": {"capacity": 10**9}}, "capacity"),
        (
            {"run": "SAC", "env": "Pendulum-v1", "replay_buffer_config": {"capacity": 1e9}},
            "capacity",
        ),
        ({"run": "PPO", "env": "FrozenLake-v1", "train_batch_size": 10**9}, "train_batch_size"),
        (
            {"run": "APPO", "env": "CartPole-v1", "train_batch_size_per_learner": 10**9},
            "train_batch_size_per_learner",
        ),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_fit_is_refused_with_its_memory_and_its_setting(config, setting):
    with pytest.raises(UsageError) as refusal:
        memory_of(**config).check(16 * GB)
    amounts, _, remedy = str(refusal.value).partition("Lower ")
    assert len(re.findall(r"\d [GTP]B", amounts)) >= 2
    assert f"{setting} (now " in remedy and " or " not in remedy


def test_checking_a_huge_model_takes_little_memory():
    script = """
import resource
from collectgame.settings import UsageError
from rllib_models.experiment.trial_config import algorithm_config

before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
for name in ("width", "depth", "mlp_width"):
    model = {"custom_model_config": {name: 10**6}}
    try:
        algorithm_config({"run": "TeamDQN", "env": "collect_v0", "model": model})
    except UsageError:
        print(name)
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / before)
"""
    done = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    *refused, growth = done.stdout.split()
    assert refused[:2] == ["width", "depth"] and float(growth) < 1.7


@pytest.mark.parametrize(
    "config",
    [
        {},
        talking(),
        model(f"{HERE}:ReadsValues", units=5000, layers=0),
        {"run": "DQN"},
        {"run": "IMPALA", "env": "CartPole-v1"},
    ],
)
def test_an_ordinary_trial_fits_a_small_laptop(config):
    memory = memory_of(**config)
    *parts, total = json.loads(json.dumps(memory.summary())).values()
    assert sum(parts) == total == memory.total < 8 * GB
    memory.check(total)


def test_the_replay_of_forty_collectors_is_known_before_training():
    config = {"map": field(40)}
    memory, game = memory_of(env_config=config), make_games("collect_v0", config, 1)
    replay = Replay(100, rows(Packer(game).pack(game.reset(0))[0]))
    full = 1000 * sum(x.nbytes for x in vars(replay).values() if isinstance(x, np.ndarray))
    assert 13 * GB < full < memory.summary()["replay"] < 1.15 * full
    assert re.match(r"1\d\.\d GB \(replay 1\d\.\d GB, ", str(memory))
    with pytest.raises(UsageError, match=r"8\.0 GB.*capacity \(now 100,000\)"):
        memory.check(8 * GB)


@pytest.mark.parametrize(
    "config",
    [
        talking(),
        {"share_weights": True},
        model("eda3", width=8, mlp_width=5000),  # on the meta device
        model("eda3", width=8, mlp_width=8, depth=500) | {"share_weights": True},  # extrapolated
    ],
)
def test_the_weights_are_those_of_the_real_team(config):
    blueprint = blueprint_of(**config)
    real = sum(weight_bytes(blueprint.build_policy(agent)) for agent in blueprint.owners)
    assert footprint(blueprint).weights == real


def test_activations_are_those_that_a_pass_keeps():
    # The observation as float32, and each layer's output after its ReLU.
    assert footprint(blueprint_of(**model("mlp", hiddens=[7, 9]))).encoder == 4 * (5000 + 7 + 9)


def test_a_model_is_tried_out_once_and_leaves_the_random_stream_alone():
    config = model(f"{HERE}:ReadsValues", units=11)
    built, stream = ReadsValues.built, torch.get_rng_state()
    for lr in (0.1, 0.2):
        memory_of(lr=lr, **config)
    assert ReadsValues.built == built + 1 and torch.equal(stream, torch.get_rng_state())


def test_a_large_map_is_checked_without_its_sight_table_and_games_share_one(monkeypatch):
    tables, sight = [], observations.sight
    monkeypatch.setattr(observations, "sight", lambda *given: tables.append(1) or sight(*given))
    memory_of(env_config={"map": field(4, 100), "window": 63}).check(8 * GB)
    assert not tables
    for _ in range(3):
        make_games("collect_v0", {"map": field(3, 14), "window": 9}, 1).reset(0)
    assert len(tables) == 1


def test_a_large_scenario_describes_its_observations_once(monkeypatch):
    vectors, describe = [], tracking.observation_vector
    monkeypatch.setattr(
        tracking, "observation_vector", lambda *given: vectors.append(1) or describe(*given)
    )
    anywhere = {"location_random_range": [[-800, 800, -800, 800]] * 50}
    scenario = {"num_cargoes_per_target": 4, "camera": anywhere | {"radius": 1}, "target": anywhere}
    memory_of(env="tracking_v0", env_config={"scenario": scenario})
    assert len(vectors) == 1


def test_restoring_replay_holds_its_observations_once():
    replay = Replay(12_000, rows(np.zeros((1, 1000), np.uint64)))
    replay.observations[:, 0, 0], replay.written = np.arange(12_000), 12_000
    state, restored = state_of(SimpleNamespace(replay=replay), ["replay"]), SimpleNamespace()
    tracemalloc.start()
    restored.replay = Replay(12_000, rows(np.zeros((1, 1000), np.uint64)))
    restore(restored, state)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal(restored.replay.observations, replay.observations)
    assert peak < 1.5 * replay.observations.nbytes


@pytest.mark.parametrize(
    ("group", "mount", "limits"),
    [
        (
            "0::/slurm/job_7/step_0",
            "/ /sys/fs/cgroup rw - cgroup2 cgroup2 rw",
            {"slurm/job_7/memory.max": GB, "slurm/job_7/step_0/memory.max": "max"},
        ),
        (
            "5:cpu:/other\n4:memory:/slurm/job_7\n0::/",
            "/ /sys/fs/cgroup rw - cgroup cgroup rw,memory",
            {"slurm/job_7/memory.limit_in_bytes": GB, "memory.limit_in_bytes": 2**63 - 4096},
        ),
        (
            "4:memory:/docker/abc",
            "/docker/abc /sys/fs/cgroup ro master:9 - cgroup cgroup rw,memory",
            {"memory.limit_in_bytes": GB},
        ),
    ],
    ids=["nested", "version 1", "container"],
)
def test_the_machines_memory_is_the_lowest_limit_around_the_process(tmp_path, group, mount, limits):
    assert machine_memory(tmp_path) > GB
    files = {"proc/self/cgroup": group, "proc/self/mountinfo": f"30 20 0:25 {mount}"}
    files |= {f"sys/fs/cgroup/{name}": limit for name, limit in limits.items()}
    for name, content in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    assert machine_memory(tmp_path) == GB
