"""RLlib's own algorithms as trials: saved, restored and evaluated."""

import json
import os
import pickle
import shutil
from ipaddress import ip_address
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import pytest

import rllib_models
from rllib_models.experiment import scoring
from rllib_models.experiment.definition import CheckpointSettings
from rllib_models.learning.learner import DivergedError
from rllib_models.runs.checkpoints import Checkpoint
from rllib_models.runs.records import RunRecord
from rllib_models.storage import Location

SMALL = {"model": {"fcnet_hiddens": [8]}, "seed": 0}
PPO = SMALL | {"run": "PPO", "env": "CartPole-v1", "train_batch_size": 200, "num_epochs": 2}
SAC = SMALL | {"run": "SAC", "env": "Pendulum-v1", "num_steps_sampled_before_learning_starts": 20}
SAC |= {"min_sample_timesteps_per_iteration": 40, "min_time_s_per_iteration": 0, "alpha_lr": 0.01}


@pytest.fixture
def folder(tmp_path):
    return RunRecord.create(Location.at(tmp_path), {}, {}).add(0, {}, {}).folder


@pytest.fixture
def trained(start_trial, folder):
    def trained(params, iterations=1):
        trial = start_trial(folder, params)
        for _ in range(iterations):
            trial.train()
        trial.save()
        return trial

    return trained


@pytest.fixture
def resumed(start_trial, folder):
    def resumed(params):
        (trial := start_trial(folder, params)).build()
        return trial

    return resumed


def ask_learner(trial, question):
    return next(iter(trial.algorithm.learner_group.foreach_learner(question))).get()


def test_ppo_restores_its_remote_runner_and_can_be_evaluated(trained, resumed, folder):
    params = PPO | {"num_env_runners": 1, "lr": 0.01, "observation_filter": "MeanStdFilter"}
    params |= {"train_batch_size": 500, "num_epochs": 4, "model": {"fcnet_hiddens": [16]}}

    def remote_weights(trial):
        group = trial.algorithm.env_runner_group
        return group.foreach_env_runner(lambda r: r.module.get_state(), local_env_runner=False)[0]

    saved = remote_weights(first := trained(params, 3))
    first.train()
    assert any((saved[name] != later).any() for name, later in remote_weights(first).items())
    np.testing.assert_equal(remote_weights(resumed(params)), saved)

    returns = scoring.score(folder, scoring.Request(episodes=10)).figures["episode_return"]
    assert returns.mean() > 40  # An untrained policy that always pushes one way scores 9.
    assert len(set(returns)) > 1
    short = scoring.Request(steps=12, overrides={"env_config": {"max_episode_steps": 5}})
    assert scoring.score(folder, short).figures["episode_len"].tolist() == [5, 5, 5]


@pytest.mark.parametrize(
    ("params", "attribute", "first"),
    [(SAC, "curr_log_alpha", 0.0), (PPO, "curr_kl_coeffs_per_module", 0.2)],
)
def test_adaptive_coefficients_continue(trained, resumed, params, attribute, first):
    def coefficient(trial):
        return ask_learner(trial, lambda own: getattr(own, attribute)["default_policy"].item())

    before = coefficient(trained(params, 2))
    assert coefficient(resumed(params)) == before != pytest.approx(first)


def test_a_restored_trial_updates_at_its_own_rate_from_the_start(trained, start_trial, folder):
    trained(PPO | {"lr": 0.01})
    [start] = Checkpoint.all_in(folder)
    other = RunRecord.read(folder.parent).add(1, {}, {}).folder
    schedules = {"lr": [[0, 1.0], [200, 0], [900, 0]], "entropy_coeff": [[0, 1.0], [400, 0.0]]}
    for changes in ({"lr": 0.0, "kl_coeff": 0.7}, schedules):
        (trial := start_trial(other, PPO | changes, CheckpointSettings(), start)).build()
        learner = ask_learner(trial, lambda own: own)
        if changes is schedules:
            entropy = learner.entropy_coeff_schedulers_per_module["default_policy"]
            assert entropy.get_current_value() == 0.5
        else:
            assert learner.curr_kl_coeffs_per_module["default_policy"].item() == pytest.approx(0.7)
        before = pickle.dumps(trial.algorithm.learner_group.get_weights())
        assert trial.train()["training_iteration"] == 2
        np.testing.assert_equal(trial.algorithm.learner_group.get_weights(), pickle.loads(before))


def test_dqn_keeps_its_replay_and_fails_on_a_nan(trained, resumed):
    params = SMALL | {"run": "DQN", "env": "FrozenLake-v1", "target_network_update_freq": 55}
    params |= {"num_steps_sampled_before_learning_starts": 50}
    params |= {"min_sample_timesteps_per_iteration": 60}
    trained(params)
    second = resumed(params)
    assert ask_learner(second, lambda own: dict(own.last_update_ts_by_mid)) == {
        "default_policy": 55
    }
    assert second.train()["training_iteration"] == 2
    assert second.algorithm.local_replay_buffer.get_added_timesteps() == 120

    for episode in second.algorithm.local_replay_buffer.episodes:
        episode.rewards.data[:] = [float("nan")] * len(episode.rewards.data)
    with pytest.raises(DivergedError):
        second.train()


class Trap:
    def __reduce__(self):
        return os.mkdir, ("sprung",)


def test_a_strangers_checkpoint_runs_no_code(trained, folder, rllib):
    trained(PPO | {"observation_filter": "MeanStdFilter"})
    expected = rllib("evaluate", folder, "--episodes=3", "--json")[1]
    Path("trap.py").write_text("import os; os.mkdir('sprung')")
    [source] = Path(folder).glob("checkpoint_*")
    settings = json.loads((source / "stock.json").read_text())

    def evaluate(files):
        shutil.rmtree("stranger", ignore_errors=True)
        stranger = shutil.copytree(source, Path("stranger"))
        for name, content in files.items():
            (stranger / name).write_bytes(content)
        Checkpoint(Location.at(stranger)).seal({})
        outcome = rllib("evaluate", stranger, "--episodes=3", "--json")
        assert not Path("sprung").exists()
        return outcome

    pickles = [file.relative_to(source) for file in source.rglob("*.pkl")]
    read = [
        f
        for f in pickles
        if f.parent.name in ("default_policy", "MeanStdFilter") and "state" in f.name
    ]
    assert evaluate({f: pickle.dumps(Trap()) for f in pickles if f not in read})[1] == expected
    assert len(read) == 2
    for file in read:
        status, _, err = evaluate({file: pickle.dumps(Trap())})
        assert status == 2 and f"{file} would run posix.mkdir" in err
    for changes, status in [
        ({"callbacks": "trap:Mine", "env_runner_cls": "trap.Mine"}, 0),
        ({"env": "trap:make"}, 2),
        ({"model": {"custom_model": "trap:Mine"}}, 2),
    ]:
        assert evaluate({"stock.json": json.dumps(settings | changes).encode()})[0] == status


class Fragile(gymnasium.Env):
    observation_space = gymnasium.spaces.Box(-1, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def __init__(self, api_key, seen=0.0, paid=1.0):
        assert api_key == "hunter2-valid"
        self.seen, self.paid = np.array([float(seen)], np.float32), float(paid)

    def reset(self, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return self.seen, self.paid, True, False, {}


def test_a_default_model_gets_its_secret_and_no_score_on_a_nan(trained, folder, rllib, monkeypatch):
    monkeypatch.setenv("GAME_KEY", "hunter2-valid")
    monkeypatch.setitem(
        gymnasium.registry, "Fragile-v0", gymnasium.envs.registration.EnvSpec("Fragile-v0", Fragile)
    )
    trained(PPO | {"env": "Fragile-v0", "env_config": {"api_key": {"from_env": "GAME_KEY"}}})
    files = [file for file in Path(folder).rglob("*") if file.is_file()]
    assert not any(b"hunter2" in file.read_bytes() for file in files)
    assert rllib("evaluate", folder, "--episodes=2")[0] == 0
    for setting in ("seen", "paid"):
        status, _, err = rllib("evaluate", folder, f"--set=env_config.{setting}=nan")
        assert status == 2 and "NaN or infinite" in err


@pytest.mark.parametrize("run", ["APPO", "IMPALA"])
def test_asynchronous_algorithms_learn_without_a_remote_learner(trained, resumed, run):
    params = SMALL | {"run": run, "env": "CartPole-v1", "train_batch_size": 50}
    trained(params := params | {"min_time_s_per_iteration": 0})
    trial = resumed(params)
    learners = trial.algorithm.learner_group
    before = {k: v.copy() for k, v in learners.get_weights()["default_policy"].items()}

    def learned():
        trial.train()
        after = learners.get_weights()["default_policy"]
        return any((after[name] != weights).any() for name, weights in before.items())

    assert learners.is_local
    assert any(learned() for _ in range(200))


TEAM = {"env": "collect_v0", "model": {"custom_model": "mlp"}}
TEAM |= {"env_config": {"view": "local", "max_cycles": 5}}


def test_a_team_under_dqn_keeps_its_replay_and_is_saved_as_a_team(trained, resumed, folder):
    params = TEAM | {"run": "DQN", "min_sample_timesteps_per_iteration": 12}
    trained(params := params | {"num_steps_sampled_before_learning_starts": 10})
    (second := resumed(params)).train()
    assert second.algorithm.local_replay_buffer.get_added_timesteps() == 24
    assert scoring.trained_with(folder) == ("DQN", "collect_v0")


def test_a_remote_learner_keeps_to_loopback_and_its_team_opens_from_another_node(
    start_trial, folder, monkeypatch, tmp_path
):
    params = TEAM | {"run": "PPO", "num_learners": 1, "train_batch_size": 20, "minibatch_size": 10}
    (trial := start_trial(folder, params | {"num_epochs": 1})).train()
    learner = psutil.Process(ask_learner(trial, lambda _: os.getpid()))
    store = int(ask_learner(trial, lambda _: os.environ["MASTER_PORT"]))
    listening = [each.laddr for each in learner.net_connections() if each.status == "LISTEN"]
    assert store in {address.port for address in listening}
    assert all(ip_address(address.ip.removeprefix("::ffff:")).is_loopback for address in listening)

    # RLlib's way with a learner whose address differs: it saves apart, and the folder is copied.
    def copy(_, source, __, target):
        shutil.copytree(source, target, dirs_exist_ok=True)

    def address():
        return f"node of {os.getpid()}"

    monkeypatch.setattr("ray.util.get_node_ip_address", address)
    monkeypatch.setattr("ray.rllib.utils.checkpoints.sync_dir_between_nodes", copy)
    trial.save()
    assert Path(folder, "checkpoint_000000/team.safetensors").exists()
    by_script = Path(trial.algorithm.save_to_path(tmp_path / "script"))
    assert not (by_script / "team.safetensors").exists()
    for place in (folder, by_script):
        assert rllib_models.load(place).description.steps_trained == 20


def test_a_lost_runner_is_no_divergence_and_a_dead_game_is_a_failure(start_trial, folder):
    class Flaky(gymnasium.Wrapper):
        def step(self, action):
            raise ConnectionError("The simulator has gone.")

    def break_game(runner):
        runner.env.unwrapped.envs[0] = Flaky(runner.env.unwrapped.envs[0])

    trial = start_trial(
        folder, PPO | {"num_env_runners": 1, "delay_between_env_runner_restarts_s": 0}
    )
    trial.train()
    group = trial.algorithm.env_runner_group
    group.foreach_env_runner(break_game, local_env_runner=False)
    assert np.isnan(trial.train()["learners"]["default_policy"]["total_loss"])

    group.foreach_env_runner = lambda *_, **__: []  # No runner answers from now on.
    with pytest.raises(RuntimeError, match="No runner has brought a step"):
        trial.train(), trial.train()
