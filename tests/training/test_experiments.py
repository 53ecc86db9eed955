"""Every shipped experiment is sound, and each kind of them takes a training step."""

import pytest
import torch

import rllib_models
from rllib_models.experiment import definition, plan
from rllib_models.experiment.cluster import RayOptions
from rllib_models.experiment.examples import examples

EXPERIMENTS = [e for file in examples().values() for e in definition.read_experiments(file)]
QUICK = {"num_envs_per_env_runner": 2, "rollout_fragment_length": 4, "train_batch_size": 4}


def take_a_step(trainer, run, env, **settings):
    settings.pop("num_cpus_for_main_process", None)
    warm_up = {} if run == "TeamPPO" else {"num_steps_sampled_before_learning_starts": 0}
    team = trainer(run, env, **settings | QUICK | warm_up)
    before = {agent: team.weights(agent) for agent in team.learner.policies}
    team.train(8)
    assert not any(torch.equal(team.weights(agent), own) for agent, own in before.items())
    return team


@pytest.mark.parametrize("experiment", EXPERIMENTS, ids=lambda experiment: experiment.name)
def test_a_shipped_experiment_is_sound_and_trains(trainer, experiment):
    plan.check(experiment, RayOptions(num_cpus=2))
    kinds = {}
    for params in plan.planned_trials(experiment):
        model = params.get("model", {})
        message = model.get("custom_model_config", {}).get("message")
        kinds[params["run"], model.get("custom_model"), message] = params
    for params in kinds.values():
        take_a_step(trainer, **params)


def test_the_gated_relay_balances_the_pole_without_noise(trainer):
    (relay,) = (experiment for experiment in EXPERIMENTS if experiment.name == "relay")
    wanted = {"message": "gated", "noise": 0}
    params = next(
        p for p in plan.planned_trials(relay) if p["model"]["custom_model_config"] == wanted
    )
    assert trainer(**params).train(100_000).score(50) >= 180


SPEAKER_LISTENER = "mpe2.simple_speaker_listener_v4:parallel_env"
PURSUIT = "pettingzoo.sisl.pursuit_v6:parallel_env"
TEXTBOOK = "tests.networks.textbook:Textbook"


@pytest.mark.parametrize(
    ("run", "env", "env_config", "model", "settings"),
    [
        ("TeamPPO", SPEAKER_LISTENER, {}, "tarmac", {}),
        ("TeamPPO", SPEAKER_LISTENER, {"continuous_actions": True}, "tarmac", {}),
        ("TeamDQN", PURSUIT, {"max_cycles": 3}, "eda3", {"background": [0, 0, 0]}),
        ("TeamIQN", "collect_v0", {"max_cycles": 3}, TEXTBOOK, {"patch_size": 5}),
        ("TeamPPO", "collect_v0", {"view": "local"}, "tarmac", {"encoder": TEXTBOOK}),
    ],
)
def test_users_games_and_encoders_train_and_are_evaluated(
    trainer, make_team, run, env, env_config, model, settings
):
    given = {"custom_model": model, "custom_model_config": settings}
    take_a_step(trainer, run, env, env_config=env_config, model=given)
    team = make_team(env, env_config | {"max_cycles": 3}, model, run[4:].lower(), **settings)
    assert rllib_models.evaluate(team, 2).summary()["episode_len_mean"] == 3
