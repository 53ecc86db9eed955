"""Sorting trials into groups that differ in their seed alone, and naming the groups."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

from rllib_models.runs.points import describe
from rllib_models.runs.scores_file import Trial, canonical, digest

T = TypeVar("T")

SAME_BUDGET = 0.02
"""Steps this close are one budget: a trial stops with the iteration that passes its limit."""
LONGEST_VALUE = 32
UNSET = "default"


@dataclass(eq=False)
class Group:
    trials: list[Trial]
    """One for each seed."""
    label: str = ""
    differences: dict[str, Any] = field(default_factory=dict)
    """Its values of the settings in which any two groups differ."""

    @property
    def experiments(self) -> set[str]:
        return {trial.experiment for trial in self.trials}

    @property
    def game(self) -> Any:
        return self.trials[0].game


def group_trials(trials: Iterable[Trial]) -> tuple[list[Group], list[str]]:
    """The labelled groups, and a note for each trial that only repeats another's seed."""
    merged = []
    for first, *copies in gather(trials, lambda trial: trial.key):
        scores = [score for copy in copies for score in copy.scores]
        merged.append(first.with_scores(scores, [row for c in copies for row in c.cross_play]))
    groups, notes = [], []
    for alike in gather(merged, lambda trial: trial.settings):
        for budget in _by_budget(alike):
            kept = []
            for repeats in gather(budget, lambda t: t.id if t.seed is None else t.seed):
                kept.append(max(repeats, key=_preference))
                notes += [
                    f"Left out {trial.title}: it has the settings and seed of {kept[-1].title}."
                    for trial in repeats
                    if trial is not kept[-1]
                ]
            groups.append(Group(sorted(kept, key=lambda trial: (trial.seed or 0, trial.id))))
    _label(groups)
    return groups, notes


def gather(items: Iterable[T], key: Callable[[T], Any]) -> list[list[T]]:
    """The items with equal keys together, in order of first appearance. Keys are JSON values."""
    gathered = defaultdict(list)
    for item in items:
        gathered[canonical(key(item))].append(item)
    return list(gathered.values())


def differing(mappings: Sequence[Mapping[str, Any]]) -> list[str]:
    """The keys whose value is not the same in all of `mappings`."""
    keys = dict.fromkeys(key for mapping in mappings for key in mapping)
    return [key for key in keys if len({canonical(m.get(key, UNSET)) for m in mappings}) > 1]


def same_budget(steps: Sequence[int]) -> bool:
    return min(steps) >= (1 - SAME_BUDGET) * max(steps)


def in_words(values: Mapping[str, Any]) -> str:
    """Such as "view=local lr=0.001". A long value, such as a map, is cut and given a digest."""

    def short(value: Any) -> Any:
        text = value if isinstance(value, str) else canonical(value)
        return value if len(text) <= LONGEST_VALUE else f"{text[:16]}…{digest(value, 4)}"

    return printable(describe({name: short(value) for name, value in values.items()}))


def span(values: Iterable[float | None], spec: str) -> str:
    """Such as "1 to 5" for the values that are known, or "5" if they all read alike."""
    known = sorted(value for value in values if value is not None)
    return " to ".join(dict.fromkeys(format(value, spec) for value in known[:1] + known[-1:]))


def printable(text: str) -> str:
    """Line breaks and terminal codes spelt out."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _preference(trial: Trial) -> tuple[Any, ...]:
    """Of two trials with one seed: the evaluated, the further trained, the newer."""
    return any(s.source == "evaluation" for s in trial.scores), trial.steps, trial.run


def _by_budget(trials: list[Trial]) -> list[list[Trial]]:
    """Trials of equal settings, apart where their runs were trained for different lengths.

    The seeds of one run stay together even if some fell short, or failures would drop out of sight.
    """
    batches: dict[tuple[str, str, int], list[Trial]] = defaultdict(list)
    for stages in gather(trials, lambda trial: trial.id):
        for age, trial in enumerate(sorted(stages, key=lambda trial: -trial.steps)):
            batches[trial.experiment, trial.run, age].append(trial)
    budgets: list[list[Trial]] = []
    for batch in sorted(batches.values(), key=_budget):
        if budgets and same_budget([_budget(budgets[-1]), _budget(batch)]):
            budgets[-1] += batch
        else:
            budgets.append(batch)
    return budgets


def _budget(trials: list[Trial]) -> int:
    return max(trial.steps for trial in trials)


def _label(groups: list[Group]) -> None:
    """By experiment, if there are several, and then by what differs within the experiment."""
    names = differing([group.trials[0].settings for group in groups])
    for group in groups:
        group.differences = {name: group.trials[0].settings.get(name, UNSET) for name in names}
    named = all(len(group.experiments) == 1 for group in groups)
    families = gather(groups, lambda group: named and min(group.experiments))
    for family in families:
        within = differing([group.differences for group in family])
        for group in family:
            words = in_words({name: group.differences[name] for name in within})
            name = " + ".join(sorted(group.experiments)) if len(families) > 1 or not words else ""
            group.label = f"{printable(name)} {words}".strip()
    for namesakes in gather(groups, lambda group: group.label):
        budgets = [_budget(group.trials) for group in namesakes]
        for number, (group, steps) in enumerate(zip(namesakes, budgets, strict=True), 1):
            if len(namesakes) > 1:
                group.label += f" steps={steps}" if budgets.count(steps) == 1 else f" #{number}"
