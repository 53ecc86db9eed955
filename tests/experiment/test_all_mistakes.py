"""One run reports all of a file's mistakes, each once."""

import pytest

from collectgame.settings import UsageError
from rllib_models.experiment import plan
from rllib_models.experiment.cluster import RayOptions
from rllib_models.experiment.definition import parse_change, read_drafts, read_experiments

FILE = """
team:
  run: TeamDQN
  env: collect_v0
  num_samples: many
  max_failurs: 1
  stop: {steps: 3}
  metric: episode_retrn_mean
  config:
    seed: {grid_search: [0, 1, 2]}
    gamma: {grid_search: [0.5, 2]}
    n_step: {uniform: [3, 1]}
    lr: fast
    duelling: true
    num_workers: 5
    replay_buffer_config: {capcity: 9}
    env_config: {windw: 3, num_objects: -1}
    model: {use_attention: true, custom_model_config: {hedas: 2}}
    evaluation_config: {explor: true, env_config: {max_cycles: 0}}
sound: {run: PPO, env: CartPole-v1}
stock:
  run: PPO
  env: CartPole-v1
  config:
    minibatch_size: 9000
    env_config: {wind: 1, rain: 2}
    model: {fcnet_activation: rlu, fcnet_hiddens: wide}
nameless: {run: PPPO, env: CartPol-v1, config: {gamma: 3, lamda: 1}}
"""
EXPECTED = {
    "team": [
        "num_samples: 'many'",
        "'max_failurs'",
        "stop: TeamDQN reports no 'steps'",
        "metric: TeamDQN reports no 'episode_retrn_mean'",
        "with gamma=2: config.gamma",
        "config.n_step: uniform",
        "config.lr: 'fast'",
        "'duelling'",
        "needs 6 CPU",
        "config.replay_buffer_config: 'capcity'",
        "config.env_config: unknown setting 'windw'",
        "config.env_config: num_objects",
        "config.model: 'use_attention'",
        "config.model.custom_model_config: unknown setting 'hedas'",
        "config.evaluation_config: 'explor'",
        "config.evaluation_config.env_config: max_cycles",
    ],
    "stock": ["minibatch_size", "'wind'", "'rain'", "rlu", "config.model.fcnet_hiddens: 'wide'"],
    "nameless": ["run: ", "env: ", "config.gamma: 3", "'lamda'"],
}


@pytest.fixture
def mistakes(tmp_path):
    def mistakes(text):
        (tmp_path / "x.yaml").write_text(text)
        with pytest.raises(UsageError) as refusal:
            plan.check_all(read_drafts(tmp_path / "x.yaml"), RayOptions(num_cpus=2))
        lines = str(refusal.value).splitlines()
        assert all(line.startswith(f"{tmp_path / 'x.yaml'}: ") for line in lines)
        return [line.partition("x.yaml: ")[2] for line in lines]

    return mistakes


def test_each_mistake_has_one_line_and_nothing_else_has(mistakes):
    lines = mistakes(FILE)
    for name, parts in EXPECTED.items():
        own = [line for line in lines if line.startswith(f"{name}: ")]
        assert {part: sum(part in line for line in own) for part in parts} == dict.fromkeys(
            parts, 1
        )
    assert len(lines) == sum(map(len, EXPECTED.values()))
    assert sum("with gamma" in line or "with seed" in line for line in lines) == 1


def test_reading_alone_reports_every_experiment(tmp_path):
    (tmp_path / "x.yaml").write_text("a: {run: PPO, stpo: 1}\nb: 3")
    with pytest.raises(UsageError, match=r"a: .*'stpo'.*\n.*a: env: .*\n.*b: 3 is not"):
        read_experiments(tmp_path / "x.yaml")


@pytest.mark.parametrize(
    "text",
    [
        "x: {rn: PPO, env: CartPole-v1}",
        "x: {run: 'rllib_models:PPOLearner', env: Pendulum-v1, config: {"
        "evaluation_config: {env_config: {wind: 1}}}}",
        "x: {run: TeamDQN, env: collect_v0, config: {replay_sequence_length: 20, "
        "model: {custom_model: tarmak}}}",
        "x: {run: PPO, env: Mine-v0, imports: [no_such_module]}",
        "x: {run: PPO, env: CartPole-v1, scheduler: ash, scheduler_config: {max_t: 5}}",
        "x: {run: PPO, env: CartPole-v1, search_alg: optuna, config: {lr: {uniform: [2, 1]}}}",
        "x: {run: PPO, env: CartPole-v1, metric: my/own, config: {callbacks: no_such.Class}}",
    ],
)
def test_what_only_follows_from_a_mistake_is_not_reported(mistakes, text):
    assert len(mistakes(text)) == 1


@pytest.mark.parametrize(
    "config",
    [
        "{env_config: {api_key: hunter22}, gama: 1}",
        "{env_config: {password: {grid_search: hunter22}}}",
        "{env_config: [{api_key: hunter22}]}",
        "{lr: {api_key: hunter22}}",
        "[{api_key: hunter22}]",
        "{lr: 's3://me:hunter22@bucket'}",
        "{}, time_budget_s: 's3://me:hunter22@bucket', wandb: [{api_key: hunter22}]",
    ],
)
def test_no_message_shows_a_secret(mistakes, config):
    assert "hunter22" not in str(mistakes(f"x: {{run: PPO, env: CartPole-v1, config: {config}}}"))


@pytest.mark.parametrize("change", ["api_key hunter22", "api_key=*hunter22", "api_key=!hunter22"])
def test_a_mistyped_flag_shows_no_secret(change):
    with pytest.raises(UsageError, match="api_key") as refusal:
        parse_change(f"config.env_config.{change}")
    assert "hunter22" not in str(refusal.value)
