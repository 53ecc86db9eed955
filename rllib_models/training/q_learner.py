"""Independent Q-learning from replay, with a DQN or an IQN head."""

import copy
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from rllib_models.networks.blueprint import Blueprint
from rllib_models.training.learner import TeamLearner
from rllib_models.training.packing import Packer
from rllib_models.training.q_rules import AutogradRule, FusedRule, Samples
from rllib_models.training.replay import Batch, Replay, Transitions
from rllib_models.training.settings import IQNSettings
from rllib_models.training.threads import configure_torch


class QLearner(TeamLearner):
    resumed = (*TeamLearner.resumed, "replay", "received", "credit", "copied_at")
    streams = (*TeamLearner.streams, "agent_rngs")

    @classmethod
    def measures(cls, blueprint: Blueprint) -> tuple[str, ...]:
        return ("total_loss", "qf_mean")

    def build(self) -> None:
        super().build()
        self.target = copy.deepcopy(self.network).requires_grad_(False).eval()
        with closing(self.config.make_games(1)) as game:
            self.packer = Packer(game)
            packed = self.packer.pack(game.reset(0))[0, 0]
        fused = all(FusedRule.serves(policy, self.packer) for policy in self.network.policies)
        self.rules = [
            (FusedRule if fused else AutogradRule)(online, target, self.packer, self.settings)
            for online, target in zip(self.network.policies, self.target.policies, strict=True)
        ]
        self.agent_rngs = self.rng.spawn(len(self.blueprint.agents))
        # Policies learn independently, so more CPUs change the speed and not the result.
        self.pool = None
        if fused and (cpus := torch.get_num_threads()) > 1:
            configure_torch(1)
            self.pool = ThreadPoolExecutor(cpus, initializer=configure_torch, initargs=(1,))
        capacity = self.settings.replay_buffer_config.capacity
        self.replay = Replay(capacity, len(self.blueprint.agents), packed)
        self.received = 0
        self.credit = 0.0
        """Samples that are due to be replayed."""
        self.copied_at = 0

    def learn(self, experience: Sequence[Transitions], steps: int) -> None:
        settings = self.settings
        for transitions in experience:
            self.replay.add(transitions)
        self.received += (fresh := sum(t.finished.size for t in experience))
        if self.received < settings.num_steps_sampled_before_learning_starts:
            return
        self.credit += settings.training_intensity * fresh
        updates, self.credit = divmod(self.credit, size := settings.train_batch_size)
        draw = partial(self.replay.sample, size, settings.n_step, settings.gamma, self.rng)
        self.update_team([draw() for _ in range(int(updates))], steps)
        self.trained += int(updates) * size
        if steps - self.copied_at >= settings.target_network_update_freq:
            self.target.load_state_dict(self.network.state_dict())
            self.copied_at = steps

    def update_team(self, batches: Sequence[Batch], steps: int) -> None:
        """One update of each policy for each batch, from its own agents' columns alone."""
        agents, users = self.blueprint.agents, self.blueprint.users

        def update(owner: str) -> None:
            for batch in batches:
                losses = []
                for i in (i for i in users[owner] if batch.alive[:, i].any()):
                    loss, value = self.rules[i](self._samples(i, batch))
                    self.note(agents[i].name, total_loss=loss, qf_mean=value)
                    losses.append(loss)
                if losses:
                    self.descend(owner, sum(losses), steps, terms=len(losses))

        list((self.pool.map if self.pool else map)(update, users))

    def get_state(self, components: str | Collection[str] | None = None, **kwargs: Any) -> dict:
        state = super().get_state(components, **kwargs)
        if "progress" in state:
            state["target"] = {k: v.cpu().clone() for k, v in self.target.state_dict().items()}
        return state

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        if "target" in state:
            resumes = state["origin"] == self.origin
            self.target.load_state_dict(state["target"] if resumes else self.network.state_dict())

    def _samples(self, agent: int, batch: Batch) -> Samples:
        alive, held, settings = batch.alive[:, agent], self.replay.observations, self.settings
        rows, actions, returns, discounts, next_rows, _ = (part[alive, agent] for part in batch)
        samples = Samples(held[rows, agent], actions, returns, discounts, held[next_rows, agent])
        if not isinstance(settings, IQNSettings):
            return samples
        tau, tau_target = (
            stratified_fractions(self.agent_rngs[agent], len(rows), n)
            for n in (settings.num_quantiles, settings.num_target_quantiles)
        )
        return samples._replace(tau=tau, tau_target=tau_target)


def stratified_fractions(rng: np.random.Generator, batch: int, n: int) -> NDArray:
    """`[batch, n]`, one from each nth of [0, 1]. IQN's loss keeps its mean, and loses noise."""
    return (rng.random((batch, n), np.float32) + np.arange(n, dtype=np.float32)) / n
