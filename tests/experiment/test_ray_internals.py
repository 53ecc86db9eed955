"""What we assume of each of Ray's private names, held to the installed Ray."""

import ast
import inspect
import os
import re
import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import pytest
import ray
from ray import tune
from ray.rllib.algorithms import Algorithm, AlgorithmConfig
from ray.rllib.algorithms.dqn.torch.default_dqn_torch_rl_module import DefaultDQNTorchRLModule
from ray.rllib.core.rl_module import RLModule
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner
from ray.rllib.utils.checkpoints import Checkpointable
from ray.rllib.utils.replay_buffers import EpisodeReplayBuffer, PrioritizedEpisodeReplayBuffer

import rllib_models
from rllib_models.experiment import ray_internals
from rllib_models.experiment.trial_config import algorithm_config

PACKAGE = Path(rllib_models.__file__).parent
CARTPOLE = {"env": "CartPole-v1", "model": {"fcnet_hiddens": [4]}}

# What our subclasses inherit: each name, a class of RLlib's, and what that class does with it.
INHERITED = {
    "_before_evaluate": (Algorithm, r"self\._before_evaluate\(\)"),
    "_create_local_replay_buffer_if_necessary": (
        Algorithm,
        r"buffer = \(?\s*self\._create_local_r",
    ),
    "_dont_auto_sync_env_runner_states": (Algorithm, r"not self\.config\._dont_auto_sync_env_r"),
    "_model_config": (AlgorithmConfig, r"self\._model_config = model_config"),
    "_rl_module_spec": (AlgorithmConfig, r"self\._rl_module_spec = rl_module_spec"),
    "_translate_special_keys": (AlgorithmConfig, r"def _translate_special_keys\(key: str, warn_d"),
    "_env_to_module_connector": (AlgorithmConfig, r"self\._env_to_module_connector = env_to_m"),
    "_module_to_env_connector": (AlgorithmConfig, r"self\._module_to_env_connector = module_to"),
    "_learner_connector": (AlgorithmConfig, r"self\._learner_connector = learner_connector"),
    "_check_component": (Checkpointable, r"def _check_component\(\s*self,\s*name"),
    "_forward": (RLModule, r"return self\._forward\(batch"),
    "_forward_exploration": (DefaultDQNTorchRLModule, r"def _forward_exploration\(\s*self, batch"),
    "_forward_train": (DefaultDQNTorchRLModule, r"def _forward_train\(\s*self, batch"),
}


@pytest.mark.parametrize("name", INHERITED)
def test_rllib_still_uses_the_hook(name):
    owner, use = INHERITED[name]
    assert re.search(use, inspect.getsource(owner))


def test_no_other_file_reaches_for_a_private_name():
    for file in PACKAGE.rglob("*.py"):
        if file.name == "ray_internals.py":
            continue
        nodes = list(ast.walk(ast.parse(file.read_bytes())))
        for node in nodes:
            if isinstance(node, ast.Import | ast.ImportFrom) and " ray" in ast.unparse(node):
                assert not re.search(r"[. ]_", ast.unparse(node)), file
        attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
        own = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
        own |= {node.id for node in nodes if isinstance(node, ast.Name)}
        own |= {
            a.attr
            for a in attributes
            if ast.unparse(a.value) == "self" and type(a.ctx) is ast.Store
        }
        private = {a.attr for a in attributes if re.match("_[a-z]", a.attr)}
        # The others belong to named tuples, to torch and to our games.
        assert private <= {
            *own,
            *INHERITED,
            "_replace",
            "_asdict",
            "_make",
            "_parameters",
            "_modules",
            "_buffers",
            "_backward_hooks",
            "_post_accumulate_grad_hooks",
            "_non_persistent_buffers_set",
            "_linear_pointwise",
            "_started",
        }, file


GUARDED_LATE = """
import ray
from ray._private import auto_init_hook, ray_constants, services
from rllib_models.experiment.cluster import guard_environment

# As after an import without the guard, but with no way to start Ray.
ray.init = None
auto_init_hook.enable_auto_connect = ray_constants.ENABLE_RAY_CLUSTER = True
guard_environment()
try:
    ray.put(1)
except ray.exceptions.RaySystemError:
    print(ray.is_initialized(), services.get_node_ip_address())
"""


def test_the_guard_takes_hold_after_ray_is_imported():
    done = subprocess.run([sys.executable, "-c", GUARDED_LATE], capture_output=True, text=True)
    assert done.stdout.split() == ["False", "127.0.0.1"], done.stderr


def test_a_local_ray_keeps_to_its_folder_and_its_own_process_groups(shared_ray):
    processes = [
        each.process
        for own in ray._private.worker._global_node.all_processes.values()
        for each in own
    ]
    assert len(processes) >= 2 and all(os.getpgid(each.pid) == each.pid for each in processes)
    assert Path(ray._private.worker._global_node.get_session_dir_path()).parent.name[:4] == "ray-"
    assert 1 <= ray_internals.num_cpus() <= psutil.cpu_count()


def test_the_wandb_key_is_looked_for_where_the_callback_does(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in ("WANDB_API_KEY", "WANDB_MODE"):
        monkeypatch.delenv(name, raising=False)
    assert not ray_internals.has_wandb_key()
    monkeypatch.setenv("WANDB_API_KEY", "x" * 40)
    assert ray_internals.has_wandb_key()


def test_tune_keeps_no_checkpoint_and_sees_a_killed_trial_fail(shared_ray, tmp_path):
    class Sleeper(tune.Trainable):
        def step(self):
            time.sleep(1e6 * self.iteration)
            return {"should_checkpoint": True, "in": ray_internals.storage_of(self).storage_fs_path}

        def save(self):
            return ray_internals.nothing_to_keep()

    class Killer(tune.Callback):
        def on_trial_save(self, trial, **_):
            ray_internals.kill_trial(trial)

    options = {"callbacks": [Killer()], "raise_on_failed_trial": False, "verbose": 0}
    [trial] = tune.run(Sleeper, storage_path=str(tmp_path), **options).trials
    assert (trial.status, trial.checkpoint, trial.last_result["in"]) == (
        "ERROR",
        None,
        str(tmp_path),
    )


def learner_of(run, **settings):
    config = algorithm_config(CARTPOLE | {"run": run} | settings)
    return config.build_learner(env=gymnasium.make("CartPole-v1"))


def test_the_learning_rate_follows_its_schedule():
    learner = learner_of("PPO", lr=[[0, 1.0], [100, 0.0]])
    ray_internals.follow_lr_schedules(learner, 75)
    assert learner.get_optimizer().param_groups[0]["lr"] == 0.25


@pytest.mark.parametrize("run", ["DQN", "APPO"])
def test_the_steps_of_the_target_updates_decide_the_next(shared_ray, run):
    learner = learner_of(run)
    now = {"num_env_steps_sampled_lifetime": 10**6, "num_env_steps_trained_lifetime": 10**6}
    for last, expected in ((10**6 - 1, 10**6 - 1), (0, 10**6)):
        ray_internals.target_update_steps(learner)["default_policy"] = last
        learner.after_gradient_based_update(timesteps=now)
        assert ray_internals.target_update_steps(learner)["default_policy"] == expected


def test_a_runner_is_reseeded_its_filter_is_frozen_and_replay_sums_its_priorities(shared_ray):
    config = algorithm_config(CARTPOLE | {"run": "PPO", "observation_filter": "MeanStdFilter"})
    runner = SingleAgentEnvRunner(config=config)
    runner.sample(num_episodes=1)
    [normalizer] = ray_internals.frozen_filters(runner)
    before, episodes = normalizer.get_state(), []
    for seed in (1, 2, 1):
        ray_internals.reseed(runner, seed)
        episodes += runner.sample(num_episodes=1, explore=False)
    first, other, again = (episode.get_observations(0).tolist() for episode in episodes)
    assert first == again != other
    np.testing.assert_equal(normalizer.get_state(), before)

    (replay := PrioritizedEpisodeReplayBuffer(1000)).add(episodes[0])
    assert ray_internals.total_priority(replay) == len(episodes[0])
    assert ray_internals.total_priority(EpisodeReplayBuffer()) == 0
