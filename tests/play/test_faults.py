"""A faulty channel in training, across a checkpoint, and in an exported file."""

import numpy as np
import onnxruntime
import pytest
import torch

from collectgame.settings import UsageError
from rllib_models.learning.ppo import evaluate_actions
from rllib_models.play.evaluation import batches
from rllib_models.play.export import export
from tests import variants
from tests.training.local import LocalTraining

GAME = {"scenario": "2v2-0", "max_cycles": 7}
FAULTY = {"gate": "pair", "fault_rate": 0.5, "message_noise": 0.1, "state_size": 8}


def training(**channel):
    model = {"custom_model": "tarmac", "custom_model_config": FAULTY | channel}
    sizes = {"num_envs_per_env_runner": 8, "rollout_fragment_length": 5, "train_batch_size": 40}
    return LocalTraining("TeamPPO", "tracking_v0", GAME, model, **sizes).train(40)


def test_the_update_repeats_the_rollout_although_its_faults_began_before_it():
    team = training()
    rollout = team.sampler.collect().experience
    assert rollout.memory["faulty"].any() and rollout.steps.episode_step[0].all()
    for memory, same in [
        (rollout.memory, True),
        (rollout.memory | {"faulty": ~rollout.memory["faulty"]}, False),
    ]:
        log_probs, _ = evaluate_actions(
            team.learner.network(rollout.steps, memory), rollout.choices
        )
        assert torch.allclose(log_probs, rollout.log_probs, rtol=0, atol=1e-6) == same


def test_play_that_is_resumed_within_an_episode_keeps_its_faults():
    whole, resumed = training(), training()
    state = whole.sampler.play.get_state()
    resumed.sampler.collect()
    resumed.sampler.play.set_state(state)
    first, second = (team.sampler.collect().experience for team in (whole, resumed))
    assert torch.equal(first.memory["faulty"], second.memory["faulty"])
    assert torch.equal(first.log_probs, second.log_probs)


@pytest.mark.parametrize(
    ("channel", "message"),
    [({"fault_senders": "camera_7"}, "no agent is called"), ({"fault_noise": -1}, "-1 is not")],
)
def test_mistaken_faults_are_refused_before_training(channel, message):
    with pytest.raises(UsageError, match=message):
        training(**channel)


def test_noise_on_observations_is_refused_where_none_are_sent(make_team):
    with pytest.raises(UsageError, match="sends no observations"):
        make_team("tracking_v0", GAME, f"{variants.__name__}:CommNet", "ppo", observation_noise=1)


def test_an_exported_team_keeps_its_faults_for_an_episode(make_team, tmp_path):
    team = make_team("tracking_v0", GAME, "tarmac", "ppo", **FAULTY)
    for policy in team.network.policies:
        policy.core.gate.out.weight.data.normal_()
        policy.head.actor.out.weight.data.normal_()
    session = onnxruntime.InferenceSession(*export(team, tmp_path))
    turns = [turn.decision for turn in next(batches(team, 4))]
    state = {f"state.{name}": x.numpy() for name, x in turns[0].forward.memory.items()}
    state["state.episode_step"] = np.zeros(4, np.int64)
    for decision in turns:
        steps = decision.forward.steps
        given = {"observation": steps.observations[0], "alive": steps.alive[0]}
        given |= {name: steps.draws[name][0] for name in ("faults", "fault_noise", "message_noise")}
        wanted = ["preferences.camera_0", *(f"next_{name}" for name in state)]
        found, *rest = session.run(wanted, {k: x.numpy() for k, x in given.items()} | state)
        state = dict(zip(state, rest, strict=True))
        np.testing.assert_allclose(found, decision.preferences[0], atol=2e-4)
    assert 0 < state["state.faulty"].sum() < 8
