"""Cross-play matrices, and what they say of playing with strangers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from rllib_models.compare.groups import Group, differing, gather, in_words, printable
from rllib_models.explain.intervals import Interval, interval
from rllib_models.runs.scores_file import CrossPlay, Trial

LONGEST_HEADING = 7


@dataclass(eq=False)
class Matrix:
    """Row i, column j is the mean return of team i with the `swapped` agents of team j."""

    label: str
    trials: list[Trial]
    names: list[str]
    """What sets each team apart from the others."""
    returns: NDArray
    swapped: list[str]
    terms: dict[str, Any]

    @property
    def headings(self) -> tuple[list[str], list[str]]:
        """Of the rows and of the columns. Where names are long, columns go by the rows' numbers."""
        if max(map(len, self.names)) <= LONGEST_HEADING:
            return self.names, self.names
        numbers = [f"#{number + 1}" for number in range(len(self.names))]
        return [f"{n} {name}" for n, name in zip(numbers, self.names, strict=True)], numbers

    @cached_property
    def own(self) -> Interval:
        """The mean of the diagonal."""
        return interval(self.returns.diagonal())

    @cached_property
    def strangers(self) -> Interval:
        """The mean of the rest."""
        return over_teams(self.returns, off_diagonal_mean)

    @cached_property
    def difference(self) -> Interval:
        """With strangers, less with a team's own partners."""
        return over_teams(self.returns, strangers_gap)

    def summary(self) -> dict[str, Any]:
        return {
            "label": self.label,
            "teams": [trial.title for trial in self.trials],
            "names": self.names,
            "swapped": self.swapped,
            "terms": self.terms,
            "matrix": self.returns.tolist(),
            "own": self.own._asdict(),
            "strangers": self.strangers._asdict(),
            "difference": self.difference._asdict(),
        }


def off_diagonal_mean(returns: NDArray) -> float:
    return float(returns[~np.eye(len(returns), dtype=bool)].mean())


def strangers_gap(returns: NDArray) -> float:
    return off_diagonal_mean(returns) - float(returns.diagonal().mean())


def over_teams(returns: NDArray, statistic: Callable[[NDArray], float]) -> Interval:
    """The statistic of a matrix, with an interval that treats its teams as the sample.

    Cells that share a team are not independent, so the jackknife leaves out one team at a time, row
    and column together. Two teams get no interval, since one alone meets no stranger.
    """
    if len(returns) < 3:
        return Interval(float(statistic(returns)), None, None)
    return interval(pseudo_values(returns, statistic))


def pseudo_values(returns: NDArray, statistic: Callable[[NDArray], float]) -> NDArray:
    """One for each team. Their mean is the statistic, if that is a mean of cells."""
    count, whole = len(returns), statistic(returns)
    without = [statistic(np.delete(np.delete(returns, i, 0), i, 1)) for i in range(count)]
    return count * whole - (count - 1) * np.array(without)


def find_matrices(groups: Sequence[Group]) -> list[Matrix]:
    """Those of which the groups' trials hold at least two rows."""
    group_of = {trial.key: group for group in groups for trial in group.trials}
    rows = [(trial, row) for group in groups for trial in group.trials for row in trial.cross_play]
    found = []
    for alike in gather(rows, lambda pair: pair[1].terms):
        played = gather(alike, lambda pair: sorted(pair[1].returns))
        teams = [{trial.key for trial, _ in own} for own in played]
        # Teams that were played again among more are shown once, in the larger matrix.
        for index, own in enumerate(played):
            repeated = teams[index] in teams[:index] or any(teams[index] < t for t in teams)
            if len(own) > 1 and not repeated:
                found.append(own)
    varied = differing([own[0][1].terms for own in found])
    return [_matrix(own, group_of, varied) for own in found]


def _matrix(
    rows: list[tuple[Trial, CrossPlay]], group_of: dict[str, Group], varied: list[str]
) -> Matrix:
    trials, first = [trial for trial, _ in rows], rows[0][1]
    groups = [group_of[trial.key] for trial in trials]
    one_group = len(set(groups)) == 1
    names = []
    for trial, group in zip(trials, groups, strict=True):
        seed = f"seed={trial.seed}" if trial.seed is not None else printable(trial.name)
        parts = [group.label] * (not one_group) + [seed] * (groups.count(group) > 1)
        names.append(" ".join(parts))
    shown = {k: v for k, v in first.terms.items() if k in varied or k in first.overrides}
    label = groups[0].label if one_group else f"{len(trials)} teams"
    returns = np.array([[row.returns[trial.key] for trial in trials] for _, row in rows])
    return Matrix(
        f"{label} {in_words(shown)}".strip(), trials, names, returns, first.swapped, first.terms
    )
