"""Cross-play matrices as heatmaps. Those of one game share a scale."""

import math
import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from matplotlib.patches import Rectangle

from rllib_models.compare import tables
from rllib_models.compare.groups import gather, printable
from rllib_models.compare.matrices import Matrix
from rllib_models.report.plates import INK, Plate, styled

ACROSS = 3
MOST_WITH_VALUES = 10
"""The cells of more teams are too small to hold a number."""
LONGEST_NAME = 44


@styled()
def cross_play_figure(matrices: Sequence[Matrix]) -> Plate:
    """A panel for each matrix. Its diagonal, where a team has its own partners, is outlined."""
    down = math.ceil(len(matrices) / ACROSS)
    across = math.ceil(len(matrices) / down)
    side = min(9.0, max(2.2, 0.5 * max(len(matrix.names) for matrix in matrices)))
    labels = 0.06 * min(LONGEST_NAME, max(len(name) for m in matrices for name in m.names))
    figure = Figure(figsize=(across * (side + labels + 0.9) + 0.7, down * (side + 1.5)))
    figure.set_layout_engine("constrained", h_pad=0.1)
    panels = figure.subplots(down, across, squeeze=False).ravel()
    for axes in panels[len(matrices) :]:
        axes.remove()
    for own in gather(zip(panels, matrices, strict=False), lambda pair: pair[1].trials[0].game):
        returns = np.concatenate([matrix.returns.ravel() for _, matrix in own])
        scale = Normalize(returns.min(), returns.max())
        images = [_draw(axes, matrix, scale) for axes, matrix in own]
        bar = {"shrink": 0.8 / down, "aspect": 25, "label": "Mean return"}
        figure.colorbar(images[0], ax=[axes for axes, _ in own], **bar)  # type: ignore[arg-type]
    arrays = {f"matrix_{index}": matrix.returns for index, matrix in enumerate(matrices)}
    return Plate(figure, {"labels": [matrix.label for matrix in matrices], **arrays})


def _draw(axes: Axes, matrix: Matrix, scale: Normalize) -> AxesImage:
    image, count = axes.imshow(matrix.returns, "viridis", scale), len(matrix.names)
    rows, columns = matrix.headings
    axes.set_yticks(range(count), [textwrap.fill(row, LONGEST_NAME) for row in rows])
    axes.set_xticks(range(count), columns, rotation=90 * (count > MOST_WITH_VALUES))
    axes.tick_params(length=0, labelsize=min(7, 400 / count))
    swapped = textwrap.shorten(printable(", ".join(matrix.swapped)), 60, placeholder=" …")
    axes.set(xlabel=textwrap.fill(f"Team that gives {swapped}", 44), ylabel="Team")
    for index in range(count):
        axes.add_patch(Rectangle((index - 0.5, index - 0.5), 1, 1, fill=False, ec="white", lw=1.2))
    for column, own in enumerate(tables.matrix_columns(matrix)[1:]):
        for row, text in enumerate(own.cells if count <= MOST_WITH_VALUES else ()):
            ink = "white" if scale(matrix.returns[row, column]) < 0.6 else INK
            axes.text(column, row, text, color=ink, size=7, ha="center", va="center")
    *_, own, strangers, difference = tables.cross_play_columns([matrix])
    lines = [f"{column.heading}: {column.cells[0]}" for column in (own, strangers, difference)]
    axes.set_title("\n".join(lines), loc="left", size=7.5)
    title = textwrap.fill(matrix.label, 40)
    axes.annotate(title, (0, 1), (0, 38), "axes fraction", "offset points", weight="bold")
    return image
