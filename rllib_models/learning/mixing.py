"""Q-learning with one loss for each side, on the mix of its agents' values."""

import copy
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from collectgame.batched import BatchedGame
from collectgame.random_play import random_play
from rllib_models.learning.replay import Sample
from rllib_models.networks.blueprint import Blueprint
from rllib_models.networks.mixers import QMIX, VDN
from rllib_models.networks.policy import Policy
from rllib_models.networks.scaler import Scaler, scaling


class Mixing(nn.Module):
    """QMIX reads the game's global state, or without one the features of the side's own agents."""

    def __init__(
        self, kind: str, blueprint: Blueprint, policies: Mapping[str, Policy], game: BatchedGame
    ) -> None:
        super().__init__()
        self.sides, size = blueprint.sides, blueprint.head.state_size
        self.reads_features = kind == "qmix" and not size
        own = (policies[agent.policy] for agent in blueprint.agents)
        widths = [(policy.core or policy.encoder).width for policy in own]
        self.online = nn.ModuleList(
            QMIX(len(side), size or sum(widths[i] for i in side)) if kind == "qmix" else VDN()
            for side in self.sides
        )
        self.target = copy.deepcopy(self.online).requires_grad_(False)
        self.scaler = Scaler((size,))
        if size:
            seen = random_play(game.name, game.settings).states
            self.scaler.set(*scaling(Box(-np.inf, np.inf, (size,)), seen))
        self.to(next(policies[blueprint.agents[0].policy].parameters()).device)

    def update_target(self) -> None:
        self.target.load_state_dict(self.online.state_dict())

    def backward(self, learner: Any, sample: Sample) -> list[float]:
        """Add the gradients of a `DQNLearner`'s update. Returns for each agent its side's loss."""
        size, alive = sample.alive.shape[1], learner.tensor(sample.alive)
        # With no reward and no discount, an agent's target is its own value at the bootstrap.
        bare = sample._replace(returns=0 * sample.returns, discounts=sample.next_alive.astype("f4"))
        values, goals, x_t, x_tpn = [], [], list[Tensor](), list[Tensor]()
        for online, target in zip(*learner.cohorts(sample), strict=True):
            batch = learner.batch(bare, online)
            own, tau = learner.predict(online, batch)
            values.append(online.unfold(own))
            goals.append(online.unfold(learner.goal(online, target, batch)))
            if self.reads_features:
                x_t += target.unfold(target.encode(batch.o_t).features)
                x_tpn += target.unfold(target.encode(batch.o_tpn).features)
        tau = None if tau is None else online.unfold(tau)[0]  # All agents draw the same.
        q_t, q_tpn = torch.cat(values), torch.cat(goals)
        q_t = q_t * alive.view(*alive.shape, *[1] * (q_t.ndim - 2))

        def mix(mixer: Any, side: list[int], q: Tensor, rows: Any, features: list) -> Tensor:
            """From all agents' `[agent, batch, ...]`, the side's `[batch, ...]`."""
            if self.reads_features:
                state = torch.cat([features[agent] for agent in side], -1)
            else:
                state = self.scaler(learner.tensor(learner.replay.states[rows]))
            own = q[side].reshape(len(side), size, -1).permute(1, 2, 0)
            return mixer(own, state).view(q.shape[1:])

        total, losses = q_t.new_zeros(()), np.zeros(len(q_t))
        for side, mixer, target in zip(self.sides, self.online, self.target, strict=True):
            r_t, discount_t = (
                learner.tensor(x[side[0]]) for x in (sample.returns, sample.discounts)
            )
            bootstrap = mix(target, side, q_tpn, sample.next_rows[side[0]], x_tpn)
            goal = torch.addcmul(r_t, discount_t, bootstrap.t()).t()
            errors = learner.errors(mix(mixer, side, q_t, sample.rows, x_t), tau, goal)
            played = alive[side].any(0)
            total = total + (loss := errors @ (played / played.sum().clamp(min=1)))
            losses[side] = loss.tolist()
        total.backward()
        for mixer in self.online if learner.settings.grad_clip else ():
            if weights := list(mixer.parameters()):
                nn.utils.clip_grad_norm_(weights, learner.settings.grad_clip)

        counts, sums = sample.alive.sum(1), q_t.detach().reshape(*alive.shape, -1).mean(-1).sum(1)
        means = sums.tolist() / np.maximum(counts, 1)
        learner.note(slice(None), counts > 0, total_loss=losses, qf_mean=means)
        return losses.tolist()
