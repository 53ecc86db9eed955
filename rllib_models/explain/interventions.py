"""Edits to the game's own state: does attention change when, and only when, the policy does?"""

from collections.abc import Iterator, Sequence
from contextlib import closing
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from collectgame.batched import BatchedGame
from collectgame.padding import own_part
from rllib_models.explain.costs import OBSERVED_BYTES, batch_size
from rllib_models.explain.decisions import Arrays, over_episodes
from rllib_models.explain.intervals import Interval
from rllib_models.explain.probe import ROUNDING, Probe
from rllib_models.explain.ranks import rank_correlation
from rllib_models.explain.skipping import NotApplicable
from rllib_models.explain.windows import entry_in_window, window_of

UNSEEN = -1
"""In place of a token, for a thing that the agent cannot see."""

Case = tuple[int, int, Arrays]
"""A decision's row, the token that a thing was on, and the game's whole state without it."""
SINGLY_AT_ONCE = 64
"""Edits, in a game each copy of which must be built by itself."""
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
    if probes[0].decisions.snapshot is None:
        raise NotApplicable("The game's state cannot be edited. It needs `snapshot` and `restore`.")
    with closing(probes[0].team.make_games(1)) as game:
        game.reset(0)
        parts = [
            _measure(probe, edits)
            for probe in probes
            for edits in _in_batches(probe, game, _edits(probe, game, rng))
        ]
    if not parts:
        raise NotApplicable("The game's `interventions` named nothing to take away.")
    return Interventions(*map(np.concatenate, zip(*parts, strict=True)))


def _edits(probe: Probe, game: BatchedGame, rng: np.random.Generator) -> Iterator[Case]:
    snapshot, owner = probe.decisions.snapshot or {}, probe.tokens.owner
    for row in probe.rows.tolist():
        state = {name: array[row] for name, array in snapshot.items()}
        game.restore({name: array[None].copy() for name, array in state.items()})
        seen = own_part(game.observe()[:, probe.agent], probe.policy.shape)[0]
        if not np.allclose(seen, probe.whole[row]):
            raise NotApplicable(
                "Restoring a snapshot gave another observation than the agent had, so an edit "
                "could not be told from that difference."
            )
        possible = []
        for entry, changes in game.interventions(probe.team.agents[probe.agent]):
            shown = None if entry is None else entry_in_window(probe.policy, seen, entry)
            possible.append((UNSEEN if shown is None else int(owner.flat[shown]), dict(changes)))
        controls = [edit for edit in possible if edit[0] == UNSEEN]
        chosen = [edit for edit in possible if edit[0] != UNSEEN]
        if len(chosen) > MOST_EDITS:
            chosen = [chosen[i] for i in rng.choice(len(chosen), MOST_EDITS, replace=False)]
        chosen += [controls[rng.integers(len(controls))]] if controls else []
        yield from ((row, token, state | changed) for token, changed in chosen)


def _in_batches(probe: Probe, game: BatchedGame, edits: Iterator[Case]) -> Iterator[list[Case]]:
    """Each edit takes a game of its own, in which the whole team observes."""
    size = OBSERVED_BYTES // probe.decisions.observations[0].nbytes
    size = min(size, SINGLY_AT_ONCE) if game.stepped_singly else size
    while batch := list(islice(edits, batch_size(probe.policy, size))):
        yield batch


def _measure(probe: Probe, edits: Sequence[Case]) -> Interventions:
    team, snapshot = probe.team, probe.decisions.snapshot
    assert snapshot is not None and probe.attention is not None
    rows, tokens = np.array([edit[:2] for edit in edits]).T
    with closing(team.make_games(len(edits))) as game:
        game.reset(0)
        game.restore({name: np.stack([state[name] for *_, state in edits]) for name in snapshot})
        after = own_part(game.observe()[:, probe.agent], probe.policy.shape)
    before = probe.whole[rows]
    with torch.no_grad():
        old, new = (probe.policy.encode(torch.from_numpy(x)).attention for x in (before, after))
    assert old is not None and new is not None
    p_before, p_after = (probe.p(rows, window_of(probe.policy, x)) for x in (before, after))
    return Interventions(
        probe.decisions.episode[rows],
        rows * len(team.agents) + probe.agent,
        np.where(tokens == UNSEEN, np.nan, probe.attention[rows, tokens]),
        ((new - old).mean(1).abs().sum(-1) / 2).numpy().round(ROUNDING),
        np.abs(p_after - p_before).round(ROUNDING),
    )
