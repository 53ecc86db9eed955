"""Each key takes effect under today's name, or is refused before Ray starts."""

import pytest

from collectgame.settings import UsageError
from collectgame.yaml_file import parse_yaml
from rllib_models.experiment import plan, trial_config
from rllib_models.experiment.cluster import RayOptions
from rllib_models.experiment.definition import Experiment

PPO, DQN = "run: PPO, env: CartPole-v1", "run: DQN, env: CartPole-v1"
TEAM = "run: TeamDQN, env: collect_v0"
CALLBACKS = "config: {callbacks: ray.rllib.callbacks.callbacks.RLlibCallback}"


def experiment(text, file=None):
    return Experiment.parse("x", parse_yaml(f"{{{text}}}", "test"), file=file)


def configured(text):
    return trial_config.algorithm_config(plan.params_at(experiment(text), {}))


def test_an_old_ppo_file_takes_effect():
    config = configured(
        """run: ppo, env: cartpole-v1, config: {
        framework: torch, num_workers: 1, num_envs_per_worker: 3, num_gpus: 1, lambda: 0.5,
        num_sgd_iter: 6, sgd_minibatch_size: 32, train_batch_size: 1e3, min_iter_time_s: 2,
        lr: 1, lr_schedule: [[0, 1e-3], [100, 1e-4]], entropy_coeff_schedule: [[0, 0.1], [9, 0]],
        observation_filter: MeanStdFilter, evaluation_num_episodes: 7, enable_connectors: true,
        vf_share_layers: true, model: {fcnet_hiddens: [32], post_fcnet_hiddens: [4]}}"""
    )
    expected = {
        "env": "CartPole-v1",
        "num_env_runners": 1,
        "num_envs_per_env_runner": 3,
        "num_gpus_per_learner": 1,
        "lambda_": 0.5,
        "num_epochs": 6,
        "minibatch_size": 32,
        "train_batch_size_per_learner": 1000,
        "min_time_s_per_iteration": 2,
        "lr": [[0, 1e-3], [100, 1e-4]],
        "entropy_coeff": [[0, 0.1], [9, 0]],
        "evaluation_duration": 7,
    }
    assert {key: getattr(config, key) for key in expected} == expected
    model = {"fcnet_hiddens": [32], "head_fcnet_hiddens": [4], "vf_share_layers": True}
    assert model.items() <= config.model_config.items()
    assert [type(made).__name__ for made in config._env_to_module_connector()] == ["MeanStdFilter"]
    assert trial_config.bundles(config) == [{"CPU": 1, "GPU": 1}, {"CPU": 1}]


@pytest.mark.parametrize("head", [DQN, TEAM])
def test_an_old_dqn_file_takes_effect(head):
    config = configured(
        f"""{head}, config: {{buffer_size: 5e4, learning_starts: 7, prioritized_replay: false,
        timesteps_per_iteration: 600, hiddens: [9],
        exploration_config: {{type: EpsilonGreedy, final_epsilon: 0.1, epsilon_timesteps: 50}}}}"""
    )
    assert config.replay_buffer_config["capacity"] == 50_000
    assert "Prioritized" not in str(config.replay_buffer_config.get("type"))
    assert config.num_steps_sampled_before_learning_starts == 7
    assert config.min_sample_timesteps_per_iteration == 600
    assert config.epsilon == [[0, 1.0], [50, 0.1]]
    assert (config.model_config["head_fcnet_hiddens"] if head == DQN else config.hiddens) == [9]


@pytest.mark.parametrize("run", ["PPO", "APPO", "IMPALA"])
def test_a_stock_algorithm_has_no_remote_runners_or_learners_unless_it_asks(run):
    assert trial_config.bundles(configured(f"run: {run}, env: CartPole-v1")) == [{"CPU": 1}]


def test_a_team_under_stock_dqn_has_a_whole_prioritized_buffer():
    config = configured("run: DQN, env: collect_v0, config: {prioritized_replay_beta: 0.5}")
    assert config.replay_buffer_config == {
        "type": "MultiAgentPrioritizedEpisodeReplayBuffer",
        "capacity": 50_000,
        "alpha": 0.6,
        "beta": 0.5,
    }


def test_callbacks_may_report_results_of_their_own():
    plan.check(experiment(f"{PPO}, {CALLBACKS}, metric: env_runners/tilt_mean"), RayOptions())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("run: TeamDQM, env: collect_v0", "run: .*Did you mean 'TeamDQN'"),
        ("run: TeamDQN, env: colect_v0", "env: .*Did you mean 'collect_v0'"),
        (f"{PPO}, config: {{gama: 1}}", "'gama' has no effect in PPO. Did you mean 'gamma'"),
        (f"{TEAM}, config: {{num_sgd_iter: 2}}", "'num_sgd_iter' has no effect in TeamDQN"),
        (f"{DQN}, config: {{noisy: true}}", "'noisy' has no effect"),
        (f"{PPO}, config: {{use_gae: false}}", "cannot be turned off"),
        (f"{PPO}, config: {{framework: tf}}", "Use torch"),
        (f"{PPO}, config: {{horizon: 9}}", "max_episode_steps"),
        (f"{PPO}, config: {{lr: fast}}", "config.lr: 'fast' is not allowed"),
        (f"{PPO}, config: {{lr: null}}", "config.lr: None is not allowed"),
        (f"{PPO}, config: {{clip_param: [0.1, 0.2]}}", "config.clip_param: .*Give a number"),
        (f"{PPO}, config: {{seed: [0, 1]}}", "config.seed: .*integer"),
        (f"{PPO}, config: {{num_workers: 0.5}}", "config.num_workers: 0.5 is not allowed"),
        (f"{TEAM}, config: {{num_cpus_for_driver: two}}", "num_cpus_for_driver: 'two'"),
        (f"{TEAM}, config: {{placement_strategy: wide}}", "placement_strategy: .*'SPREAD'"),
        (f"{PPO}, config: {{num_workers: 1, placement_strategy: STRICT_SPREAD}}", "a cluster"),
        (f"{PPO}, config: {{evaluation_config: {{explore: nope}}}}", "explore: .*true or false"),
        (f"{DQN}, config: {{num_sgd_iter: 4}}", "'num_sgd_iter' has no effect in DQN"),
        (f"{PPO}, config: {{callbacks_on_train_result: f}}", "has no effect"),
        (f"{DQN}, config: {{prioritized_replay: 0, replay_buffer_config: {{type: x}}}}", "both"),
        (f"{PPO}, {CALLBACKS}, stop: {{training_iterations: 1}}", "mean 'training_iteration'"),
        (f"{PPO}, config: {{callbacks: null}}, stop: {{steps: 1}}", "reports no 'steps'"),
        (f"{PPO}, config: {{num_workers: 1, num_env_runners: 0}}", "Keep one"),
        (f"{PPO}, config: {{model: {{fcnet_hidens: [1]}}}}", "Did you mean 'fcnet_hiddens'"),
        (f"{PPO}, config: {{model: {{fcnet_activation: rlu}}}}", "rlu"),
        (f"{PPO}, config: {{env_config: {{wind: 1}}}}", "takes no setting 'wind'"),
        (f"{PPO}, config: {{evaluation_config: {{explor: 1}}}}", "Did you mean 'explore'"),
        (f"{DQN}, config: {{replay_buffer_config: {{capcity: 1}}}}", "Did you mean 'capacity'"),
        ("run: DQN, env: Pendulum-v1", "DQN.*discrete"),
        (f"{TEAM}, config: {{model: {{custom_model: eda4}}}}", "Did you mean 'eda3'"),
        (f"{TEAM}, config: {{replay_sequence_length: 20}}", "no effect.*without a channel"),
        ("run: PPO, env: tracking_v0, config: {model: {custom_model: tarmac}}", "TeamPPO"),
        (f"{TEAM}, config: {{gamma: {{uniform: [0.9, 1.1]}}}}", "with gamma=1.1: .*gamma"),
        (f"{TEAM}, stop: {{training_iterations: 1}}", "stop: .*Did you mean 'training_iteration'"),
        (f"{TEAM}, metric: objects_collected_mean", "'env_runners/objects_collected_mean'"),
        (f"{PPO}, metric: evaluation/episode_reward_mean", "evaluation_interval"),
        (f"{TEAM}, config: {{num_workers: 2}}", "needs 3 CPU.*offers 2.*--ray-num-cpus 3"),
        (f"{TEAM}, config: {{num_gpus: 1}}", "needs 1 GPU.*offers 0"),
        (f"{TEAM}, imports: [no_such_module]", "cannot import 'no_such_module'"),
        (f"{TEAM}, runtime_env: {{workingdir: .}}", "Did you mean 'working_dir'"),
        (f"{TEAM}, restore: nowhere", "restore: nowhere is not a checkpoint"),
        (f"{TEAM}, storage_path: 'nosuch://x'", "cannot be opened"),
    ],
)
def test_a_mistake_names_the_file_the_key_and_the_remedy(text, message, tmp_path):
    with pytest.raises(UsageError, match=f"(?s)file.yaml: x: .*{message}"):
        plan.check(experiment(text, tmp_path / "file.yaml"), RayOptions(num_cpus=2, num_gpus=0))


def test_seeds_share_each_random_draw():
    swept = "lr: {loguniform: [1e-4, 1e-2]}, seed: {grid_search: [0, 1]}"
    trials = list(plan.planned_trials(experiment(f"{TEAM}, num_samples: 2, config: {{{swept}}}")))
    assert [trial["seed"] for trial in trials] == [0, 1, 0, 1]
    assert trials[0]["lr"] == trials[1]["lr"] != trials[2]["lr"] == trials[3]["lr"]


def test_a_map_beside_the_file_travels_inside_the_settings(tmp_path):
    from collectgame.collect.map import PAPER_MAP

    (tmp_path / "my map.txt").write_text(PAPER_MAP)
    given = experiment(f"{TEAM}, config: {{env_config: {{map: my map.txt}}}}", tmp_path / "x.yaml")
    assert plan.params_at(given, {})["env_config"]["map"].split() == PAPER_MAP.split()


def test_files_named_for_evaluation_travel_too(tmp_path):
    (tmp_path / "map.txt").write_text("#####\n#Aaa#\n#####\n")
    (tmp_path / "yard.yaml").write_text("num_cargoes_per_target: 7\ntarget: {location: [[0, 0]]}")

    def evaluated(env, env_config):
        text = f"run: TeamDQN, env: {env}, config: {{evaluation_config: {env_config}}}"
        params = plan.params_at(experiment(text, tmp_path / "x.yaml"), {})
        return params["evaluation_config"]["env_config"]

    assert evaluated("collect_v0", "{env_config: {map: map.txt}}") == {"map": "#####\n#Aaa#\n#####"}
    scenario = evaluated("tracking_v0", "{env_config: {scenario: yard.yaml}}")["scenario"]
    assert scenario["num_cargoes_per_target"] == 7


@pytest.mark.parametrize("run", ["PPO", "SAC"])
def test_a_default_model_of_any_size_is_checked_without_being_allocated(run):
    model = "{fcnet_hiddens: [1e7, 1e7], fcnet_kernel_initializer: orthogonal_}"  # 400 TB
    config = configured(f"run: {run}, env: Pendulum-v1, config: {{model: {model}}}")
    assert config.model_config["fcnet_hiddens"] == [10**7, 10**7]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (f"{DQN}, config: {{model: {{use_lstm: true}}}}", "use_lstm: .*EpisodeReplayBuffer"),
        ("run: SAC, env: CartPole-v1, config: {twin_q: false}", "twin_q: .*discrete"),
        (f"{PPO}, config: {{model: {{free_log_std: true}}}}", "free_log_std: .*continuous"),
        (f"{PPO}, config: {{algorithm_config_overrides_per_module: {{a: {{}}}}}}", "no module 'a'"),
        ("run: PPO, env: 'gymnasium:CartPol-v1'", "Did you mean 'CartPole-v1'"),
    ],
)
def test_what_would_fail_or_be_ignored_in_training_is_refused(text, message):
    with pytest.raises(UsageError, match=message):
        plan.check(experiment(text), RayOptions())


@pytest.mark.parametrize("env", ["FrozenLake-v1", "gymnasium:FrozenLake-v1"])
@pytest.mark.parametrize("section", ["env_config: {}", "evaluation_config: {{env_config: {}}}"])
def test_a_stock_game_gets_the_value_of_a_variable(env, section, monkeypatch):
    monkeypatch.setenv("LAKE", "8x8")
    given = section.replace("{}", "{0}").format("{map_name: {from_env: LAKE}}")
    config = configured(f"run: PPO, env: '{env}', config: {{{given}}}")
    assert "8x8" not in str(config.to_dict())
    evaluation = config.get_evaluation_config_object()
    assert evaluation.env(evaluation.env_config).observation_space.n == 64


@pytest.mark.parametrize("head", [DQN, TEAM])
def test_numbers_in_quotes_are_stored_as_numbers(head):
    quoted = 'config: {seed: "1", gamma: "0.5", hiddens: ["8"], lr: [["0", "1e-3"], [9, "0"]]}'
    given, clean = (experiment(f"{head}, {x}") for x in (quoted, quoted.replace('"', "")))
    assert plan.params_at(given, {}) == plan.params_at(clean, {})
