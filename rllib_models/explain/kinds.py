"""Class attention by kind of thing, and whether coworkers get more of it than roamers."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from collectgame.layout import Layout
from collectgame.padding import own_part
from rllib_models.explain.backgrounds import layouts
from rllib_models.explain.costs import batch_size
from rllib_models.explain.decisions import Arrays, Decisions, joined, over_episodes
from rllib_models.explain.intervals import Interval
from rllib_models.explain.probe import ROUNDING
from rllib_models.explain.skipping import NotApplicable
from rllib_models.explain.verdicts import Verdict, side
from rllib_models.explain.windows import window_of, with_window
from rllib_models.networks.eda3 import EDA3
from rllib_models.networks.policy import Policy
from rllib_models.play.team import Heatmap, Team, heatmaps

CELL_KINDS = ("object", "coworker", "roamer", "wall", "self")


@dataclass(frozen=True)
class ClassAttention:
    agents: tuple[str, ...]
    episode: NDArray
    """`[decision]`"""
    weights: Arrays
    """For each kind, `[decision, agent]`: the attention on one such token. NaN if none is seen."""
    swap: NDArray | None
    """`[decision, agent]`: a coworker's attention minus a roamer's, on one cell of one observation.

    The two are met in different places, and attention is shared with whatever else is in sight, so
    their plain means are no fair comparison. NaN unless exactly one other agent is in sight.
    """
    standard: "ClassAttention | None" = None
    """The same measures of standard attention, which is what the agent really acts on."""

    @cached_property
    def by_kind(self) -> dict[str, Interval]:
        return {kind: self._mean(values) for kind, values in self.weights.items()}

    @cached_property
    def swaps(self) -> tuple[Interval, list[Interval]] | None:
        """Coworker minus roamer, for the team and for each agent."""
        if self.swap is None:
            return None
        return self._mean(self.swap), [over_episodes(own, self.episode) for own in self.swap.T]

    @property
    def verdict(self) -> Verdict | None:
        """From standard attention: class attention can disagree with what the agent really does."""
        if not (self.swaps and self.standard and self.standard.swaps):
            return None
        assert self.standard.swap is not None
        overall, each = self.standard.swaps
        among = sum(own.tested for own in each)
        sides = [side(over_episodes(own, self.episode, among)) for own in self.standard.swap.T]
        reason = (
            f"On the same cell, coworker minus roamer is {overall:+z.3f}, and above 0 for "
            f"{sides.count('above')} of {len(each)} agents. In class attention it is "
            f"{self.swaps[0]:+z.4f}."
        )
        if {"above", "below"} <= set(sides):
            return Verdict("mixed", "The agents differ over coworkers and roamers", reason)
        match side(overall):
            case "above":
                return Verdict("good", "Coworkers get more attention than roamers", reason)
            case "below":
                return Verdict("bad", "Roamers get more attention than coworkers", reason)
        return Verdict("unknown", "Coworkers and roamers are not told apart", reason)

    def summary(self) -> dict[str, Any]:
        summary: dict[str, Any] = {"by_kind": self.by_kind}
        if self.swaps:
            each = dict(zip(self.agents, self.swaps[1], strict=True))
            summary["coworker_minus_roamer"] = {"team": self.swaps[0], "agents": each}
        if self.standard:
            summary |= {"verdict": self.verdict, "standard": self.standard.summary()}
        return summary

    def _mean(self, values: NDArray) -> Interval:
        return over_episodes(values.ravel(), self.episode.repeat(len(self.agents)))


def class_attention(team: Team, decisions: Decisions) -> ClassAttention:
    """For the cells of a grid, or the entities of a vector. Heads are averaged."""
    if not team.blueprint.encoder_is(EDA3):
        raise NotApplicable("Only eDA3 has class attention.")
    weights: Arrays = {}
    swap = np.full((2, *decisions.alive.shape), np.nan)  # class, then standard
    for index, (agent, layout) in enumerate(zip(team.agents, layouts(team), strict=True)):
        policy, rows = team.policy(agent), np.flatnonzero(decisions.alive[:, index])
        seen = own_part(decisions.observations[rows, index], policy.shape)
        if not len(rows):
            continue
        if layout.entities:
            members = _entities_by_kind(seen, layout)
        else:
            kinds = _channel_kinds(layout)
            members = _cells_by_kind(window_of(policy, seen), kinds)
            swap[:, rows, index] = _coworker_minus_roamer(policy, seen, kinds)
        attention = mean_heatmaps(policy, seen)
        for kind, tokens in members.items():
            column = weights.setdefault(kind, np.full(swap.shape, np.nan))
            total = (attention[..., : tokens.shape[1]] * tokens).sum(-1)
            column[:, rows, index] = total / np.where(tokens.any(1), tokens.sum(1), np.nan)

    def measures(which: int, standard: ClassAttention | None = None) -> ClassAttention:
        met = {kind: x[which] for kind, x in weights.items() if not np.isnan(x).all()}
        swapped = None if np.isnan(swap).all() else swap[which]
        return ClassAttention(team.agents, decisions.episode, met, swapped, standard)

    return measures(0, measures(1))


def mean_heatmaps(policy: Policy, observations: NDArray) -> NDArray:
    """`[(class, standard), n, token]`: eDA3's attention, averaged over the heads."""
    maps = batched_heatmaps(policy, observations)
    weights = np.stack([maps[kind].weights.mean(1) for kind in ("class_", "standard")])
    return weights.reshape(2, len(observations), -1)


def batched_heatmaps(policy: Policy, observations: NDArray) -> dict[str, Heatmap]:
    """`heatmaps`, in batches that suit the size of the observations."""
    size = batch_size(policy, 512)
    parts = np.split(observations, range(size, len(observations), size))
    maps = joined([heatmaps(policy, part) for part in parts])
    return {kind: Heatmap(*arrays) for kind, arrays in maps.items()}


def _channel_kinds(layout: Layout) -> NDArray:
    if not layout.channel_kinds:
        raise NotApplicable("The game's layout does not say what kinds of thing its cells hold.")
    if layout.patch_size > 1:
        raise NotApplicable(
            f"A patch of {layout.patch_size} × {layout.patch_size} cells holds several kinds of "
            "thing at once. Use a centred team, or the local view."
        )
    return np.array(layout.channel_kinds)


def _cells_by_kind(observations: NDArray, kinds: NDArray) -> Arrays:
    """For each kind, `[n, token]`: the cells that hold it and nothing else."""
    held = observations.reshape(len(observations), -1, len(kinds)) != 0
    count = held.sum(-1)
    named = dict.fromkeys([*CELL_KINDS, *kinds.tolist()])
    alone = {kind: held[..., kinds == kind].any(-1) & (count == 1) for kind in named}
    return alone | {"floor": count == 0}


def _entities_by_kind(observations: NDArray, layout: Layout) -> Arrays:
    """For each kind, `[n, entity]`: those in sight."""
    members: Arrays = {}
    for token, entity in enumerate(layout.entities):
        own = members.setdefault(
            entity.kind, np.zeros((len(observations), len(layout.entities)), bool)
        )
        own[:, token] = entity.visible is None or observations[:, entity.visible] > 0
    return members


def _coworker_minus_roamer(policy: Policy, whole: NDArray, kinds: NDArray) -> NDArray:
    """`[2, n]`. The one other agent in sight is replaced by each coworker and roamer in turn."""
    observations, gaps = window_of(policy, whole), np.full((2, len(whole)), np.nan)
    others = np.isin(kinds, ("coworker", "roamer"))
    found = observations[..., others].any(-1).reshape(len(observations), -1)
    rows = np.flatnonzero(found.sum(1) == 1)
    if not (len(rows) and {"coworker", "roamer"} <= set(kinds)):
        return gaps
    cells, each = found[rows].argmax(1), np.arange(len(rows))

    def weight_as(channel: int) -> NDArray:
        edited = observations[rows] * ~others
        edited.reshape(len(rows), -1, len(kinds))[each, cells, channel] = 1
        edited = with_window(policy, torch.from_numpy(edited), whole[rows]).numpy()
        return mean_heatmaps(policy, edited)[:, each, cells]

    coworker, roamer = (
        np.mean([weight_as(channel) for channel in np.flatnonzero(kinds == kind).tolist()], 0)
        for kind in ("coworker", "roamer")
    )
    gaps[:, rows] = (coworker - roamer).round(ROUNDING)
    return gaps
