"""What the figures of an explanation share: their look, their heatmaps and their files."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import Normalize, PowerNorm
from matplotlib.figure import Figure
from matplotlib.image import AxesImage
from numpy.typing import NDArray

INK, MUTED, RULE = "#1c2333", "#5d677c", "#d5dae4"
# From Okabe and Ito's palette. It and the scales survive colour blindness.
BLUE, ORANGE, GREEN, PINK, GOLD = "#0072b2", "#d55e00", "#009e73", "#cc79a7", "#f0b400"
SKY = "#56b4e9"
ATTENTION, COUNTS, CONTRAST = "viridis", "magma", "RdBu"
ATTENTION_LABEL = "attention, mean over heads"
STYLE: Any = {
    "font.size": 8,
    "axes.titlesize": 8.5,
    "axes.edgecolor": RULE,
    "axes.labelcolor": INK,
    "text.color": INK,
    "xtick.color": MUTED,
    "ytick.color": MUTED,
    "legend.frameon": False,
    "figure.constrained_layout.use": True,
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
    "text.parse_math": False,  # a dollar sign in a user's name stays one
}


def styled() -> Any:
    """Our look, as a decorator or in a `with`. It leaves matplotlib's own settings alone."""
    return mpl.rc_context(STYLE)


@dataclass(frozen=True)
class Plate:
    """A figure and the numbers in it."""

    figure: Figure
    numbers: dict[str, Any]

    @styled()
    def save(self, path: str | os.PathLike[str]) -> list[Path]:
        """Write `path` as .png, .pdf and .npz."""
        path = Path(path).expanduser()
        path.parent.mkdir(parents=True, exist_ok=True)
        stem = path.stem if path.suffix.lower() in (".png", ".pdf", ".npz") else path.name
        png, pdf, npz = (path.with_name(f"{stem}.{kind}") for kind in ("png", "pdf", "npz"))
        self.figure.savefig(png, dpi=200)
        self.figure.set_layout_engine("none")  # laying it out is half the work, and is done
        self.figure.savefig(pdf, dpi=300)
        np.savez_compressed(npz, **self.numbers)
        return [png, pdf, npz]


def root_scale(largest: float) -> Normalize:
    """A square-root scale from 0: a few cells take most of the weight, and the rest must show."""
    return PowerNorm(0.5, 0, largest or 1)


def value_font(grid: NDArray) -> float:
    """The size at which values fit the cells of a two-inch panel, or 0 if none is readable."""
    side = max(grid.shape)
    return min(7.5, 42 / side) if side <= 11 else 0


def draw_heatmap(
    axes: Axes, grid: NDArray, scale: Normalize, colours: Any = ATTENTION, font: float = 0
) -> AxesImage:
    """`grid` is `[row, column]`, row 0 on top. With a `font` size, each cell shows its value."""
    image = axes.imshow(grid, colours, scale, interpolation="nearest")
    axes.set(xticks=[], yticks=[])
    for (row, column), value in np.ndenumerate(grid if font else []):
        ink = "white" if scale(value) < 0.6 else INK
        text = f"{value:.3f}".removeprefix("0")
        axes.text(
            column, row, text, color=ink, size=font, ha="center", va="center", in_layout=False
        )
    return image
