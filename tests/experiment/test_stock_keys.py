"""Every key that a stock algorithm accepts changes something.

Most are shown to change the weights or the results of a tiny run, and some what a trial reserves.
Those about failures, timing and other processes get weaker evidence: RLlib reads them in such a
run, or, where that needs more processes or a GPU, its source does.
"""

import gc
import hashlib
import re
import sys
import threading
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import ray.rllib
import torch
from ray.rllib.algorithms import AlgorithmConfig
from ray.rllib.algorithms.impala.impala_learner import _LearnerThread
from ray.rllib.callbacks.callbacks import RLlibCallback

import rllib_models
from rllib_models.experiment import stock_keys, trial_config
from rllib_models.experiment.renames import put
from rllib_models.runs.results import flatten


class Drift(gymnasium.Env):
    """Noise to look at, and a reward that shows each action as the game received it."""

    def __init__(self, continuous=False, image=False, length=7):
        self.observation_space = gymnasium.spaces.Box(-9, 9, (5, 5, 1) if image else (3,))
        box, discrete = gymnasium.spaces.Box(-0.5, 0.25, (1,)), gymnasium.spaces.Discrete(3)
        self.action_space, self.length = box if continuous else discrete, length

    def look(self):
        return self.np_random.normal(1, 2, self.observation_space.shape).astype("f").clip(-9, 9)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.left = self.length + self.np_random.integers(3)
        return self.look(), {}

    def step(self, action):
        self.left -= 1
        reward = 3 * float(np.sum(action)) + self.np_random.normal()
        return self.look(), reward, self.left == 0, False, {}


class Reporting(RLlibCallback):
    def on_episode_end(self, *, metrics_logger, **_):
        metrics_logger.log_value("episode_called_back", 1)


GAME, LONGER = "Drift-v0", "LongDrift-v0"
BASE = {"env": GAME, "seed": 0, "min_time_s_per_iteration": 0, "train_batch_size": 16}
BASE |= {
    "min_sample_timesteps_per_iteration": 32,
    "rollout_fragment_length": 16,
    "log_sys_usage": False,
}
OFF_POLICY = {"num_steps_sampled_before_learning_starts": 0, "target_network_update_freq": 0}
OFF_POLICY |= {"replay_buffer_config.capacity": 64}
OWN = {
    "PPO": {"lr": 0.05, "num_epochs": 1, "minibatch_size": 8},
    "DQN": OFF_POLICY | {"lr": 0.05, "hiddens": [4], "tau": 0.1, "epsilon": 0.5},
    "SAC": OFF_POLICY | {"actor_lr": 0.05, "critic_lr": 0.05},
    "APPO": {"lr": 0.05, "rollout_fragment_length": 8, "target_network_update_freq": 0},
    "IMPALA": {"lr": 0.05, "rollout_fragment_length": 8},
}
CONTINUOUS = {"env_config": {"continuous": True}}
EVALUATED = {"evaluation_interval": 1, "evaluation_duration": 2}
EXPLORED = EVALUATED | {"evaluation_config.explore": True}
LAGGING = {"target_network_update_freq": 999}
IN_PIECES = {"evaluation_duration_unit": "timesteps", "evaluation_duration": 3}
KL = LAGGING | {"use_kl_loss": True}
ATOMS = {"num_atoms": 5}
LSTM = {"model.use_lstm": True, "model.lstm_cell_size": 4, "model.max_seq_len": 4}
IMAGE = {"env_config.image": True, "model.conv_filters": [[2, 3, 2], [2, 2, 2]]}
HEAD = {"model.head_fcnet_hiddens": [4]}

# For each key: another value, and the settings without which it would have nothing to act on.
CHANGES = {
    "env": (LONGER, {}),
    "env_config": ({"length": 3}, {}),
    "callbacks": (f"{__name__}:Reporting", {}),
    "seed": (1, {}),
    "explore": (False, {}),
    "gamma": (0.5, {}),
    "lr": (0.01, {}),
    "grad_clip": (1e-6, {}),
    "grad_clip_by": ("value", {"grad_clip": 1e-3}),
    "log_sys_usage": (True, {}),
    "log_gradients": (True, {"grad_clip": 9, "grad_clip_by": "value"}),
    "train_batch_size": (32, {}),
    "train_batch_size_per_learner": (
        24,
        {
            "train_batch_size": None,
            "train_batch_size_per_learner": 16,
            "rollout_fragment_length": 8,
        },
    ),
    "rollout_fragment_length": (4, {}),
    "batch_mode": ("complete_episodes", {}),
    "num_envs_per_env_runner": (2, {"rollout_fragment_length": 8}),
    "metrics_num_episodes_for_smoothing": (1, {"env_config.length": 1}),
    "min_sample_timesteps_per_iteration": (48, {}),
    "normalize_actions": (False, CONTINUOUS),
    "clip_actions": (True, CONTINUOUS | {"normalize_actions": False}),
    "observation_filter": ("MeanStdFilter", {}),
    "evaluation_interval": (1, {"evaluation_duration": 2}),
    "evaluation_duration": (3, EVALUATED),
    "evaluation_duration_unit": ("timesteps", EVALUATED),
    "evaluation_config.env": (LONGER, EVALUATED),
    "evaluation_config.env_config": ({"length": 3}, EVALUATED),
    "evaluation_config.callbacks": (f"{__name__}:Reporting", EVALUATED),
    "evaluation_config.clip_actions": (True, EVALUATED | CONTINUOUS | {"normalize_actions": False}),
    "evaluation_config.metrics_num_episodes_for_smoothing": (1, EVALUATED),
    "evaluation_config.seed": (1, EVALUATED),
    "evaluation_config.explore": (True, EVALUATED | {"evaluation_config.explore": False}),
    "evaluation_config.epsilon": (0, EXPLORED),
    "evaluation_config.normalize_actions": (False, EVALUATED | CONTINUOUS),
    "policies_to_train": (["camera_0"], {"env": "tracking_v0", "env_config.scenario": "2v2-0"}),
    "entropy_coeff": (1, {}),
    "vf_loss_coeff": (0, {}),
    "vf_clip_param": (0.01, {}),
    "use_critic": (False, {}),
    "lambda_": (0.5, {}),
    "clip_param": (1e-4, LAGGING),
    "use_kl_loss": (False, KL),
    "kl_coeff": (9, KL),
    "kl_target": (99, KL),
    "num_epochs": (2, {}),
    "minibatch_size": (8, {"minibatch_size": 16}),
    "shuffle_batch_per_epoch": (False, {"shuffle_batch_per_epoch": True, "num_epochs": 2}),
    "vtrace_clip_rho_threshold": (0.1, {}),
    "vtrace_clip_pg_rho_threshold": (0.1, {}),
    "use_circular_buffer": (False, {}),
    "circular_buffer_iterations_per_batch": (1, {}),
    "tau": (0.5, {}),
    "target_network_update_freq": (999, {}),
    "n_step": ([2, 4], {"rollout_fragment_length": "auto", "n_step": 4}),
    "num_steps_sampled_before_learning_starts": (20, {}),
    "training_intensity": (2, {}),
    "replay_buffer_config.type": ("EpisodeReplayBuffer", {}),
    "replay_buffer_config.capacity": (16, {}),
    "replay_buffer_config.alpha": (2, {}),
    "replay_buffer_config.beta": (1, {}),
    "epsilon": (1, {}),
    "double_q": (False, {"training_intensity": 4, "hiddens": [32], "td_error_loss_fn": "mse"}),
    "dueling": (False, {}),
    "hiddens": ([5], {}),
    "td_error_loss_fn": ("mse", {}),
    "num_atoms": (5, {}),
    "v_min": (-3, ATOMS),
    "v_max": (3, ATOMS),
    "burn_in_len": (2, LSTM),
    "actor_lr": (0.01, {}),
    "critic_lr": (0.01, {}),
    "alpha_lr": (0.5, {}),
    "initial_alpha": (0.1, {}),
    "target_entropy": (99, {"alpha_lr": 0.5}),
    "twin_q": (False, CONTINUOUS),
    "model.custom_model": ("cnn", {"env_config.image": True, "model.custom_model_config": {}}),
    "model.custom_model_config": ({"hiddens": [5]}, {}),
    "model.fcnet_hiddens": ([5], {}),
    "model.fcnet_activation": ("elu", {}),
    "model.fcnet_use_layernorm": (True, {}),
    "model.conv_filters": ([[3, 3, 2], [2, 2, 2]], IMAGE),
    "model.conv_activation": ("elu", IMAGE),
    "model.head_fcnet_hiddens": ([5], {"hiddens": None}),
    "model.head_fcnet_activation": ("elu", HEAD | {"hiddens": None}),
    "model.head_fcnet_use_layernorm": (True, HEAD),
    "model.fusionnet_hiddens": ([5], CONTINUOUS),
    "model.fusionnet_activation": ("elu", CONTINUOUS),
    "model.free_log_std": (True, CONTINUOUS),
    "model.log_std_clip_param": (1e-3, CONTINUOUS),
    "model.vf_share_layers": (False, {"model.vf_share_layers": True}),
    "model.use_lstm": (False, LSTM),
    "model.lstm_cell_size": (5, LSTM),
    "model.max_seq_len": (2, LSTM),
}
PARTS = {"fcnet": {}, "conv": IMAGE, "lstm": LSTM, "fusionnet": CONTINUOUS}
for part, needs in (PARTS | {"head_fcnet": HEAD | {"hiddens": None}}).items():
    for key in (f"model.{part}_kernel_initializer", f"model.{part}_bias_initializer"):
        CHANGES[key] = ("normal_", needs)
        CHANGES[f"{key}_kwargs"] = ({"std": 0.1}, needs | {key: "normal_"})

RESERVED = {
    "num_env_runners": (1, {}),
    "num_learners": (1, {}),
    "evaluation_num_env_runners": (1, EVALUATED),
    "num_cpus_for_main_process": (2, {}),
    "num_cpus_per_learner": (2, {}),
    "num_gpus_per_learner": (1, {}),
    "num_cpus_per_env_runner": (2, {"num_env_runners": 1}),
    "num_gpus_per_env_runner": (1, {"num_env_runners": 1}),
    "num_aggregator_actors_per_learner": (1, {}),
    "custom_resources_for_main_process": ({"disk": 1}, {}),
    "custom_resources_per_env_runner": ({"disk": 1}, {"num_env_runners": 1}),
    "custom_resources_per_learner": ({"disk": 1}, {"num_learners": 1}),
    "placement_strategy": ("SPREAD", {}),
}
# Reading these takes a failure, more processes, a GPU or a compiler.
READ_IN_SOURCE = """
    env_runner_restore_timeout_s restart_failed_sub_environments local_gpu_idx torch_ddp_kwargs
    sync_filters_on_rollout_workers_timeout_s env_runner_state_server_max_concurrency
    evaluation_auto_duration_max_env_steps_per_sample evaluation_sample_timeout_s
    evaluation_auto_duration_min_env_steps_per_sample evaluation_error_after_n_consecutive_skips
    evaluation_force_reset_envs_before_iteration timeout_s_sampler_manager
    max_requests_in_flight_per_aggregator_actor max_requests_in_flight_per_learner
    torch_compile_learner_dynamo_backend torch_compile_learner_dynamo_mode
    torch_compile_learner_what_to_compile delay_between_env_runner_restarts_s
""".split()  # noqa: SIM905
# The same runners, evaluation and encoders serve every algorithm, so PPO stands for them all.
SHARED = re.compile(
    r"evaluation_(duration.*|config\.(?!epsilon|explore).*)|(normalize|clip)_actions|env|env_config"
    r"|callbacks|log_sys_usage|metrics_.*|model\.((fcnet|conv|lstm)_.*_initializer.*|conv_act.*)"
)
SECTIONS = {"model", "evaluation_config", "replay_buffer_config"}
PER_MODULE = "algorithm_config_overrides_per_module"
ROUTES = [*((run, False) for run in stock_keys.ALGORITHMS), ("PPO", True), ("DQN", True)]


@pytest.fixture(scope="module", autouse=True)
def games_and_ray(tmp_path_factory):
    gymnasium.register(GAME, Drift)
    gymnasium.register(LONGER, Drift, kwargs={"length": 11})
    with pytest.MonkeyPatch.context() as patch, rllib_models.local_ray(num_cpus=1):
        # RLlib makes a folder there for every algorithm.
        folder = str(tmp_path_factory.mktemp("ray_results"))
        patch.setattr("ray.tune.trainable.trainable.DEFAULT_STORAGE_PATH", folder)
        threads = torch.get_num_threads()
        torch.set_num_threads(1)
        gc.freeze()  # Otherwise a third of the time goes on searching torch and Ray for garbage.
        yield
        gc.unfreeze()
        torch.set_num_threads(threads)
    del gymnasium.registry[GAME], gymnasium.registry[LONGER]


def accepted(run, team):
    keys = [*stock_keys.config_keys(run, team)]
    model = ["custom_model", "custom_model_config"] if team else stock_keys.model_keys(run)
    keys += [f"model.{key}" for key in model]
    keys += [f"evaluation_config.{key}" for key in stock_keys.evaluation_keys(run, team)]
    if "replay_buffer_config" in keys:
        keys += [f"replay_buffer_config.{key}" for key in stock_keys.PRIORITIZED_REPLAY]
    return [key for key in keys if key not in SECTIONS]


def configured(run, team, changes):
    model = {"model.fcnet_hiddens": [4, 4]}
    if team:
        model = {"model.custom_model": "mlp", "model.custom_model_config": {"hiddens": [4]}}
    elif run == "SAC":
        model |= {"model.fusionnet_hiddens": [4, 4]}
    settings = {"run": run}
    for path, value in (BASE | OWN[run] | model | changes).items():
        # PPO has no target network to lag, and shares those cases with APPO.
        if value is not None and not (run == "PPO" and path in LAGGING):
            put(settings, path, dict(value) if isinstance(value, dict) else value)
    return trial_config.algorithm_config(trial_config.trial_params(settings, Path()))


@pytest.fixture(autouse=True)
def learning_without_a_thread(monkeypatch):
    """APPO and IMPALA learn in a thread. Taking its steps at once makes their runs repeatable."""
    threads = []

    def enqueue(queue, batch, _):
        queue.put(batch)
        while queue.qsize():
            threads[-1].step()

    def start(thread):
        threads[:] = [thread]
        threading.Thread.start(thread)

    monkeypatch.setattr(_LearnerThread, "start", start)
    monkeypatch.setattr(_LearnerThread, "run", lambda _: None)
    monkeypatch.setattr(_LearnerThread, "enqueue", staticmethod(enqueue))


def outcome(config):
    """The weights after one iteration, and its results other than timings."""
    torch.set_num_threads(1)  # Threads of such small networks only wait for each other.
    algorithm = config.algo_class(config=config)
    try:
        if algorithm.local_replay_buffer is not None:  # RLlib does not seed it.
            algorithm.local_replay_buffer.rng = np.random.default_rng(0)
        results = flatten(algorithm.train())
        # APPO and IMPALA pass these on only every tenth update.
        [peeked] = algorithm.learner_group.foreach_learner(lambda learner: learner.metrics.peek())
        metrics = flatten(peeked.get())
        watches_machine = not algorithm._monitor.stopped
        weights = flatten(algorithm.learner_group.get_weights())
    finally:
        algorithm.stop()
    arrays = [array.tobytes() for array in weights.values() if isinstance(array, np.ndarray)]
    figures = re.compile(r"env_runners/(episode_(return|len|called)|num_env_steps_sampled$)")
    return (
        hashlib.sha256(b"".join(arrays)).hexdigest(),
        {name: repr(value) for name, value in results.items() if figures.search(name)},
        sorted(name for name in (*results, *metrics) if "gradients" in name),
        watches_machine,
    )


def reservation(config):
    request = config.algo_class.default_resource_request(config.to_dict())
    return request.bundles, request.strategy


def without_effect(run, team, changes, measure):
    """The keys whose change leaves `measure` of the configuration as it was."""
    usual, idle = {}, []
    for key, (value, needs) in changes.items():
        if run == "DQN" and needs.get("model.use_lstm"):
            needs = needs | {"replay_buffer_config.type": "EpisodeReplayBuffer"}
        if repr(needs) not in usual:
            usual[repr(needs)] = measure(configured(run, team, needs))
        if measure(configured(run, team, needs | {key: value})) == usual[repr(needs)]:
            idle.append(key)
    return idle


@pytest.mark.parametrize(("run", "team"), ROUTES)
def test_a_key_changes_the_weights_or_the_results(run, team):
    # Otherwise any key would seem to change something.
    assert outcome(configured(run, team, EXPLORED)) == outcome(configured(run, team, EXPLORED))
    changes = {key: CHANGES[key] for key in accepted(run, team) if key in CHANGES}
    if run != "PPO":
        changes = {key: change for key, change in changes.items() if not SHARED.fullmatch(key)}
    [module] = configured(run, team, {}).policies
    changes[PER_MODULE] = ({module: {"grad_clip": 1e-6}}, {})
    assert without_effect(run, team, changes, outcome) == []


@pytest.mark.parametrize(("run", "team"), ROUTES)
def test_a_key_changes_what_a_trial_reserves(run, team):
    changes = {key: RESERVED[key] for key in accepted(run, team) if key in RESERVED}
    assert without_effect(run, team, changes, reservation) == []


@pytest.mark.parametrize(("run", "team"), ROUTES)
def test_rllib_reads_every_other_key(run, team, monkeypatch):
    queued = {"use_circular_buffer": False} if run == "APPO" else {}
    config, read = configured(run, team, EVALUATED | IN_PIECES | queued), set()

    def noting(self, name):
        caller = sys._getframe(1)
        # A configuration that copies or checks itself shows nothing.
        if not isinstance(caller.f_locals.get("self"), AlgorithmConfig):
            read.add(name)
            if vars_of(self).get("in_evaluation"):
                read.add(f"evaluation_config.{name}")
        return object.__getattribute__(self, name)

    def vars_of(config):
        return object.__getattribute__(config, "__dict__")

    monkeypatch.setattr(AlgorithmConfig, "__getattribute__", noting, raising=False)
    outcome(config)
    if queued:
        outcome(configured(run, team, {}))
    others = set(accepted(run, team)) - {*CHANGES, *RESERVED, PER_MODULE}
    unread = {key.removeprefix("evaluation_config.") for key in others - read}
    assert unread <= set(READ_IN_SOURCE)


def test_rllibs_source_reads_the_rest():
    root = Path(ray.rllib.__file__).parent
    names = "algorithms/algorithm.py algorithms/impala/impala.py env/env_runner.py"
    names += " env/env_runner_group.py core/learner/learner_group.py utils/framework.py"
    names += " core/learner/torch/torch_learner.py utils/actor_manager.py"
    source = "".join((root / name).read_text("utf-8") for name in names.split())
    assert [key for key in READ_IN_SOURCE if f"config.{key}" not in source] == []
