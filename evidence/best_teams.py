"""The tables of the centred model, of memory, and of the teams that meet a game's script."""

import statistics

from evidence.record import PAIRED
from evidence.tables import (
    MODELS,
    Records,
    cells,
    explained,
    final,
    returns,
    rows,
    seconds,
    settings,
)
from rllib_models.compare.rows import Row
from rllib_models.explain.intervals import Interval


def quickstart() -> Records:
    for row in rows("quickstart", epsilon=0.05):
        median = {"Median": f"{statistics.median(row.values()):.1f}"}
        yield cells(row, "Steps") | returns(row) | median | {"Seconds of training": seconds(row)}


def collectors() -> Records:
    for row in rows("collect-centred", epsilon=0.05):
        yield from _against_the_script(row, {"episode_return": ("Return", ".1f")})


def cameras() -> Records:
    figures = {"episode_return": ("Return", ".0f"), "coverage_rate": ("Coverage", ".3f")}
    for row in (*rows("tracking-4v8"), *rows("tracking-4v2-quick")):
        for record in _against_the_script(row, figures):
            yield {"Scenario": settings(row)["scenario"]} | record


def _against_the_script(row: Row, figures: dict[str, tuple[str, str]]) -> Records:
    """A record for each seed. `figures` gives each one's heading and format."""
    for index, trial in enumerate(row.trials):
        record = {"Seed": str(trial.seed), "Minutes": f"{(trial.seconds or 0) / 60:.1f}"}
        for name, (heading, spec) in figures.items():
            paired = explained(row, name, PAIRED)[index]
            record[heading] = format(row.values(name)[index], spec)
            record[f"Script's {heading.lower()}"] = format(paired["script"], spec)
            record[f"Lead in {heading.lower()}"] = format(Interval(*paired["lead"]), f"+{spec}")
        yield record


def memory() -> Records:
    for name in ("collect-memory", "collect-memory-talking"):
        for row in rows(name, epsilon=0.05):
            yield {"Message": f"`{settings(row)['message']}`"} | returns(row)


def centred(experiment: str) -> list[Row]:
    return rows(f"collect-centred-{experiment}", epsilon=0.05)


def baselines() -> Records:
    for row in (*centred("eda3-steps"), *centred("others-steps"), *centred("mlp-time")):
        model = {"Model": MODELS[settings(row)["custom_model"]]}
        yield model | cells(row, "Parameters", "Steps") | returns(row) | {"Seconds": seconds(row)}


def tuning() -> Records:
    for model, name in MODELS.items():
        tried = rows("collect-centred-tuning", custom_model=model, epsilon=0.05)
        for size in sorted({row.trials[0].parameters or 0 for row in tried}):
            alike = (row for row in tried if row.trials[0].parameters == size)
            peaks = {settings(row)["lr"][0][1]: row for row in alike}
            yield {"Model": name, "Parameters": f"{size:,}"} | {
                f"Learning rate {peak}": f"{final(row, 'env_runners/episode_return_mean')[0]:.1f}"
                for peak, row in sorted(peaks.items())
            }
