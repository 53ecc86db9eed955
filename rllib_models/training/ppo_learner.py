"""PPO for a team. Minibatches hold every agent's part of the same steps, so that messages can be
computed again and a receiver's loss reaches the sender."""

from collections.abc import Sequence
from typing import NamedTuple, cast

import torch
import tree
from torch import Tensor

from rllib_models.networks.blueprint import Blueprint
from rllib_models.networks.heads import PPOHead
from rllib_models.networks.losses import clipped_surrogate_loss, generalized_advantages
from rllib_models.networks.team import Steps, Tensors
from rllib_models.training.learner import TeamLearner
from rllib_models.training.play import Rollout, concatenate
from rllib_models.training.settings import value_at


class Sequences(NamedTuple):
    """Each `[time, sequence, ...]`."""

    steps: Steps
    states: Tensor
    choices: Tensor
    log_probs: Tensor
    advantages: Tensor
    returns: Tensor


class Judgement(NamedTuple):
    """The current policies' view of recorded steps, each `[time, sequence, agent]`."""

    log_probs: Tensor
    entropies: Tensor
    values: Tensor
    gates: Tensor | None


class PPOLearner(TeamLearner):
    @classmethod
    def measures(cls, blueprint: Blueprint) -> tuple[str, ...]:
        talks = blueprint.tarmac and blueprint.tarmac.message != "none"
        return (
            *("total_loss", "policy_loss", "vf_loss", "entropy", "mean_kl_loss", "value_error"),
            *(["gate"] if talks or blueprint.relay else []),
            *(["interpolation_value"] if blueprint.relay else []),
        )

    @property
    def heads(self) -> list[PPOHead]:
        return [cast(PPOHead, policy.head) for policy in self.network.policies]

    def learn(self, experience: Sequence[Rollout], steps: int) -> None:
        settings, owners = self.settings, self.blueprint.users
        self.network.train()
        batch, memory = self._prepare(experience)
        if not memory:  # nothing ties one step to the next, so each is a sequence of its own
            batch = tree.map_structure(lambda x: x.flatten(0, 1)[None], batch)
        length, count = batch.steps.age.shape
        minibatches = min(count, max(1, round(length * count / settings.minibatch_size)))
        for _ in range(settings.num_epochs):
            for chosen in torch.from_numpy(self.rng.permutation(count)).tensor_split(minibatches):
                chosen = chosen.to(self.device)
                part = tree.map_structure(lambda x, i=chosen: x.index_select(1, i), batch)
                start = {name: held[chosen] for name, held in memory.items()}
                (losses := self._losses(part, start, steps)).sum().backward()
                for owner, users in owners.items():
                    self.descend(owner, losses[users].sum().item(), steps, terms=len(users))
        self.trained += length * count

    def judge(self, steps: Steps, memory: Tensors, states: Tensor, choices: Tensor) -> Judgement:
        result, columns = self.network(steps, memory), []
        for agent, (head, features) in enumerate(zip(self.heads, result.features, strict=True)):
            preferences = head(features)
            log_prob = head.log_prob(preferences, choices[:, :, agent])
            columns.append((log_prob, head.entropy(preferences), head.value(features, states)))
        log_probs, entropies, values = (torch.stack(c, -1) for c in zip(*columns, strict=True))
        return Judgement(log_probs, entropies, values, result.traces.get("gate"))

    def _prepare(self, experience: Sequence[Rollout]) -> tuple[Sequences, Tensors]:
        memory = concatenate([rollout.memory for rollout in experience], 0)
        rollout = concatenate([rollout._replace(memory={}) for rollout in experience], 1)
        rollout, memory = tree.map_structure(lambda x: x.to(self.device), (rollout, memory))
        advantages = generalized_advantages(
            rollout.rewards,
            rollout.values,
            rollout.next_values,
            rollout.terminated,
            rollout.truncated,
            self.settings.gamma,
            self.settings.lambda_,
        )
        returns, alive = advantages + rollout.values, rollout.steps.alive
        self._note_all(value_error=_mean(advantages.abs(), alive))
        for users in self.blueprint.users.values():
            if len(own_returns := returns[..., users][alive[..., users]]):
                self.heads[users[0]].critic.rescale(own_returns)
        advantages = advantages - _mean(advantages, alive)
        advantages = advantages / (_mean(advantages**2, alive).sqrt() + 1e-8)
        recorded = rollout.steps, rollout.states, rollout.choices, rollout.log_probs
        return Sequences(*recorded, advantages, returns), memory

    def _losses(self, batch: Sequences, memory: Tensors, steps: int) -> Tensor:
        """`[agent]`"""
        settings, alive = self.settings, batch.steps.alive
        now = self.judge(batch.steps, memory, batch.states, batch.choices)
        log_ratio = (now.log_probs - batch.log_probs).where(alive, 0)
        surrogate = clipped_surrogate_loss(log_ratio, batch.advantages, settings.clip_param)
        spreads = torch.stack([head.critic.std for head in self.heads])
        policy_loss, entropy = _mean(surrogate, alive), _mean(now.entropies, alive)
        vf_loss = _mean(((now.values - batch.returns) / spreads) ** 2, alive)
        bonus = value_at(settings.entropy_coeff, steps) * entropy
        total = policy_loss + settings.vf_loss_coeff * vf_loss - bonus

        with torch.no_grad():
            kl = _mean(log_ratio.exp() - 1 - log_ratio, alive)
            self._note_all(total_loss=total, policy_loss=policy_loss, vf_loss=vf_loss)
            self._note_all(entropy=entropy, mean_kl_loss=kl)
            if now.gates is not None:
                self._note_all(gate=(gate := _mean(now.gates, alive)))
                if self.blueprint.relay:
                    self._note_all(interpolation_value=1 + gate)
        return total

    def _note_all(self, **measures: Tensor) -> None:
        for name, values in measures.items():
            for agent, value in zip(self.blueprint.agents, values.tolist(), strict=True):
                self.note(agent.name, **{name: value})


def _mean(x: Tensor, alive: Tensor) -> Tensor:
    """Each agent's own mean over the steps in which it acted: `[time, env, agent]` to `[agent]`."""
    return x.where(alive, 0).sum((0, 1)) / alive.sum((0, 1)).clamp(min=1)
