"""Independent deep Q-learning from replay, with double Q and n-step returns, and its IQN form."""

import copy
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor

from collectgame.batched import BatchedGame
from rllib_models.learning.learner import Learner
from rllib_models.learning.packing import Packer
from rllib_models.learning.recording import Recording
from rllib_models.learning.replay import Replay, Sample, Transitions
from rllib_models.learning.settings import DQNSettings, IQNSettings, TeamSettings
from rllib_models.learning.threads import configure_torch
from rllib_models.networks.blueprint import Blueprint
from rllib_models.networks.losses import pick, quantile_huber_loss, td_loss
from rllib_models.networks.policy import Cohort, pack_policies


class Batch(NamedTuple):
    """One cohort's replayed steps. Each tensor starts with `[policy, batch]`."""

    o_t: Any
    """To pass to a network. They may be packed: `.float()` gives a tensor."""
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
    resumed: tuple[str, ...] = ("target", "replay", "received", "credit", "copied_at")

    def __init__(self, settings: Any, blueprint: Blueprint, policies: Any, game: BatchedGame):
        super().__init__(settings, blueprint, policies, game)
        self.target = copy.deepcopy(self.network).requires_grad_(False).eval()
        pack_policies(dict.fromkeys(self.target.policies))
        self.packer = Packer(game)
        packed = self.packer.pack(game.reset(0))[0, 0]
        self.replay = Replay(settings.replay_buffer_config.capacity, len(game.agents), packed)
        self.received = self.copied_at = 0
        self.credit = 0.0
        """Samples that are due to be replayed."""
        self._cpus = torch.get_num_threads()
        self._pool: ThreadPoolExecutor | None = None

    @staticmethod
    def record(play: Recording, length: int, epsilon: float, sample: bool) -> Transitions:
        start, pack, finals, columns = play.played, play.packer.pack, [], []
        observations = [pack(play.observations)]
        for _ in range(length):
            alive, decision = play.alive, play.decide(epsilon, sample)
            outcome, _ = play.advance(decision)
            finals.append(pack(play.observations[ended := outcome.finished]))
            play.restart(ended)
            observations.append(pack(play.observations))
            columns.append((decision.choices, outcome.rewards, alive, outcome.terminated, ended))
        arrays = np.array(observations), np.concatenate(finals)
        return Transitions(play.source, start, *arrays, *map(np.array, zip(*columns, strict=True)))

    def learn(self, experience: Sequence[Transitions], steps: int) -> None:
        settings, size = self.settings, self.settings.train_batch_size
        for transitions in experience:
            self.replay.add(transitions)
        self.received += (fresh := sum(t.finished.size for t in experience))
        if self.received < settings.num_steps_sampled_before_learning_starts:
            return
        updates, self.credit = divmod(self.credit + settings.training_intensity * fresh, size)
        draw = partial(self.replay.sample, size, settings.n_step, settings.gamma, self.rng)
        for sample in [draw() for _ in range(int(updates))]:
            self.update(sample, steps)
            self.trained += size
        if steps - self.copied_at >= settings.target_network_update_freq:
            self.update_target()
            self.target.notice_edits()
            self.copied_at = steps

    def loss(self, online: Cohort, target: Cohort, batch: Batch) -> tuple[Tensor, Tensor]:
        """Each sample's loss, and the value of its action. Both are `[policy, batch]`."""
        goal = self.goal(online, target, batch)
        q_t = pick(online(batch.o_t), batch.a_t)
        return td_loss(q_t, goal, self.settings.td_error_loss_fn == "huber"), q_t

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
        """One step of every policy, from its own agents' parts of `sample` alone."""
        size, counts = sample.alive.shape[1], sample.alive.sum(1)

        def backward(online: Cohort, target: Cohort) -> list[float]:
            own = counts[online.agents]
            shares = self._tensor(
                sample.alive[online.agents] / np.maximum(own, 1, dtype="f4")[:, None]
            )
            losses, values = self.loss(online, target, self._batch(sample, online))
            (losses := online.unfold(losses)).backward(shares)
            means = (torch.stack([losses, online.unfold(values)]).detach() * shares).sum(-1)
            self.note(online.agents, own > 0, total_loss=means[0], qf_mean=means[1])
            return means[0].tolist()

        self.network.train()
        self.optimizer.zero_grad()
        parts = self._map(backward, self.network.cohorts(size), self.target.cohorts(size))
        losses = (loss for part in parts for loss in part)
        self.apply_gradients([x if n else None for x, n in zip(losses, counts, strict=True)], steps)

    def update_target(self) -> None:
        """Called every `target_network_update_freq` steps."""
        self.target.load_state_dict(self.network.state_dict())

    def adopt_weights(self) -> None:
        DQNLearner.update_target(self)

    def begin(self) -> None:
        super().begin()
        self.target.notice_edits()

    def _batch(self, sample: Sample, cohort: Cohort) -> Batch:
        agents = np.arange(len(sample.alive))[cohort.agents, None]
        o_t, o_tpn = (
            self.packer.unpack(cohort.fold_own(self.replay.observations[rows, agents]), self.device)
            for rows in (sample.rows, sample.next_rows[cohort.agents])
        )
        columns = sample.actions, sample.returns, sample.discounts
        return Batch(o_t, *(self._tensor(cohort.fold(x)) for x in columns), o_tpn)  # type: ignore[call-arg]

    def _tensor(self, array: Any) -> Tensor:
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


class IQNLearner(DQNLearner):
    """Implicit quantile networks (Dabney et al., 2018)."""

    settings_class: ClassVar[type[TeamSettings]] = IQNSettings
    streams = ("agent_rngs",)

    def __init__(self, *given: Any) -> None:
        super().__init__(*given)
        self.agent_rngs = self.rng.spawn(len(self.blueprint.agents))

    def loss(self, online: Cohort, target: Cohort, batch: Batch) -> tuple[Tensor, Tensor]:
        tau = self.fractions(online, batch, self.settings.num_quantiles)
        goal = self.goal(online, target, batch)
        z_t = pick(online(batch.o_t, tau), batch.a_t)
        return quantile_huber_loss(z_t, tau, goal, self.settings.kappa), z_t.detach().mean(-1)

    def targets(self, online: Cohort, target: Cohort, batch: Batch) -> Tensor:
        """Samples of the return, `[policy, batch, N′]`."""
        tau = self.fractions(online, batch, self.settings.num_target_quantiles)
        x_tpn = target.encode(batch.o_tpn).features
        a_tpn = (online(batch.o_tpn) if self.settings.double_q else target.head(x_tpn)).argmax(-1)
        z_tpn = pick(target.head(x_tpn, tau), a_tpn)
        return torch.addcmul(batch.r_t.unsqueeze(-1), batch.discount_t.unsqueeze(-1), z_tpn)

    def fractions(self, cohort: Cohort, batch: Batch, n: int) -> Tensor:
        """`[policy, batch, n]`, one from each nth of [0, 1]. The loss then has less noise."""
        shape = batch.a_t.numel() // cohort.size, n
        drawn = np.array([rng.random(shape, np.float32) for rng in self.agent_rngs[cohort.agents]])
        return self._tensor(cohort.fold_own((drawn + np.arange(n, dtype=np.float32)) / n))
