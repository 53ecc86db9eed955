"""The game as a picture and as text."""

from functools import cache, lru_cache
from itertools import cycle

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from collectgame.batched import Mask
from collectgame.collect.map import FLOOR, ROAMER, SHARED, WALL, Map
from collectgame.collect.rules import ABSENT, Ints

CELL_PIXELS = 24
"""The side of a cell in a frame. There is no margin: cell (0, 0) starts at pixel (0, 0)."""
OVERSAMPLING = 4
"""Shapes are drawn this much larger and then reduced, which smooths their edges."""
SIDE = CELL_PIXELS * OVERSAMPLING

Colour = tuple[int, ...]
WHITE, INK, SLATE, GOLD = (255, 255, 255), (38, 45, 61), (104, 114, 134), (255, 196, 36)
# The green leans to blue and the red to orange, so that colour-blind readers can tell them apart.
HUES: dict[str, Colour] = {
    "g": (13, 148, 122),
    "r": (224, 82, 62),
    SHARED: (196, 150, 68),
    FLOOR: (160, 168, 184),
}
OTHER_HUES = ((52, 116, 224), (146, 88, 208), (214, 76, 156), (120, 156, 28), (16, 156, 200))


def draw_frame(board: Map, agents: Ints, objects: Mask, seen: Mask) -> NDArray[np.uint8]:
    """`[height, width, 3]`. The cells marked in `seen`, `[row, column]`, are lit."""
    dim, lit = _backdrops(board)
    frame = Image.composite(lit, dim, Image.fromarray(seen).resize(dim.size))
    hues = _hues(board)
    sprites = [_collector(index, hues[home]) for index, home in enumerate(board.homes)]
    sprites += [_roamer()] * (len(agents) - len(sprites))
    pieces = [(_star(), cell) for cell in np.argwhere(objects).tolist()]
    for sprite, (row, column) in [*pieces, *zip(sprites, agents.tolist(), strict=True)]:
        if row != ABSENT:
            frame.paste(sprite, (column * CELL_PIXELS, row * CELL_PIXELS), sprite)
    return np.array(frame)


def draw_text(board: Map, agents: Ints, objects: Mask) -> str:
    """Two characters to a cell, so that it looks square, on the regions' colours."""
    hues = _hues(board)
    floors = {mark: _mix(hue, WHITE, 0.65) for mark, hue in hues.items()}
    cells = np.full(board.ground.shape, _styled(WALL * 2, SLATE, INK), object)
    for mark, paper in floors.items():
        here = board.ground == mark
        cells[here] = _styled(FLOOR, _mix(paper, INK, 0.25), paper)
        cells[here & objects] = _styled("*", INK, paper)
    for index, (row, column) in enumerate(agents.tolist()):
        if row != ABSENT and index < len(board.homes):
            cells[row, column] = _styled(str(index), WHITE, hues[board.homes[index]])
        elif row != ABSENT:
            cells[row, column] = _styled(ROAMER, WHITE, SLATE)
    return "\n".join("".join(row) + "\x1b[0m" for row in cells)


def _styled(text: str, ink: Colour, paper: Colour) -> str:
    return "\x1b[1;38;2;{};{};{};48;2;{};{};{}m{:<2}".format(*ink, *paper, text)


def _mix(colour: Colour, other: Colour, share: float) -> Colour:
    return tuple(round(a + (b - a) * share) for a, b in zip(colour, other, strict=True))


@lru_cache(maxsize=16)
def _hues(board: Map) -> dict[str, Colour]:
    others = sorted({*board.ground.ravel().tolist(), *board.homes} - {WALL, *HUES})
    return HUES | dict(zip(others, cycle(OTHER_HUES)))


@lru_cache(maxsize=4)
def _backdrops(board: Map) -> tuple[Image.Image, ...]:
    """The empty map, dim and lit."""
    marks, kinds = np.unique(board.ground, return_inverse=True)
    height, width = (side * CELL_PIXELS for side in board.ground.shape)
    backdrops = []
    for light in (0.58, 0.86):
        tiles = np.stack([_tile(_hues(board).get(mark), light) for mark in marks.tolist()])
        backdrops.append(Image.fromarray(tiles[kinds].swapaxes(1, 2).reshape(height, width, 3)))
    return tuple(backdrops)


def _tile(hue: Colour | None, light: float) -> NDArray[np.uint8]:
    """A floor tile, or a wall if it has no hue."""
    if hue is None:
        return np.full((CELL_PIXELS, CELL_PIXELS, 3), INK, np.uint8)
    image, pen = _canvas(_mix(hue, WHITE, light - 0.07))
    pen.rounded_rectangle(_box(0.04, 0.04, 0.96, 0.96), 0.14 * SIDE, _mix(hue, WHITE, light))
    return np.array(image.reduce(OVERSAMPLING).convert("RGB"))


@cache
def _star() -> Image.Image:
    image, pen = _canvas()
    angles = np.arange(12) * np.pi / 5  # Two points more than a turn, to round every joint.
    radii = np.tile([0.37, 0.18], 6)
    outline = np.stack([0.5 + radii * np.sin(angles), 0.53 - radii * np.cos(angles)], axis=1)
    points = (outline * SIDE).ravel().tolist()
    pen.line(points, _mix(GOLD, (110, 56, 0), 0.7), round(0.1 * SIDE), joint="curve")
    pen.polygon(points, GOLD)
    return image.reduce(OVERSAMPLING)


@cache
def _collector(index: int, hue: Colour) -> Image.Image:
    image, pen = _canvas()
    pen.ellipse(_box(0, 0, 1, 1), hue, _mix(hue, INK, 0.6), round(0.07 * SIDE))
    font = ImageFont.load_default(SIDE * (0.64 if index < 10 else 0.46))
    pen.text((SIDE / 2, SIDE / 2), str(index), WHITE, font, "mm", stroke_width=2)
    return image.reduce(OVERSAMPLING)


@cache
def _roamer() -> Image.Image:
    image, pen = _canvas()
    pen.rounded_rectangle(_box(0.06, 0.06, 0.94, 0.94), 0.26 * SIDE, SLATE, INK, round(0.06 * SIDE))
    for left in (0.22, 0.54):
        pen.ellipse(_box(left, 0.28, left + 0.24, 0.6), WHITE)
        pen.ellipse(_box(left + 0.08, 0.38, left + 0.22, 0.56), INK)
    return image.reduce(OVERSAMPLING)


def _canvas(colour: Colour = (0, 0, 0, 0)) -> tuple[Image.Image, ImageDraw.ImageDraw]:
    image = Image.new("RGBA", (SIDE, SIDE), colour)
    return image, ImageDraw.Draw(image)


def _box(*edges: float) -> list[float]:
    """Left, top, right and bottom, from fractions of a cell to pixels."""
    return [edge * (SIDE - 1) for edge in edges]
