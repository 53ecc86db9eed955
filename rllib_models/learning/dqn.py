"""Deep Q-learning from replay, with double Q and n-step returns, and its IQN form."""

import copy
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from collectgame.batched import BatchedGame
from collectgame.settings import UsageError
from rllib_models.learning.learner import Learner
from rllib_models.learning.mixing import Mixing
from rllib_models.learning.packing import Packer
from rllib_models.learning.recording import Recording
from rllib_models.learning.replay import Replay, Rows, Sample, Transitions
from rllib_models.learning.sequences import (
    Unrolled,
    context_of,
    episode_steps,
    replayed_inputs,
    sample_sequences,
)
from rllib_models.learning.settings import DQNSettings, IQNSettings, TeamSettings
from rllib_models.learning.threads import configure_torch
from rllib_models.networks.blueprint import Blueprint
from rllib_models.networks.losses import pick, quantile_huber_loss, td_loss
from rllib_models.networks.policy import Cohort, Masked, pack_policies
from rllib_models.play.actor import Actor


class Batch(NamedTuple):
    """One cohort's replayed steps. Each tensor starts with `[policy, batch]`."""

    o_t: Any
    """To pass to a network, which gives illegal actions the lowest value. `.float()` unpacks it."""
    a_t: Tensor
    r_t: Tensor
    """The discounted rewards of up to `n_step` steps."""
    discount_t: Tensor
    """γ to the number of those steps, or 0 after termination."""
    o_tpn: Any
    """What they led to."""


class DQNLearner(Learner):
    settings_class: ClassVar[type[TeamSettings]] = DQNSettings
    measures: tuple[str, ...] = ("qf_mean",)
    resumed: tuple[str, ...] = ("target", "replay", "received", "credit", "copied_at", "mixing")
    resumed += ("longest_episode",)

    def __init__(self, settings: Any, blueprint: Blueprint, policies: Any, game: BatchedGame):
        self.mixing = settings.mixer and Mixing(settings.mixer, blueprint, policies, game)
        super().__init__(settings, blueprint, policies, game)
        self.groups = np.arange(len(blueprint.agents))
        """For each agent, a number that it shares with those who share its return."""
        for number, side in enumerate(blueprint.sides if self.mixing else ()):
            self.groups[side] = number
        self.target = copy.deepcopy(self.network).requires_grad_(False).eval()
        pack_policies(dict.fromkeys(self.target.policies))
        self.packer = Packer(game)
        example = _rows(Recording(game, Actor(blueprint, self.network, game.num_envs), 0))
        self.replay = Replay(settings.replay_buffer_config.capacity, example.take(0))
        self.received = self.copied_at = 0
        self.credit = 0.0
        """Samples that are due to be replayed."""
        self.longest_episode = 0
        """Of those that a team with memory has finished."""
        self.unrolled: Unrolled | None = None
        """Within the update of a team with memory, its pass over the replayed sequences."""
        self._cpus = torch.get_num_threads()
        self._pool: ThreadPoolExecutor | None = None

    @staticmethod
    def record(play: Recording, length: int, epsilon: float, sample: bool) -> Transitions:
        start, rows, finals, columns = play.played, [_rows(play)], [], []
        for _ in range(length):
            decision = play.decide(epsilon, sample)
            outcome, _ = play.advance(decision)
            if (ended := outcome.finished).any():
                last = _rows(play, ended)
                finals.append(last._replace(alive=np.zeros_like(last.alive)))
            play.restart(ended)
            rows.append(_rows(play))
            columns.append((decision.choices, outcome.rewards, outcome.terminated, ended))
        return Transitions(
            play.source,
            start,
            Rows(*map(np.array, zip(*rows, strict=True))),
            Rows(*map(np.concatenate, zip(rows[0].take(slice(0)), *finals, strict=True))),
            *map(np.array, zip(*columns, strict=True)),
        )

    @classmethod
    def check(cls, settings: Any) -> None:
        if settings.mixer and (own := sorted(cls.users_methods() & {"loss", "targets"})):
            raise UsageError(
                f"config.mixer: a side has one loss, which would pass over `{own[0]}` of "
                f"{cls.__name__}. Remove the mixer, or override `predict` and `errors` instead."
            )

    def learn(self, experience: Sequence[Transitions], steps: int) -> None:
        settings, size = self.settings, self.settings.train_batch_size
        for transitions in experience:
            self.replay.add(transitions)
            if (lasts := transitions.final_rows.contexts).size:
                self.longest_episode = max(self.longest_episode, int(episode_steps(lasts).max()))
        self.received += (fresh := sum(t.finished.size for t in experience))
        if self.received < settings.num_steps_sampled_before_learning_starts:
            return
        updates, self.credit = divmod(self.credit + settings.training_intensity * fresh, size)
        for sample in [self.sample() for _ in range(int(updates))]:
            self.update(sample, steps)
            self.trained += len(sample.rows)
        if steps - self.copied_at >= settings.target_network_update_freq:
            self.update_target()
            if self.mixing:
                self.mixing.update_target()
            self.target.notice_edits()
            self.copied_at = steps

    def sample(self) -> Sample:
        """One batch: of single steps or, for a team with memory, of sequences."""
        settings, size = self.settings, self.settings.train_batch_size
        returns = settings.n_step, settings.gamma, self.rng, self.groups
        if self.blueprint.channel:
            # A sequence that no episode can fill would take the place of real steps in the batch.
            length = settings.replay_sequence_length
            length = min(length, self.longest_episode or length)
            return sample_sequences(self.replay, size, length, *returns)
        return self.replay.sample(size, *returns)

    def loss(self, online: Cohort, target: Cohort, batch: Batch) -> tuple[Tensor, Tensor]:
        """Each sample's loss, and the value of its action. Both are `[policy, batch]`."""
        q_t, tau = self.predict(online, batch)
        losses = self.errors(q_t, tau, self.goal(online, target, batch))
        return losses, q_t if tau is None else q_t.detach().mean(-1)

    def predict(self, online: Cohort, batch: Batch) -> tuple[Tensor, Tensor | None]:
        """The values of the actions taken and, if they are quantiles, their fractions."""
        return pick(online(batch.o_t), batch.a_t), None

    def errors(self, q_t: Tensor, tau: Any, goal: Tensor) -> Tensor:
        """Each sample's loss, from what `predict` and `targets` gave."""
        return td_loss(q_t, goal, self.settings.td_error_loss_fn == "huber")

    def goal(self, online: Cohort, target: Cohort, batch: Batch) -> Tensor:
        """`targets`, without gradients or dropout."""
        with self.network.without_gradients(not self.overrides), online.evaluating():
            goal = self.targets(online, target, batch)
        return goal.clone()

    def targets(self, online: Cohort, target: Cohort, batch: Batch) -> Tensor:
        """What the values of the actions taken should be."""
        q_tpn = target(batch.o_tpn)
        # Under double Q, one network chooses the next action and the other values it.
        a_tpn = (online(batch.o_tpn) if self.settings.double_q else q_tpn).argmax(-1)
        return batch.r_t + batch.discount_t * pick(q_tpn, a_tpn)

    def update(self, sample: Sample, steps: int) -> None:
        """One step of every policy."""
        self.network.train()
        self.optimizer.zero_grad()
        if sample.sequences is not None:
            inputs = replayed_inputs(
                self.replay, sample.sequences, self.packer, self.network, self.rng
            )
            self.unrolled = Unrolled(self.network, self.target, inputs)
        losses = self.mixing.backward(self, sample) if self.mixing else self._backward(sample)
        if self.unrolled:
            self.unrolled.backward()
            self.note_channel(self.unrolled.forward)
            self.unrolled = None
        acted = sample.alive.sum(1)
        self.apply_gradients([x if n else None for x, n in zip(losses, acted, strict=True)], steps)

    def _backward(self, sample: Sample) -> list[float]:
        """Each agent's loss, from its own part of `sample` alone."""
        counts = sample.alive.sum(1)

        def backward(online: Cohort, target: Cohort) -> list[float]:
            own = counts[online.agents]
            shares = self.tensor(
                sample.alive[online.agents] / np.maximum(own, 1, dtype="f4")[:, None]
            )
            losses, values = self.loss(online, target, self.batch(sample, online))
            (losses := online.unfold(losses)).backward(shares)
            means = (torch.stack([losses, online.unfold(values)]).detach() * shares).sum(-1)
            self.note(online.agents, own > 0, total_loss=means[0], qf_mean=means[1])
            return means[0].tolist()

        parts = self._map(backward, *self.cohorts(sample))
        return [loss for part in parts for loss in part]

    def other_parameters(self) -> list[Tensor]:
        return list(self.mixing.online.parameters()) if self.mixing else []

    def update_target(self) -> None:
        """Called every `target_network_update_freq` steps."""
        self.target.load_state_dict(self.network.state_dict())

    def adopt_weights(self) -> None:
        DQNLearner.update_target(self)

    def begin(self) -> None:
        super().begin()
        self.target.notice_edits()

    def cohorts(self, sample: Sample) -> tuple[list[Cohort], list[Cohort]]:
        """The agents as they are computed together, in the online and in the target network."""
        if self.unrolled:
            return self.unrolled.cohorts
        return self.network.cohorts(len(sample.rows)), self.target.cohorts(len(sample.rows))

    def batch(self, sample: Sample, cohort: Cohort) -> Batch:
        if sample.sequences is not None and not self.unrolled:
            raise UsageError(
                f"{type(self).__name__} makes batches outside `DQNLearner.update`, which runs a "
                "team with memory over its sequences. Override `loss` or `targets` instead."
            )
        agents = np.arange(len(sample.alive))[cohort.agents, None]

        def observed(rows: Any, hops: Any) -> Any:
            seen: Any
            if self.unrolled:
                seen = self.unrolled.after(self.tensor(hops))
            else:
                packed = cohort.fold_own(self.replay.observations[rows, agents])
                seen = self.packer.unpack(packed, self.device)
            if not self.replay.legal.size:
                return seen
            return Masked(seen, self.tensor(cohort.fold_own(self.replay.legal[rows, agents])))

        hops = sample.hops[cohort.agents]
        o_t, o_tpn = (
            observed(sample.rows, 0 * hops),
            observed(sample.next_rows[cohort.agents], hops),
        )
        columns = sample.actions, sample.returns, sample.discounts
        return Batch(o_t, *(self.tensor(cohort.fold(x)) for x in columns), o_tpn)  # type: ignore[call-arg]

    def tensor(self, array: Any) -> Tensor:
        return torch.from_numpy(array).to(self.device)

    def _map(self, backward: Any, online: list[Cohort], target: list[Cohort]) -> list[Any]:
        """With more CPUs, cohorts learn side by side wherever that cannot change the result."""
        if self._pool:
            return list(self._pool.map(backward, online, target))
        independent = len(online) > 1 and len(self.users) == len(self.blueprint.agents)
        if self._cpus == 1 or not independent or self.device.type != "cpu":
            return list(map(backward, online, target))
        configure_torch(1)
        before, parts = torch.get_rng_state(), list(map(backward, online, target))
        if torch.equal(before, torch.get_rng_state()):  # Threads would draw in any order.
            self._pool = ThreadPoolExecutor(self._cpus, initializer=configure_torch, initargs=(1,))
        else:
            self._cpus = 1
        return parts


def _rows(play: Recording, which: Any = slice(None)) -> Rows:
    """How the games `which` now stand."""
    alive, legal = play.alive[which], play.legal
    legal = np.zeros((*alive.shape, 0), bool) if legal is None else legal[which]
    outputs = play.actor.blueprint.legal_outputs(legal) if legal.size else legal
    packed = play.packer.pack(play.observations[which])
    return Rows(
        packed, alive, play.waiting[which], outputs, play.state()[which], context_of(play)[which]
    )


class IQNLearner(DQNLearner):
    """Implicit quantile networks (Dabney et al., 2018)."""

    settings_class: ClassVar[type[TeamSettings]] = IQNSettings
    streams = ("agent_rngs",)

    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        self.agent_rngs = self.rng.spawn(len(self.blueprint.agents))
        if self.mixing:  # Only quantiles at the same fraction can be mixed (Sun et al., 2021).
            self.agent_rngs = [copy.deepcopy(self.agent_rngs[0]) for _ in self.agent_rngs]

    def predict(self, online: Cohort, batch: Batch) -> tuple[Tensor, Tensor | None]:
        tau = self.fractions(online, batch, self.settings.num_quantiles)
        return pick(online(batch.o_t, tau), batch.a_t), tau

    def errors(self, q_t: Tensor, tau: Any, goal: Tensor) -> Tensor:
        return quantile_huber_loss(q_t, tau, goal, self.settings.kappa)

    def targets(self, online: Cohort, target: Cohort, batch: Batch) -> Tensor:
        """Samples of the return, `[policy, batch, N′]`."""
        tau = self.fractions(online, batch, self.settings.num_target_quantiles)
        x_tpn = target.encode(batch.o_tpn).features
        q_tpn = online(batch.o_tpn) if self.settings.double_q else target.prefer(x_tpn, batch.o_tpn)
        a_tpn = q_tpn.argmax(-1)
        z_tpn = pick(target.head(x_tpn, tau), a_tpn)
        return torch.addcmul(batch.r_t.unsqueeze(-1), batch.discount_t.unsqueeze(-1), z_tpn)

    def fractions(self, cohort: Cohort, batch: Batch, n: int) -> Tensor:
        """`[policy, batch, n]`, one from each nth of [0, 1]. The loss then has less noise."""
        shape = batch.a_t.numel() // cohort.size, n
        drawn = np.array([rng.random(shape, np.float32) for rng in self.agent_rngs[cohort.agents]])
        return self.tensor(cohort.fold_own((drawn + np.arange(n, dtype=np.float32)) / n))
