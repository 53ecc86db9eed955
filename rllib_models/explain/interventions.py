"""Edits to the game's own state: does attention change when, and only when, the policy does?"""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from collectgame.collect.game import CollectGame
from collectgame.collect.rules import ABSENT
from collectgame.padding import own_part
from collectgame.tracking.game import TrackingGame
from collectgame.tracking.world import WAREHOUSES
from rllib_models.explain.costs import OBSERVED_BYTES, batch_size
from rllib_models.explain.decisions import Arrays, over_episodes
from rllib_models.explain.intervals import Interval
from rllib_models.explain.probe import ROUNDING, Probe
from rllib_models.explain.ranks import rank_correlation
from rllib_models.explain.skipping import NotApplicable

UNSEEN = -1
"""In place of a token, for a thing that the agent cannot see."""

Edit = tuple[int, Arrays]
"""The token that a thing was on, and the parts of the game's state that change without it."""
Case = tuple[int, int, Arrays]
"""A decision's row, the token that a thing was on, and the game's whole state without it."""
MOST_EDITS = 64
"""For one decision. Where more things are in sight, so many are drawn."""


class Interventions(NamedTuple):
    """Each array is `[edit]`. One edit takes one thing away from one decision."""

    episode: NDArray
    decision: NDArray
    """A number that the edits of one decision share. They lie together."""
    weight: NDArray
    """The attention on the thing's token beforehand. NaN for the control, a thing out of sight."""
    attention_change: NDArray
    """The share of the attention that moved: total variation."""
    p_change: NDArray
    """The size of the change in p(a*)."""

    def correlation(self) -> Interval:
        """Between the two changes, among the things in sight in one decision.

        Across decisions any heatmap would score, since both are large when little is in sight.
        """
        edits = self._in_sight()
        each = [rank_correlation(self.attention_change[own], self.p_change[own]) for own in edits]
        return over_episodes(np.array(each), self.episode[[own[0] for own in edits]])

    def groups(self) -> dict[str, dict[str, Interval]]:
        """Both changes for the most and the least attended thing of a decision, and the control.

        A thing alone in sight is left out, since it gets much attention whatever it is worth.
        """
        rivals = [own for own in self._in_sight() if np.ptp(self.weight[own])]
        members: dict[str, Any] = {
            "most attended": [own[self.weight[own].argmax()] for own in rivals],
            "least attended": [own[self.weight[own].argmin()] for own in rivals],
            "out of sight": np.isnan(self.weight),
        }
        changes = {"attention_change": self.attention_change, "p_change": self.p_change}
        return {
            group: {name: over_episodes(x[m], self.episode[m]) for name, x in changes.items()}
            for group, m in members.items()
        }

    def _in_sight(self) -> list[NDArray]:
        """For each decision that has any, its edits of things in sight."""
        seen = np.flatnonzero(~np.isnan(self.weight))
        starts = np.flatnonzero(np.diff(self.decision[seen], prepend=-1))
        return np.split(seen, starts)[1:]


def intervene(probes: Sequence[Probe], rng: np.random.Generator) -> Interventions:
    """Take away each thing in sight in turn, and one that is out of sight as the control."""
    parts = [
        _measure(probe, edits)
        for probe in probes
        for edits in _in_batches(probe, _edits(probe, rng))
    ]
    if not parts:
        raise NotApplicable("There was nothing to take away.")
    return Interventions(*map(np.concatenate, zip(*parts, strict=True)))


def _edits(probe: Probe, rng: np.random.Generator) -> Iterator[Case]:
    team, snapshot = probe.team, probe.decisions.snapshot
    if snapshot is None:
        raise NotApplicable("Only the states of collect_v0 and tracking_v0 can be edited.")
    game = team.make_games(1)
    for row in probe.rows.tolist():
        state = {name: array[row] for name, array in snapshot.items()}
        if isinstance(game, CollectGame):
            possible = list(_without_pieces(game, probe, row, state))
        else:
            assert isinstance(game, TrackingGame)
            possible = list(_without_targets(game, probe, row, state))
        controls = [edit for edit in possible if edit[0] == UNSEEN]
        chosen = [edit for edit in possible if edit[0] != UNSEEN]
        if len(chosen) > MOST_EDITS:
            chosen = [chosen[i] for i in rng.choice(len(chosen), MOST_EDITS, replace=False)]
        chosen += [controls[rng.integers(len(controls))]] if controls else []
        yield from ((row, token, state | changed) for token, changed in chosen)


def _in_batches(probe: Probe, edits: Iterator[Case]) -> Iterator[list[Case]]:
    """Each edit takes a game of its own, in which the whole team observes."""
    size = OBSERVED_BYTES // probe.decisions.observations[0].nbytes
    while batch := list(islice(edits, batch_size(probe.policy, size))):
        yield batch


def _measure(probe: Probe, edits: Sequence[Case]) -> Interventions:
    team, snapshot = probe.team, probe.decisions.snapshot
    assert snapshot is not None and probe.attention is not None
    rows, tokens = np.array([edit[:2] for edit in edits]).T
    game = team.make_games(len(edits))
    game.restore({name: np.stack([state[name] for *_, state in edits]) for name in snapshot})
    before = probe.observations[rows]
    after = own_part(game.observe()[:, probe.agent], probe.policy.shape)
    with torch.no_grad():
        old, new = (probe.policy.encode(torch.from_numpy(x)).attention for x in (before, after))
    assert old is not None and new is not None
    return Interventions(
        probe.decisions.episode[rows],
        rows * len(team.agents) + probe.agent,
        np.where(tokens == UNSEEN, np.nan, probe.attention[rows, tokens]),
        ((new - old).mean(1).abs().sum(-1) / 2).numpy().round(ROUNDING),
        np.abs(probe.p(rows, after) - probe.p(rows, before)).round(ROUNDING),
    )


def _without_pieces(game: CollectGame, probe: Probe, row: int, state: Arrays) -> Iterator[Edit]:
    """Each object and each other agent, taken off the board."""
    observation, agents = probe.observations[row], state["agents"]
    top, left = view_corner(game, agents[probe.agent]).tolist()

    def token(cell: Sequence[int], channel: int) -> int:
        i, j = cell[0] - top, cell[1] - left
        inside = 0 <= i < observation.shape[0] and 0 <= j < observation.shape[1]
        return probe.tokens.owner[i, j, 0] if inside and observation[i, j, channel] else UNSEEN

    for other, cell in enumerate(agents.tolist()):
        if other != probe.agent:
            rest = agents.copy()
            rest[other] = ABSENT
            yield token(cell, other), {"agents": rest}
    for cell in np.argwhere(state["objects"]).tolist():
        rest = state["objects"].copy()
        rest[tuple(cell)] = False
        yield token(cell, game.channels.index("objects")), {"objects": rest}


def _without_targets(game: TrackingGame, probe: Probe, row: int, state: Arrays) -> Iterator[Edit]:
    """Each target, sent to a corner where the agent cannot see it."""
    agent, world = probe.team.agents[probe.agent], {name: x[None] for name, x in state.items()}
    entities = {entity.name: entity for entity in game.layout(agent).entities}
    for index, name in enumerate(game.scenario.names("target")):
        if name == agent:
            continue
        flag, targets = entities[name].visible, state["targets"].copy()
        for corner in WAREHOUSES:
            targets["x"][index], targets["y"][index] = corner
            game.restore(world | {"targets": targets[None]})
            if game.observe()[0, probe.agent, flag] <= 0:
                seen = probe.observations[row, flag] > 0
                yield int(probe.tokens.owner[flag]) if seen else UNSEEN, {"targets": targets}
                break


def view_corner(game: CollectGame, cells: NDArray) -> NDArray:
    """The map cell `[..., 2]` at the top left of the observation of a collector on `cells`."""
    return cells - game.config.window // 2 if game.config.view == "local" else 0 * cells
