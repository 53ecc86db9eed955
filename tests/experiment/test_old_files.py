"""An old key is translated, passed over where it asks for nothing, or named as gone."""

import re
from pathlib import Path

import pytest
from ray.rllib.algorithms.registry import ALGORITHMS

from collectgame.settings import UsageError
from collectgame.yaml_file import parse_yaml
from rllib_models.experiment import plan, renames, screening, stock, trial_config
from rllib_models.experiment.cluster import RayOptions
from rllib_models.experiment.definition import Experiment
from rllib_models.training import old_keys

PPO, DQN = "run: PPO, env: CartPole-v1", "run: DQN, env: CartPole-v1"
SAC, TEAM = "run: SAC, env: Pendulum-v1", "run: TeamDQN, env: collect_v0"


def draft(text):
    return Experiment.draft("x", parse_yaml(f"{{{text}}}", "test"))


def params(text):
    plan.check(draft(text), RayOptions(num_cpus=2))
    return plan.params_at(draft(text), {})


def configured(text):
    return trial_config.algorithm_config(params(text))


@pytest.mark.parametrize(
    ("head", "idle"),
    [
        (PPO, "config: {exploration_config: {}}"),
        (PPO, "config: {exploration_config: {type: StochasticSampling}}"),
        (PPO, "config: {_enable_rl_module_api: true, _enable_learner_api: true}"),
        (PPO, "config: {use_pytorch: true, eager_tracing: true, use_gae: yes, horizon: null}"),
        (PPO, "config: {multiagent: {policies: {}}, callbacks: {on_episode_end: null}}"),
        (PPO, "config: {clip_rewards: false, prioritized_replay: false, input: sampler}"),
        (PPO, "log_to_file: false, resources_per_trial: {}"),
        (DQN, "config: {noisy: false, adam_epsilon: 1e-8, num_sgd_iter: 1}"),
        (SAC, "config: {lr: null, q_model_config: {}, optimization: {}}"),
        (TEAM, "config: {num_atoms: 1, noisy: false, observation_filter: NoFilter, tau: 1.0}"),
        (TEAM, "config: {batch_mode: truncate_episodes, num_gpus_per_worker: 0}"),
    ],
)
def test_a_key_that_asks_for_nothing_is_passed_over(head, idle):
    assert params(f"{head}, {idle}") == params(head)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{DQN}, config: {{adam_epsilon: 1e-4}}", "'adam_epsilon' .* gone"),
        (f"{TEAM}, config: {{adam_epsilon: 1e-4}}", "'adam_epsilon' .* gone"),
        (f"{DQN}, config: {{adam_epsilom: 1e-4}}", "If you mean 'adam_epsilon'"),
        ("run: APPO, env: CartPole-v1, config: {minibatch_buffer_size: 4}", "buffer_size' .* gone"),
        (f"{PPO}, config: {{model: {{use_attention: true}}}}", "'use_attention' .* gone"),
        (f"{PPO}, config: {{clip_rewards: true}}", "'clip_rewards' .*ClipReward"),
        (
            f"{PPO}, config: {{model: {{use_lstm: true, lstm_use_prev_action: true}}}}",
            "'lstm_use_prev_action' .* gone",
        ),
        (
            f"{DQN}, config: {{prioritized_replay: false, prioritized_replay_alpha: 0.7}}",
            "config: 'prioritized_replay_alpha' has no effect in DQN without prioritized",
        ),
        (f"{TEAM}, config: {{prioritized_replay: true}}", "config.prioritized_replay: TeamDQN"),
        (f"{TEAM}, config: {{buffer_size: 9}}", "config.buffer_size: 9 is too small"),
        (f"{PPO}, config: {{buffer_size: 9}}", "'buffer_size' has no effect in PPO"),
        (f"{PPO}, config: {{sgd_minibatch_size: 9000}}", "The file's sgd_minibatch_size"),
        (f"{DQN}, config: {{exploration_config: {{type: SoftQ}}}}", "'SoftQ' is gone"),
        (f"{DQN}, config: {{exploration_config: {{final_epsilon: x}}}}", "g.final_epsilon: 'x'"),
        (f"{SAC}, config: {{lr_schedule: [[0, 1], [9, 0]]}}", "'lr_schedule' .*actor_lr"),
        (f"{PPO}, config: {{env_runner_cls: os.system}}", "'env_runner_cls' .*Python code"),
        (f"{PPO}, config: {{fcnet_hiddens: [9]}}", "inside config.model"),
        (f"{PPO}, checkpoint_freq: -1", "x: checkpoint_freq: -1"),
        (f"{PPO}, upload_dir: elsewhere", "'upload_dir' is gone.*storage_path"),
        (f"{PPO}, stop: {{info/num_steps_trained: 9}}", "gone"),
        (f"{DQN}, config: {{replay_sequence_length: 20}}", "no effect in DQN.*under TeamDQN"),
        (
            f"{TEAM}, config: {{replay_buffer_config: {{replay_sequence_length: 20}}}}",
            "set config.replay_sequence_length",
        ),
        ("run: R2D2, env: CartPole-v1", "R2D2 is gone.*TeamDQN.*message: none"),
        ("run: DDPPO, env: CartPole-v1", "DDPPO is gone"),
        ("run: PPO, env: ALE/Breakout-v5", "`imports`"),
    ],
)
def test_an_old_key_is_refused_under_the_files_name_for_it_without_a_guess(text, message):
    with pytest.raises(UsageError, match=message) as refusal:
        params(text)
    [line] = str(refusal.value).splitlines()
    assert "Did you mean" not in line


def test_old_spellings_take_effect():
    assert configured(f"{PPO}, config: {{sample_batch_size: 200}}").rollout_fragment_length == 200
    assert configured(f"{SAC}, config: {{train_batch_size: 77}}").total_train_batch_size == 77
    for unset in ("null", "-1"):
        config = configured(f"{TEAM}, config: {{replay_sequence_length: {unset}}}")
        assert config.settings.replay_sequence_length == 10
    assert configured(f"{TEAM}, config: {{lr: '0.002'}}").settings.lr == ((0, 0.002),)
    assert configured(f"{PPO}, config: {{lr: '2e-3', use_critic: no}}").lr == 0.002
    nested = configured(f"{PPO}, config: {{evaluation_config: {{num_envs_per_worker: 3}}}}")
    assert nested.get_evaluation_config_object().num_envs_per_env_runner == 3
    spelt_out = configured(f"{PPO}, config: {{model: {{custom_model: null, fcnet_hiddens: [9]}}}}")
    assert spelt_out.model_config["fcnet_hiddens"] == [9]


@pytest.mark.parametrize("env", ["CartPole-v1", "collect_v0"])
@pytest.mark.parametrize("run", screening.ALGORITHMS)
def test_no_name_that_rllib_has_had_gets_a_guess_or_is_passed_over(run, env):
    sections = ("model", "replay_buffer_config", "exploration_config", "optimization")
    for section in ("config", "evaluation_config", *sections):
        listed = old_keys.names().get(section, old_keys.names()["config"])
        keys = dict.fromkeys(listed - {"env", "type", *sections}, "unheard of")
        given = keys if section == "config" else {section: keys}
        found = trial_config.sound_params({"run": run, "env": env, **given}, Path())
        said = "\n".join(found.mistakes)
        assert not re.findall("(?:Did|If) you mean.*", said)
        named = set(re.findall(r"\w+", f"{said} {found.values}"))
        # With one value for all, two names of a setting count as one.
        merged = {old.rpartition(".")[2] for old in renames.CONFIG_KEYS}
        assert keys.keys() - named - merged <= {"lr", "entropy_coeff", "train_batch_size"}


def test_no_name_that_tune_has_had_gets_a_guess():
    given = dict.fromkeys(old_keys.names()["experiment"] - {"config"}, "unheard of")
    mistakes = Experiment.draft("x", given | {"env": "CartPole-v1"}).mistakes
    assert len(mistakes) > 30
    assert not [line for line in mistakes if "you mean" in line]


@pytest.mark.parametrize("run", stock.ALGORITHMS)
def test_the_list_has_every_setting_of_the_installed_rllib(run):
    defaults = vars(ALGORITHMS[run]()[0].get_default_config())
    assert {key for key in defaults if key[0] != "_"} <= old_keys.names()["config"]


def test_a_stored_trial_opens_with_the_keys_that_were_ignored_as_it_trained():
    stored = {"run": "SAC", "env": "Pendulum-v1", "clip_rewards": True, "train_batch_size": 77}
    config = trial_config.algorithm_config(stored | {"model": {"lstm_use_prev_action": True}})
    assert config.total_train_batch_size == 256
    with pytest.raises(UsageError, match="Did you mean 'gamma'"):
        trial_config.algorithm_config(stored | {"gama": 1})
