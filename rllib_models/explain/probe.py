"""One agent's decisions made again on edited observations, with its memory and messages held."""

from collections.abc import Iterable

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from collectgame.layout import Layout
from collectgame.padding import own_part
from rllib_models.explain.backgrounds import background, default_tokens
from rllib_models.explain.costs import ENTRIES_AT_ONCE, FLAGS_AT_ONCE, batch_size
from rllib_models.explain.decisions import Decisions
from rllib_models.explain.windows import cells_of, window_of, with_window
from rllib_models.networks.heads import ILLEGAL, masked
from rllib_models.networks.policy import Policy
from rllib_models.play.team import Team

GRADIENT_STEPS = 16
ROUNDING = 6
"""The decimals that count. Beyond them, float32 finds differences where there are none."""


def temperature_of(team: Team, preferences: Iterable[NDArray]) -> float:
    """T in p = softmax(Q / T): the median spread of the action values. A PPO policy has T = 1.

    Action values come in the game's own units, so no fixed T would suit every game. `preferences`
    are each agent's, `[decision, action]`.
    """
    if team.blueprint.head.is_policy:
        return 1.0
    spreads = [q.std(-1, where=q > ILLEGAL) for q in preferences]
    return float(f"{np.median(np.concatenate(spreads)):.2g}") or 1.0


def usual_temperature(team: Team, decisions: Decisions) -> float:
    pairs = zip(decisions.preferences, decisions.alive.T, strict=True)
    return temperature_of(team, (q[alive] for q, alive in pairs))


def compare(policy: Policy, real: Tensor, other: Tensor, temperature: float) -> NDArray:
    """`[(change, flips, influence), n]`, from preferences `[n, action]` and `[n, k, action]`."""
    scaled = (x.double() / temperature for x in (real[:, None], other))
    return torch.stack(policy.head.compare(*scaled)).numpy()


class Probe:
    """Measures p(a*), where a* is the action that the agent preferred in the real decision.

    For continuous actions, p(a*) is the policy's density at a* as a share of its peak.
    """

    def __init__(
        self, team: Team, agent: int, decisions: Decisions, layout: Layout, temperature: float
    ) -> None:
        self.team, self.agent, self.decisions = team, agent, decisions
        self.layout, self.temperature = layout, temperature
        self.policy = policy = team.network.policies[agent]
        self.alone = team.network.responds()
        """Whether a pass needs this agent only, and not its whole team."""
        self.whole = own_part(decisions.observations[:, agent], policy.shape)
        self.observations = window_of(policy, self.whole)
        """What the tokens divide: the `whole` observations, or a centred agent's windows."""
        self.rows = np.arange(len(self.observations))
        self.tokens = policy.encoder.tokens or default_tokens(self.observations.shape[1:], layout)
        self.background = background(self.observations, layout)
        removable = self.observations != self.background
        if centring := policy.encoder.centring:
            # Neither the agent itself nor what lies beyond the map can be taken away.
            middle = centring.shape[0] // 2
            self.background[middle, middle] = centring.marker.numpy()
            on_map = cells_of(policy, self.whole).reshape(*removable.shape[:3], 1) >= 0
            removable = (self.observations != self.background) & on_map
        self.occupied = self.by_token(removable) > 0
        """`[decision, token]`: where removing the token changes the observation."""
        heads = decisions.attention[agent]
        self.attention = None if heads is None else heads.mean(1)[:, 1:]
        """`[decision, token]`: the mean over the heads."""

    @torch.no_grad()
    def p(self, rows: NDArray, observations: NDArray) -> NDArray:
        """p(a*) `[n]` if the decisions `rows` had been made on `observations`."""
        return self._p(rows, torch.from_numpy(observations)).numpy()

    def p_without(self, removed: NDArray) -> NDArray:
        """p(a*) `[decision, variant]` with the tokens `[decision, variant, token]` removed."""
        size = max(1, FLAGS_AT_ONCE // removed[0].size)
        parts = (slice(first, first + size) for first in range(0, len(removed), size))
        return np.concatenate([self._p_without(self.rows[part], removed[part]) for part in parts])

    def _p_without(self, rows: NDArray, removed: NDArray) -> NDArray:
        # Removing an empty token changes nothing, so most variants of a decision are the same.
        count, variants, _ = removed.shape
        masks = (removed & self.occupied[rows, None]).reshape(count * variants, -1)
        rows = rows.repeat(variants)
        keys = np.hstack([rows[:, None].view(np.uint8), np.packbits(masks, axis=1)])
        _, distinct, same = np.unique(keys.view(f"V{keys.shape[1]}").ravel(), True, True)
        found = []
        for some in self.batches(distinct):
            gone = masks[some].take(self.tokens.owner, 1)
            edited = np.where(gone, self.background, self.observations[rows[some]])
            found.append(self.p(rows[some], edited))
        return np.concatenate(found)[same].reshape(count, variants)

    def integrated_gradients(self) -> NDArray:
        """`[decision, token]`: each token's part in p(a*), on the line from the background."""
        start, parts = torch.tensor(self.background, dtype=torch.float32), []
        fractions = (torch.arange(GRADIENT_STEPS) + 0.5) / GRADIENT_STEPS
        for rows in self.batches(self.rows, GRADIENT_STEPS):
            change = torch.from_numpy(self.observations[rows]) - start
            line = (start + torch.einsum("n...,s->ns...", change, fractions)).requires_grad_()
            p = self._p(rows.repeat(GRADIENT_STEPS), line.flatten(0, 1)).sum()
            # A user's encoder may have no gradient at all.
            slopes = torch.autograd.grad(p, line, allow_unused=True, materialize_grads=True)[0]
            parts.append(self.by_token((slopes.mean(1) * change).numpy()))
        return np.concatenate(parts).round(ROUNDING)

    def preferences(self, rows: NDArray, observations: Tensor) -> Tensor:
        """`[n, action]`, if the decisions `rows` had been made on `observations`."""
        if self.policy.encoder.centring:
            observations = with_window(self.policy, observations, self.whole[rows])
        if self.policy.core is None:
            return self.policy(observations)
        if self.alone:
            return self.policy.head(self._respond(rows, observations))
        steps, memory = self.decisions.inputs(rows)
        slots = steps.observations[0].to(observations.dtype)
        own_part(slots[:, self.agent], self.policy.shape)[:] = observations
        result = self.team.network(steps._replace(observations=slots[None]), memory)
        return result.preferences[self.agent]

    def support(self, rows: NDArray, preferences: Tensor) -> Tensor:
        """p(a*) `[n]` under other `preferences` for the decisions `rows`."""
        if self.decisions.masks:
            legal = self.decisions.legal(self.agent)[rows]
            preferences = masked(preferences, torch.from_numpy(legal))
        real = torch.from_numpy(self.decisions.preferences[self.agent][rows])
        return self.policy.head.support(preferences, real, self.temperature)

    def _p(self, rows: NDArray, observations: Tensor) -> Tensor:
        return self.support(rows, self.preferences(rows, observations))

    def _respond(self, rows: NDArray, observations: Tensor) -> Tensor:
        decisions, agent = self.decisions, self.agent
        state = decisions.memory["state"][rows, agent] * (decisions.episode_step[rows, None] > 0)
        trace = decisions.traces.get("heard")
        heard = None if trace is None else torch.from_numpy(trace[rows, agent])
        assert self.policy.core
        features = self.policy.encode(observations).features
        return self.policy.core.respond(features, torch.from_numpy(state), heard)

    def batches(self, items: NDArray, cost: int = 1) -> list[NDArray]:
        entries = self.whole[0].size if self.alone else self.decisions.observations[0].size
        most = min(batch_size(self.policy, 2048), ENTRIES_AT_ONCE // entries)
        size = max(1, most // cost)
        return np.split(items, range(size, len(items), size))

    def by_token(self, entries: NDArray) -> NDArray:
        """Sum `[n, *shape]` within each token, to `[n, token]`."""
        owner, count = self.tokens.owner.ravel(), len(self.tokens)
        return np.array([np.bincount(owner, one.ravel(), count) for one in entries])
