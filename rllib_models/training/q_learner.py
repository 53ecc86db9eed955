"""Independent Q-learning from replay, with a DQN or an IQN head."""

import copy
from collections.abc import Collection, Sequence
from contextlib import closing
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rllib_models.networks.blueprint import Blueprint
from rllib_models.networks.heads import IQNHead
from rllib_models.networks.losses import pick, quantile_huber_loss, td_loss
from rllib_models.networks.team import Policy
from rllib_models.training.learner import TeamLearner
from rllib_models.training.packing import Packer
from rllib_models.training.replay import Batch, Replay, Transitions


class QLearner(TeamLearner):
    resumed = (*TeamLearner.resumed, "replay", "received", "credit", "copied_at")

    @classmethod
    def measures(cls, blueprint: Blueprint) -> tuple[str, ...]:
        return ("total_loss", "qf_mean")

    def build(self) -> None:
        super().build()
        self.target = copy.deepcopy(self.network).requires_grad_(False).eval()
        with closing(self.config.make_games(1)) as game:
            self.packer = Packer(game)
            packed = self.packer.pack(game.reset(0))[0, 0]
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
        self.network.train()
        self.credit += settings.training_intensity * fresh
        while self.credit >= (size := settings.train_batch_size):
            self.update_team(
                self.replay.sample(size, settings.n_step, settings.gamma, self.rng), steps
            )
            self.credit -= size
            self.trained += size
        if steps - self.copied_at >= settings.target_network_update_freq:
            self.target.load_state_dict(self.network.state_dict())
            self.copied_at = steps

    def update_team(self, batch: Batch, steps: int) -> None:
        """One update of each policy, from its own agents' columns of `batch` alone."""
        agents = self.blueprint.agents
        for owner in self.blueprint.owners:
            users = [i for i, agent in enumerate(agents) if agent.policy == owner.name]
            losses = [self._loss(index, batch) for index in users if batch.alive[:, index].any()]
            if losses:
                self.descend(sum(losses[1:], losses[0]) / len(losses), [owner.name], steps)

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

    def _loss(self, agent: int, batch: Batch) -> Tensor:
        alive = batch.alive[:, agent]
        rows, actions, returns, discounts, next_rows, _ = (part[alive, agent] for part in batch)
        o_t, o_tpn = (
            self.packer.unpack(self.replay.observations[r, agent]) for r in (rows, next_rows)
        )
        loss, q_t = q_loss(
            self.network.policies[agent],
            self.target.policies[agent],
            *map(self._tensor, (o_t, actions, returns, discounts, o_tpn)),
            settings=self.settings,
            rng=self.rng,
        )
        self.note(self.blueprint.agents[agent].name, total_loss=loss, qf_mean=q_t)
        return loss

    def _tensor(self, array: NDArray) -> Tensor:
        return torch.from_numpy(array).to(self.device)


def q_loss(
    online: Policy,
    target: Policy,
    o_t: Tensor,
    a_t: Tensor,
    r_t: Tensor,
    discount_t: Tensor,
    o_tpn: Tensor,
    *,
    settings: Any,
    rng: np.random.Generator,
) -> tuple[Tensor, Tensor]:
    """The mean loss towards r + discount · Q_target(o′, a′), and the mean value of the actions."""
    with torch.no_grad():
        x_tpn = target.encode(o_tpn).features
        # Double Q-learning: one network chooses a′ and the other values it.
        a_tpn = (online(o_tpn) if settings.double_q else target.head(x_tpn)).argmax(-1)
    x_t = online.encode(o_t).features

    if isinstance(online.head, IQNHead) and isinstance(target.head, IQNHead):
        tau, tau_target = (
            torch.from_numpy(rng.random((len(a_t), count), np.float32)).to(x_t.device)
            for count in (settings.num_quantiles, settings.num_target_quantiles)
        )
        q_t = pick(online.head.quantiles(x_t, tau), a_t)
        z_tpn = pick(target.head.quantiles(x_tpn, tau_target), a_tpn)
        goal = r_t[:, None] + discount_t[:, None] * z_tpn
        loss = quantile_huber_loss(q_t, tau, goal, settings.kappa)
    else:
        q_t = pick(online.head(x_t), a_t)
        goal = r_t + discount_t * pick(target.head(x_tpn), a_tpn)
        loss = td_loss(q_t, goal, huber=settings.td_error_loss_fn == "huber")
    return loss.mean(), q_t.detach().mean()
