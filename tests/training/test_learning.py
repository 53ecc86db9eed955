"""Each algorithm learns what it should, from the data that it should."""

import numpy as np
import pytest
import torch
from scipy import stats
from torch.testing import assert_close

from rllib_models.learning.dqn import Batch
from rllib_models.learning.learner import DivergedError
from rllib_models.learning.ppo import critic_values, evaluate_actions

SMALL = {"hiddens": [16], "num_envs_per_env_runner": 16}
Q = SMALL | {
    "train_batch_size": 32,
    "num_steps_sampled_before_learning_starts": 64,
    "target_network_update_freq": 64,
    "lr": 3e-3,
    "model": {"custom_model_config": {"hiddens": [16]}},
}
PPO = SMALL | {"rollout_fragment_length": 8, "minibatch_size": 64, "lr": 5e-3, "gamma": 0.5}
PPO |= {"train_batch_size": 100}  # An update after every fragment.
LONG = PPO | {"num_envs_per_env_runner": 96, "rollout_fragment_length": 4, "minibatch_size": 128}


def tarmac(**settings):
    small = {"state_size": 16, "key_size": 4, "value_size": 8, "encoder_config": {"hiddens": [16]}}
    return {"custom_model": "tarmac", "custom_model_config": small | settings}


@pytest.mark.parametrize(("run", "settings"), [("TeamDQN", Q), ("TeamIQN", Q), ("TeamPPO", PPO)])
@pytest.mark.parametrize(("game", "best"), [("Mirror", 8), ("Dropout", 6)])
def test_independent_agents_learn_opposite_rules(trainer, run, settings, game, best):
    assert trainer(run, game, **settings).train(1500).score() == best


def test_ppo_learns_continuous_actions_within_their_bounds(trainer):
    assert trainer("TeamPPO", "Aim", **LONG).train(12_000).score() > 7


def test_shared_weights_are_one_policy_and_so_cannot_learn_opposite_rules(trainer):
    shared = trainer("TeamDQN", "Mirror", share_weights=True, **Q).train(1000)
    assert list(shared.learner.policies) == ["left"]
    assert shared.score() < 5


def test_a_recurrent_policy_remembers_and_a_feed_forward_one_cannot(trainer):
    assert (
        trainer("TeamPPO", "Recall", model=tarmac(message="none"), **PPO).train(3000).score() == 6
    )
    assert trainer("TeamPPO", "Recall", **PPO).train(3000).score() < 3.5


@pytest.mark.parametrize("message", ["obs", "hidden", "gated", "none"])
def test_only_talking_solves_a_task_that_needs_it(trainer, message):
    model = tarmac(message=message, state_size=32, value_size=32, encoder_config={"hiddens": [64]})
    settings = LONG | {"hiddens": [32], "lr": [[0, 4e-3], [9000, 0]], "model": model}
    score = trainer("TeamPPO", "Secret", **settings).train(9000).score(500)
    assert abs(score - 3) < 0.35 if message == "none" else score == 6


@pytest.mark.parametrize("run", ["TeamDQN", "TeamIQN", "TeamPPO"])
def test_values_bootstrap_at_truncation_and_not_at_termination(trainer, run):
    settings = (PPO if run == "TeamPPO" else Q) | {"gamma": 0.5, "env_config": {"length": 1}}
    left, right = trainer(run, "Endless", **settings).train(2500).learner.network.policies
    for policy, value in ((left, 1 / (1 - 0.5)), (right, 1.0)):
        features = policy.encode(torch.eye(2)).features
        values = policy.head.value(features, None) if run == "TeamPPO" else policy.head(features)
        assert_close(values, torch.full_like(values, value), atol=0.1, rtol=0)


@pytest.mark.parametrize("run", ["TeamDQN", "TeamIQN"])
def test_changing_one_agents_batch_leaves_the_others_updates_unchanged(trainer, run):
    def update(scale):
        # The clip binds, so a norm taken over the whole team would show.
        team = trainer(run, "Mirror", grad_clip=0.01, **Q).train(128)
        batch = team.learner.replay.sample(32, 3, 0.9, np.random.default_rng(0))
        batch.returns[0] *= scale
        team.learner.update(batch, 128)
        return team

    plain, changed = update(1), update(-50)
    assert torch.equal(plain.weights("right"), changed.weights("right"))
    assert not torch.equal(plain.weights("left"), changed.weights("left"))


@pytest.mark.parametrize(("message", "independent"), [("none", True), ("hidden", False)])
def test_under_ppo_one_agents_rewards_reach_another_only_by_message(trainer, message, independent):
    def update(scale):
        team = trainer("TeamPPO", "Secret", model=tarmac(message=message), grad_clip=0.01, **PPO)
        rollout = team.sampler.collect().experience
        rollout.rewards[..., 0] *= scale
        team.learner.learn([rollout], 0)
        return team.weights("right")

    assert torch.equal(update(1), update(-50)) == independent


TRACKING = {"scenario": "4v2-9", "frame_skip": 5, "max_cycles": 5}


@pytest.mark.parametrize(
    ("env", "settings"),
    [
        ("Dropout", {"model": tarmac(noise=0.5, dropout=0.4)}),
        ("Secret", {"model": tarmac(noise=0.5, dropout=0.4, rounds=2, delay=1, gate="scalar")}),
        ("Aim", {}),
        ("Secret", {"model": tarmac(), "share_weights": True}),
        ("tracking_v0", {"model": tarmac(range=1300, noise=0.1), "env_config": TRACKING}),
        ("tracking_v0", {"critic": "state", "env_config": TRACKING | {"actions": "continuous"}}),
        ("collect_v0", {"model": tarmac(encoder="eda3", encoder_config={}, dropout=0.5)}),
        ("CartPole-v1", {"model": {"custom_model": "relay", "custom_model_config": {"noise": 1}}}),
    ],
)
def test_an_update_recomputes_the_rollouts_log_probabilities_and_values(trainer, env, settings):
    # Fragments of 7 start in the middle of episodes, and training has moved the gates off 0.
    team = trainer("TeamPPO", env, **PPO | {"rollout_fragment_length": 7} | settings).train(300)
    rollout = team.sampler.collect().experience
    again = team.learner.network(rollout.steps, rollout.memory)
    assert rollout.log_probs.std() > 0.01
    assert_close(evaluate_actions(again, rollout.choices)[0], rollout.log_probs, atol=1e-4, rtol=0)
    assert_close(critic_values(again, rollout.states), rollout.values, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(("run", "settings"), [("TeamDQN", Q), ("TeamPPO", PPO)])
def test_a_nan_stops_training_before_it_reaches_the_policy(trainer, run, settings):
    team = trainer(run, "Poisoned", **settings)
    with pytest.raises(DivergedError, match="right stopped being finite"):
        team.train(200)
    assert team.learner.network.policies[1](torch.eye(2)).isfinite().all()


@pytest.mark.parametrize("n", [1, 4, 7])
def test_iqns_fractions_are_uniform_with_one_in_each_stratum(trainer, n):
    learner = trainer("TeamIQN", "Mirror", **Q).learner
    batch = Batch(None, torch.zeros(2, 250), None, None, None)
    tau = learner.fractions(learner.network.cohorts(250)[0], batch, n).numpy()
    assert tau.dtype == np.float32 and (np.floor(tau * n) == np.arange(n)).all()
    assert stats.kstest((tau * n % 1).ravel(), "uniform").pvalue > 0.01


def test_the_replay_ratio_is_the_training_intensity(trainer):
    team = trainer("TeamDQN", "Mirror", training_intensity=1.5, **Q).train(640)
    assert team.learner.trained == 1.5 * 640


def test_observation_counts_are_those_of_the_observations_acted_on(trainer):
    runner = trainer("TeamPPO", "collect_v0", env_config={"view": "local"}, **PPO).sampler
    fragment = runner.collect()
    seen = (fragment.experience.steps.observations != 0).sum((0, 1))
    assert np.array_equal(fragment.counts.reshape(4, 7, 7, 8), seen)
    assert fragment.counts.reshape(4, 7, 7, 8)[2, 3, 3, 2] == fragment.steps
