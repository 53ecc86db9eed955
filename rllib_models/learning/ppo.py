"""PPO for a team. Minibatches hold every agent's part of the same steps, so that messages can be
computed again and a receiver's loss reaches the sender."""

from collections.abc import Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
import tree
from torch import Tensor

from rllib_models.learning.learner import Learner
from rllib_models.learning.recording import Recording
from rllib_models.learning.settings import PPOSettings, TeamSettings, value_at
from rllib_models.networks.channel import Steps, Tensors
from rllib_models.networks.losses import agent_means, clipped_surrogate_loss, generalized_advantages
from rllib_models.networks.team import TeamPass


class Rollout(NamedTuple):
    """On-policy steps. Unless noted, each tensor is `[time, env, agent]`."""

    steps: Steps
    memory: Tensors
    """`[env, ...]`, before the first step."""
    states: Tensor
    """`[time, env, entry]`: the global state, with no entries if no critic reads it."""
    choices: Tensor
    log_probs: Tensor
    values: Tensor
    next_values: Tensor
    """Of what each step led to, before any restart."""
    rewards: Tensor
    terminated: Tensor
    truncated: Tensor
    waiting: Tensor
    """Who sat out the step, and was still to be paid for its last move."""


class Minibatch(NamedTuple):
    """Each `[time, sequence, ...]`."""

    steps: Steps
    states: Tensor
    choices: Tensor
    log_probs: Tensor
    advantages: Tensor
    returns: Tensor
    valued: Tensor
    """Who acted or sat out. The critic learns the value of both."""


class PPOLearner(Learner):
    settings_class: ClassVar[type[TeamSettings]] = PPOSettings
    measures: tuple[str, ...] = ("policy_loss", "vf_loss", "entropy", "mean_kl_loss", "value_error")

    @staticmethod
    @torch.no_grad()
    def record(play: Recording, length: int, epsilon: float, sample: bool) -> Rollout:
        memory = play.actor.memory

        def state() -> Tensor:
            return torch.from_numpy(play.state()[None])

        def look_ahead() -> Tensor:
            return critic_values(play.actor.forward(play.inputs()), state())

        passes, states, columns, cut_values = [], [], [], {}
        for t in range(length):
            states.append(state())
            waiting, decision = play.waiting, play.decide(epsilon, sample)
            outcome, _ = play.advance(decision)
            if outcome.truncated.any():
                cut_values[t] = look_ahead()[0]
            play.restart(outcome.finished)
            passes.append(decision.forward._replace(attentions=[], exchange=None))
            columns.append((decision.choices, *outcome[:3], waiting))

        choices, *results = (torch.from_numpy(np.array(x)) for x in zip(*columns, strict=True))
        whole = TeamPass.over_time(passes)
        values = critic_values(whole, torch.cat(states))
        next_values = torch.cat([values[1:], look_ahead()])
        for t, value in cut_values.items():
            next_values[t] = value.where(results[2][t], next_values[t])
        log_probs, _ = evaluate_actions(whole, choices)
        played = whole.steps, memory, torch.cat(states), choices
        return Rollout(*played, log_probs, values, next_values, *results)

    def learn(self, experience: Sequence[Rollout], steps: int) -> None:
        batch, memory = self._prepare(experience)
        if not memory:  # nothing ties one step to the next, so each is a sequence of its own
            batch = tree.map_structure(lambda x: x.flatten(0, 1)[None], batch)
        length, count = batch.steps.episode_step.shape
        minibatches = min(count, max(1, round(length * count / self.settings.minibatch_size)))
        self.network.train()
        for _ in range(self.settings.num_epochs):
            order = torch.from_numpy(self.rng.permutation(count)).to(self.device)
            for chosen in order.tensor_split(minibatches):
                part = tree.map_structure(lambda x, i=chosen: x.index_select(1, i), batch)
                forward = self.network(part.steps, {name: x[chosen] for name, x in memory.items()})
                losses = self.loss(forward, part, steps)
                self.optimizer.zero_grad()
                losses.sum().backward()
                self.note(total_loss=losses)
                self.apply_gradients(losses.tolist(), steps)
        self.trained += length * count

    def loss(self, forward: TeamPass, batch: Minibatch, steps: int) -> Tensor:
        """`[agent]`, from the present policies' pass over the recorded steps."""
        settings, alive = self.settings, batch.steps.alive
        log_probs, entropies = evaluate_actions(forward, batch.choices)
        log_ratio = (log_probs - batch.log_probs).where(alive, 0)
        surrogate = clipped_surrogate_loss(log_ratio, batch.advantages, settings.clip_param)
        policy_loss, entropy = agent_means(surrogate, alive), agent_means(entropies, alive)
        spreads = torch.stack([critic.std for critic in self._critics])
        errors = (critic_values(forward, batch.states) - batch.returns) / spreads
        vf_loss = agent_means(errors**2, batch.valued)

        with torch.no_grad():
            kl = agent_means(log_ratio.exp() - 1 - log_ratio, alive)
            self.note(policy_loss=policy_loss, vf_loss=vf_loss, entropy=entropy, mean_kl_loss=kl)
            self.note_channel(forward)
        bonus = value_at(settings.entropy_coeff, steps) * entropy
        return policy_loss + settings.vf_loss_coeff * vf_loss - bonus

    @property
    def _critics(self) -> list[Any]:
        return [policy.head.critic for policy in self.network.policies]

    def _prepare(self, experience: Sequence[Rollout]) -> tuple[Minibatch, Tensors]:
        memory = _concatenate([rollout.memory for rollout in experience], 0)
        rollout = _concatenate([rollout._replace(memory={}) for rollout in experience], 1)
        lambda_: Any = self.settings.lambda_
        if rollout.waiting.any():  # All that comes of a wait goes back to the move before it.
            lambda_ = torch.where(rollout.waiting.roll(-1, 0), 1.0, lambda_)
        advantages = generalized_advantages(
            rollout.rewards,
            rollout.values,
            rollout.next_values,
            rollout.terminated,
            rollout.truncated,
            self.settings.gamma,
            lambda_,
        )
        returns, alive = advantages + rollout.values, rollout.steps.alive
        self.note(value_error=agent_means(advantages.abs(), alive))
        for users in self.users.values():
            if len(own_returns := returns[..., users][alive[..., users]]):
                self._critics[users[0]].rescale(own_returns.to(self.device))
        advantages = advantages - agent_means(advantages, alive)
        advantages = advantages / (agent_means(advantages**2, alive).sqrt() + 1e-8)
        recorded = rollout.steps, rollout.states, rollout.choices, rollout.log_probs
        batch = Minibatch(*recorded, advantages, returns, alive | rollout.waiting)
        return tree.map_structure(lambda x: x.to(self.device), (batch, memory))


def evaluate_actions(forward: TeamPass, choices: Tensor) -> tuple[Tensor, Tensor]:
    """The log-probabilities of `choices`, and the entropies. All are `[time, env, agent]`."""
    chosen = choices.flatten(0, 1).transpose(0, 1)
    pairs = zip(forward.cohorts, forward.outputs, strict=True)
    found = [cohort.head.evaluate_actions(x, cohort.fold(chosen)) for cohort, x in pairs]
    log_probs, entropies = zip(*found, strict=True)
    return forward.join(log_probs), forward.join(entropies)


def critic_values(forward: TeamPass, states: Tensor) -> Tensor:
    """`[time, env, agent]`"""
    each = states.flatten(0, 1).expand(forward.steps.alive.shape[-1], -1, -1)
    pairs = zip(forward.cohorts, forward.features, strict=True)
    return forward.join(c.head.value(x, c.fold(each) if each.numel() else None) for c, x in pairs)


def _concatenate(parts: list[Any], axis: int) -> Any:
    return tree.map_structure(lambda *x: torch.cat(x, axis), *parts) if parts[1:] else parts[0]
