"""Comparing runs: a row for each group and way of playing, with intervals over seeds."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from collectgame.settings import UsageError, suggest
from rllib_models.compare.groups import (
    Group,
    differing,
    gather,
    group_trials,
    in_words,
    printable,
    same_budget,
    span,
)
from rllib_models.compare.matrices import Matrix, find_matrices
from rllib_models.explain.intervals import Interval, difference, interquartile_mean, interval
from rllib_models.runs.scores_file import Score, Trial

RETURN = "episode_return"
_SCALE = re.compile(r"reward|penalty|bonus|cycles|steps|length|scenario|map|num_")
"""In the name of a game's setting that is likely to move every team's return."""


@dataclass(eq=False)
class Row:
    """The seeds of one group, scored on the same terms."""

    group: Group
    trials: list[Trial]
    scores: list[Score]
    """One for each trial."""
    condition: str = ""
    """Its terms in words, as far as they are changes or set it apart, such as "noise=0.5"."""
    baseline: "Row | None" = None

    @property
    def label(self) -> str:
        return f"{self.group.label} {self.condition}".strip()

    @property
    def terms(self) -> dict[str, Any]:
        return self.scores[0].terms

    @property
    def source(self) -> str:
        if self.scores[0].source == "training":
            return "the end of training"
        return f"{self.scores[0].episodes} fresh episodes"

    @property
    def exploration(self) -> str:
        """ε, or its range over the seeds, and whether actions were sampled from the policy."""
        epsilon = span((score.epsilon for score in self.scores), ".3g")
        return f"{epsilon}, sampled" if self.scores[0].explore else epsilon or "unknown"

    @property
    def game(self) -> Any:
        return self.group.game

    def values(self, figure: str = RETURN) -> list[float]:
        return [score.figures[figure] for score in self.scores]

    @cached_property
    def means(self) -> dict[str, Interval]:
        """Of each figure that every seed has, the return first."""
        names = dict.fromkeys((RETURN, *self.scores[0].figures))
        shared = (name for name in names if all(name in score.figures for score in self.scores))
        return {name: interval(self.values(name)) for name in shared}

    @cached_property
    def iqm(self) -> Interval:
        return interval(self.values(), interquartile_mean)

    @cached_property
    def difference(self) -> Interval | None:
        """Of the mean return. It is paired only where both rows are the very same teams."""
        if self.baseline is None:
            return None
        paired = [t.id for t in self.trials] == [t.id for t in self.baseline.trials]
        return difference(self.values(), self.baseline.values(), paired)

    def summary(self) -> dict[str, Any]:
        return {
            "group": self.group.label,
            "condition": self.condition,
            "settings": self.group.differences,
            "terms": self.terms,
            "num_seeds": len(self.trials),
            "means": {name: mean._asdict() for name, mean in self.means.items()},
            "iqm": self.iqm._asdict(),
            "baseline": self.baseline and self.baseline.label,
            "difference": self.difference and self.difference._asdict(),
            "trials": [
                {"trial": trial.title}
                | trial.model_dump(include={"seed", "steps", "parameters", "seconds"})
                | {"epsilon": score.epsilon}
                | score.figures
                for trial, score in zip(self.trials, self.scores, strict=True)
            ],
        }


@dataclass(frozen=True)
class Comparison:
    groups: list[Group]
    rows: list[Row]
    notes: list[str]
    """What makes the rows less than comparable, and what was left out."""

    @cached_property
    def matrices(self) -> list[Matrix]:
        """Of cross-play, where the trials have played any."""
        return find_matrices(self.groups)

    def summary(self) -> dict[str, Any]:
        return {
            "rows": [row.summary() for row in self.rows],
            "cross_play": [matrix.summary() for matrix in self.matrices],
            "notes": self.notes,
        }


def compare_trials(
    trials: Sequence[Trial], baseline: str | None = None, remarks: Sequence[str] = ()
) -> Comparison:
    """`baseline` is a group's label, an experiment's name, or settings such as "message=none".

    `remarks` join the notes.
    """
    groups, notes = group_trials(trial for trial in trials if trial.scores)
    if not groups:
        raise UsageError(
            "No trial has a score from its training yet. Train for longer, or score the teams "
            "with `rllib evaluate --out`."
        )
    notes += dict.fromkeys(f"Left out {t.title}: it has no score." for t in trials if not t.scores)
    rows = []
    for group in groups:
        pairs = [(trial, score) for trial in group.trials for score in trial.scores]
        for alike in gather(pairs, lambda pair: pair[1].terms):
            rows.append(Row(group, [trial for trial, _ in alike], [score for _, score in alike]))
    _name_conditions(rows)
    if baseline is not None:
        _set_baselines(rows, baseline)
    return Comparison(
        groups, rows, [printable(note) for note in (*remarks, *_cautions(rows), *notes)]
    )


def _name_conditions(rows: list[Row]) -> None:
    fresh = [row for row in rows if row.terms["source"] == "evaluation"]
    varied = differing([row.terms for row in fresh])
    # The noise or seed of an evaluation must not be taken for that of training.
    taken = {name.rpartition(".")[2] for name in ("seed", *rows[0].group.differences)}
    for row in fresh:
        shown = {}
        for name, value in row.terms.items():
            if name in varied or name in row.scores[0].overrides:
                short = name.rpartition(".")[2]
                shown[f"evaluation_{short}" if short in taken else name] = value
        row.condition = in_words(shown)


def _set_baselines(rows: list[Row], name: str) -> None:
    """Each row is set against the one most like it among those of its game that `name` picks."""
    words = set(name.split())
    picked = (
        [row for row in rows if name in (row.label, row.group.label)]
        or [row for row in rows if name in row.group.experiments]
        or [row for row in rows if words and words <= _words(row)]
    )
    if not picked:
        hint = suggest(name, [row.group.label for row in rows])
        raise UsageError(f"--baseline: there is no group {name!r}. {hint}")
    games = [row.game for row in picked]
    others = [row for row in rows if row not in picked and row.game in games]
    if not others:
        played = f"evaluation_{name}"
        hint = f" Did you mean {played!r}?" if any(played in _words(row) for row in rows) else ""
        raise UsageError(
            f"--baseline: {name!r} fits every row of its game, which leaves none to compare.{hint}"
        )

    def distance(a: Row, b: Row) -> tuple[int, int, bool]:
        settings = [a.group.differences, b.group.differences]
        other_budget = not same_budget([max(t.steps for t in row.trials) for row in (a, b)])
        return len(differing([a.terms, b.terms])), len(differing(settings)), other_budget

    for row in others:
        same_game = (other for other in picked if other.game == row.game)
        row.baseline = min(same_game, key=lambda other: distance(row, other))


def _words(row: Row) -> set[str]:
    return {*row.label.split(), *in_words(row.group.differences).split()}


def _cautions(rows: list[Row]) -> Iterator[str]:
    trials = [trial for row in rows for trial in row.trials]
    steps = [trial.steps for trial in trials]
    if not same_budget(steps):
        yield f"Unequal budgets: the trials trained for {min(steps):,} to {max(steps):,} steps."
    # A grid of ε is fair as long as every group has played all of it.
    by_group = gather(rows, lambda row: row.group.label)
    explorations = [sorted({row.exploration for row in own}) for own in by_group]
    if len(gather(explorations, list)) > 1 or any(" to " in row.exploration for row in rows):
        yield "Unequal ε: the scores were not all made with the same exploration."
    if len({row.terms["source"] for row in rows}) > 1:
        yield "Unequal terms: some scores are from fresh episodes, some from the end of training."
    if len({(s.seed, s.episodes) for row in rows for s in row.scores if s.episodes}) > 1:
        yield "Unequal terms: the evaluations did not all play the same episodes."
    if len({str(row.game) for row in rows}) > 1:
        yield "Different games: their returns are not on one scale."
    for same_game in gather(trials, lambda trial: trial.game):
        if len({trial.game_version for trial in same_game} - {None}) > 1:
            yield f"Different versions of {same_game[0].game} were played."
        settings = differing([trial.settings for trial in same_game])
        if names := [n for n in settings if n.startswith("env_config.") and _SCALE.search(n)]:
            yield f"The games differ in {', '.join(names)}: their returns may not be on one scale."
    for row in rows:
        recorded = [trial.provenance for trial in row.trials if trial.provenance]
        if changed := differing(recorded):
            what = ", ".join(changed)
            yield f"The seeds of {row.group.label} were not trained alike: {what} changed."
    unfinished = {t.title: t for t in trials if t.status not in (None, "finished")}
    for title, trial in unfinished.items():
        yield f"{title} is not finished ({trial.status}), and counts as at {trial.steps:,} steps."
    if any(len(row.trials) == 1 for row in rows):
        yield "A row with one seed has no interval. Train more seeds."
