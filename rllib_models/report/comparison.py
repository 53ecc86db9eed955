"""The comparison of some folders, as `rllib compare` makes it."""

from collections.abc import Iterable

from rllib_models.compare.fresh import scored_alike
from rllib_models.compare.rows import Comparison, compare_trials
from rllib_models.runs.locate import find_trials
from rllib_models.storage import Where


def compare(places: Iterable[Where], baseline: str | None = None) -> Comparison:
    """Compare all trials in some run folders, or in files from `rllib evaluate --out`."""
    trials, remarks = scored_alike(find_trials(places))
    return compare_trials(trials, baseline, remarks)
