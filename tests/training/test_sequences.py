"""Q-learning with memory and messages replays what was played, and learns from it."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from collectgame.settings import UsageError
from rllib_models import DQNLearner
from rllib_models.learning.sequences import Unrolled, replayed_inputs
from tests import variants
from tests.training.test_learning import Q, tarmac
from tests.training.test_variants import model as named


def model(name, **settings):
    return {"model": named(name, **settings)}


MEMORY = Q | {"model": tarmac(message="none"), "replay_sequence_length": 4, "gamma": 0.5}
MEMORY |= {"epsilon": [[0, 1], [1000, 0.2]]}
CAMERAS = "tracking_v0", {"scenario": "4v2-0", "observation": "centred", "max_cycles": 7}
REPLAYED = {
    "memory": ("collect_v0", {"max_cycles": 7}, model("tarmac", message="none")),
    "packed messages": ("collect_v0", {"view": "local", "max_cycles": 7}, model("tarmac", range=4)),
    "delayed": (*CAMERAS, model("tarmac", message="hidden", delay=2, rounds=2, range=1500)),
    "observations": (*CAMERAS, model("tarmac", message="obs", delay=1)),
    "shared": (*CAMERAS, model("tarmac") | {"share_weights": True}),
    "CommNet": (*CAMERAS, model("CommNet")),
    "rescaled": ("tests.odd_games:Huge", {}, model("tarmac") | {"sides": "one"}),
    "absent": ("tests.odd_games:Resting", {}, model("tarmac") | {"sides": "one"}),
    "turns": ("tests.odd_games:Alternating", {}, model("tarmac")),
    "unlike agents": ("Dropout", {}, model("tarmac") | {"sides": "one"}),
}


@pytest.mark.parametrize("case", REPLAYED)
def test_replayed_steps_get_the_values_that_they_had_in_play(trainer, case):
    *game, settings = REPLAYED[case]
    never = {"num_steps_sampled_before_learning_starts": 10**6, "num_envs_per_env_runner": 1}
    team = trainer("TeamDQN", *game, replay_sequence_length=3, n_step=2, **never | settings)
    learner, play, played = team.learner, team.sampler.play, []
    decide, advance = play.decide, play.advance

    def deciding(*given):
        played.append((decision := decide(*given)).preferences)
        return decision

    def advancing(decision):
        acted, (outcome, figures) = play.alive, advance(decision)
        if outcome.finished[0]:  # Replay gives the last observation a row of its own.
            talking = play.inputs()._replace(alive=torch.tensor(acted & ~outcome.terminated)[None])
            last.append((len(played), play.actor.preferences(play.actor.forward(talking))))
        return outcome, figures

    last, play.decide, play.advance = [], deciding, advancing
    team.train(40)
    played.append(play.actor.preferences(play.actor.forward(play.inputs())))
    for count, (at, values) in enumerate(last):  # It is written after the next episode's first.
        played.insert(at + count + 1, values)

    sample = learner.sample()
    inputs = replayed_inputs(
        learner.replay, sample.sequences, learner.packer, learner.network, learner.rng
    )
    learner.unrolled = Unrolled(learner.network, learner.target, inputs)
    assert sample.alive.sum() > 100 and sample.hops.max() >= 2
    for online, target in zip(*learner.cohorts(sample), strict=True):
        batch = learner.batch(sample, online)
        now, later = online.unfold(online(batch.o_t)), target.unfold(target(batch.o_tpn))
        for own, agent in enumerate(range(len(sample.alive))[online.agents]):
            acted = sample.alive[agent]
            for values, rows in ((now, sample.rows), (later, sample.next_rows[agent])):
                expected = np.concatenate([played[row][agent] for row in rows[acted]])
                assert_close(values[own, acted], torch.tensor(expected), atol=1e-5, rtol=1e-4)


def test_every_step_of_an_episode_is_replayed_over_half_as_often_as_the_usual_one(trainer):
    team = trainer("TeamDQN", "Recall", {"length": 40}, **MEMORY | {"train_batch_size": 40_000})
    replay, sample = team.train(1280).learner.replay, team.learner.sample()
    counts = np.bincount(replay.contexts[sample.rows[sample.alive[0]], 0].astype(int))
    assert len(counts) == 40 and counts.min() > 0.5 * np.median(counts)


def test_a_length_beyond_any_episodes_does_not_empty_the_batch(trainer):
    settings = MEMORY | {"replay_sequence_length": 1000, "train_batch_size": 256}
    assert trainer("TeamDQN", "Recall", **settings).train(128).learner.sample().alive[0].sum() > 200


@pytest.mark.parametrize(
    ("run", "settings"),
    [
        ("TeamDQN", {}),
        ("TeamIQN", {}),
        ("TeamDQN", {"mixer": "qmix", "sides": "one"}),
        ("TeamDQN", {"share_weights": True, "sides": "one"}),
        (variants.Munchausen, {}),
    ],
)
def test_a_team_with_memory_recalls_what_it_saw_once(trainer, run, settings):
    assert trainer(run, "Recall", **MEMORY | settings).train(2500).score() == 6


@pytest.mark.parametrize("message", ["obs", "hidden", "gated", "none"])
def test_only_talking_solves_a_task_that_needs_it(trainer, message):
    wide = tarmac(message=message, state_size=32, value_size=32)
    settings = MEMORY | {"model": wide, "sides": "one", "train_batch_size": 128}
    team = trainer("TeamDQN", "Secret", **settings).train(5000)
    assert abs(team.score(500) - 3) < 0.35 if message == "none" else team.score(500) == 6
    gates = [value for (_, name), value in team.learner.report().items() if name == "gate"]
    assert gates == {"obs": [0, 0], "hidden": [1, 1], "none": []}.get(message, gates)
    assert message != "gated" or (len(gates) == 2 and all(gates))


@pytest.mark.parametrize(
    ("name", "best"), {"MaskInInfo": 16, "Resting": 14, "Turns": 8, "PaidLater": 9}.items()
)
def test_odd_games_reach_their_best_with_waits_longer_than_a_sequence(trainer, name, best):
    settings = MEMORY | {"replay_sequence_length": 2, "gamma": 0.9 if name == "PaidLater" else 0.5}
    assert trainer("TeamDQN", f"tests.odd_games:{name}", **settings).train(3000).score() == best


def test_a_users_code_that_would_pass_over_the_memory_is_refused(trainer):
    class ReadsObservations(DQNLearner):
        def targets(self, online, target, batch):
            return batch.r_t + target(batch.o_tpn.float()).amax(-1)

    class OwnUpdate(DQNLearner):
        def update(self, sample, steps):
            self.batch(sample, self.network.cohorts(32)[0])

    for cls in (ReadsObservations, OwnUpdate):
        with pytest.raises(UsageError, match="with memory"):
            trainer(cls, "Recall", **MEMORY).train(128)
