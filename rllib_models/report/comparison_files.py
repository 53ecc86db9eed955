"""Writing a comparison's tables and figures into a folder."""

import re
from collections.abc import Iterable
from pathlib import Path

from rllib_models.compare import tables
from rllib_models.compare.rows import Comparison
from rllib_models.report import comparison_figures as figures
from rllib_models.report.comparison_matrices import cross_play_figure
from rllib_models.runs.results import RETURN
from rllib_models.storage import Where, prepare_folder


def write_comparison(
    comparison: Comparison, folder: Where, curves: Iterable[str] = ()
) -> list[Path]:
    """`curves` are result keys to draw beside the return. Gives the files written."""
    keys = [figures.curve_key(comparison, name) for name in curves]
    if any(RETURN in trial.curves for group in comparison.groups for trial in group.trials):
        keys.insert(0, RETURN)
    plates = {}
    for key in dict.fromkeys(keys):
        name = re.sub(r"\W+", "_", tables.heading(key).lower())
        name = re.sub(r"\W+", "_", key) if f"curve_{name}" in plates else name
        plates[f"curve_{name}"] = figures.learning_curves(comparison, key)
    for setting in figures.channel_settings(comparison):
        plates[setting.replace(".", "_")] = figures.channel_curves(comparison, setting)
    texts = {
        "table.md": tables.markdown(comparison),
        "table.tex": tables.latex(comparison),
        "table.csv": tables.table_csv(comparison),
        "seeds.csv": tables.seeds_csv(comparison),
    }

    if comparison.matrices:
        plates["cross_play"] = cross_play_figure(comparison.matrices)
        texts["cross_play.csv"] = tables.cross_play_csv(comparison)

    path = prepare_folder(Path(folder))
    for name, text in texts.items():
        (path / name).write_text(text, encoding="utf-8", newline="")
    drawn = [file for name, plate in plates.items() for file in plate.save(path / name)]
    return [*(path / name for name in texts), *drawn]
