"""The arena as a picture, and as text."""

import functools

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image, ImageDraw, ImageFont

from collectgame.tracking.geometry import sight_range
from collectgame.tracking.world import (
    NOWHERE,
    TERRAIN,
    WAREHOUSE_HALF_WIDTH,
    WAREHOUSES,
    Record,
    Rules,
    World,
)

ARENA, MARGIN, FOOTER = 616, 12, 32
"""In pixels. A frame is 640 wide and 672 high, multiples of 16 as video codecs like."""
ZOOM = 2
"""Pillow does not smooth edges, so frames are drawn this much larger and then shrunk."""

Colour = tuple[int, ...]
PAGE, GROUND, GRID = (13, 17, 28), (22, 29, 45), (31, 40, 60)
INK, FAINT_INK = (232, 237, 247), (140, 153, 180)
STONE, STONE_EDGE = (58, 68, 92), (92, 105, 135)
SEARCHING, TRACKING = (84, 140, 255), (255, 184, 64)
CARGO = ((255, 122, 122), (84, 220, 160), (196, 150, 255), (86, 208, 240))
"""The colour of each warehouse, and of the cargo bound for it."""
LABEL_DISTANCE, LABEL_ROOM = 92, 70
"""In world units: from a target to its label, and from the label to anything else."""


def to_pixels(points: ArrayLike) -> NDArray[np.float64]:
    """World `[..., (x, y)]` as `[..., (column, row)]`, measured from the frame's top left."""
    return MARGIN + (np.asarray(points) * (1, -1) + TERRAIN) * (ARENA / (2 * TERRAIN))


def draw(world: World, rules: Rules, env: int) -> NDArray[np.uint8]:
    """`[height, width, 3]`"""
    cameras, targets, obstacles = world.cameras[env], world.targets[env], world.obstacles[env]
    sees = world.sees[env]
    colours = [TRACKING if row.any() else SEARCHING for row in sees]
    pen = _Pen(_ground().copy())
    for camera, colour in zip(cameras, colours, strict=True):
        _draw_view(pen, rules, camera, obstacles, colour)
    for index in range(4):
        _draw_warehouse(pen, index, world.stock[env, index])
    for index, obstacle in enumerate(obstacles):
        pen.disc(_place(obstacle), obstacle["radius"], STONE, STONE_EDGE)
        pen.text(_place(obstacle), str(index), 10, FAINT_INK)
    for i, j in np.argwhere(sees):
        pen.line([_place(cameras[i]), _place(targets[j])], (*INK, 190), 1)
    for index, camera in enumerate(cameras):
        _draw_camera(pen, index, camera, colours[index])
    for index, target in enumerate(targets):
        _draw_target(pen, target, sees[:, index].any())
    bodies = np.hstack([_place(cameras), _place(targets), _place(obstacles)]).T
    for index, place in enumerate(label_places(_place(targets).T, bodies)):
        pen.text(place, f"T{index}", 11, INK)

    page = Image.new("RGB", (ARENA + 2 * MARGIN, ARENA + 2 * MARGIN + FOOTER), PAGE)
    page.paste(pen.image.reduce(ZOOM), (MARGIN, MARGIN))
    _write_footer(page, world, env)
    return np.array(page)


def describe(world: World, env: int) -> str:
    """A line for the score, and one for each camera and target."""
    lines = [f"frame {world.progress[env]['frames']}, {_score(world, env)}"]
    for index, camera in enumerate(world.cameras[env]):
        seen = ", ".join(f"target_{j}" for j in np.flatnonzero(world.sees[env, index])) or "nobody"
        lines.append(
            f"camera_{index} at ({camera['x']:.0f}, {camera['y']:.0f}) faces "
            f"{camera['heading']:.0f}°, is {camera['viewing_angle']:.0f}° wide and sees {seen}"
        )
    for index, target in enumerate(world.targets[env]):
        cargo = f"{target['load']} to warehouse {target['goal']}" if target["load"] else "nothing"
        lines.append(f"target_{index} at ({target['x']:.0f}, {target['y']:.0f}) carries {cargo}")
    return "\n".join(lines)


def label_places(targets: NDArray, bodies: NDArray) -> NDArray:
    """`[target, 2]`: above each target, or else where `bodies` and other labels leave room."""
    around = LABEL_DISTANCE * _directions(90 + np.array([0, 45, -45, 90, -90, 135, -135, 180]))
    taken = bodies
    for target in targets:
        options = np.vstack([target + around, target + 1.7 * around])
        options = options[(np.abs(options) < TERRAIN - LABEL_ROOM / 2).all(axis=1)]
        room = np.linalg.norm(options[:, None] - taken, axis=-1).min(axis=1)
        taken = np.vstack([taken, options[np.minimum(room, LABEL_ROOM).argmax()]])
    return taken[len(bodies) :]


class _Pen:
    """Draws on the enlarged arena. Places and radii are in world units; widths in pixels."""

    UNIT = ZOOM * ARENA / (2 * TERRAIN)

    def __init__(self, image: Image.Image) -> None:
        self.image, self._draw = image, ImageDraw.Draw(image, "RGBA")

    def polygon(self, points: ArrayLike, fill: Colour) -> None:
        self._draw.polygon(self._flat(points), fill)

    def line(self, points: ArrayLike, colour: Colour, width: float) -> None:
        self._draw.line(self._flat(points), colour, round(width * ZOOM))

    def disc(self, at: NDArray, radius: float, fill: Colour | None, edge: Colour | None) -> None:
        self._draw.circle(self._flat(at), radius * self.UNIT, fill, edge, round(1.5 * ZOOM))

    def square(self, at: NDArray, half: float, fill: Colour, edge: Colour | None = None) -> None:
        corners = self._flat(at + np.array([(-half, half), (half, -half)]))
        self._draw.rounded_rectangle(corners, half * self.UNIT / 5, fill, edge, round(1.5 * ZOOM))

    def text(self, at: NDArray, words: str, size: int, colour: Colour) -> None:
        x, y = self._flat(at)
        self._draw.text((x, y), words, colour, _font(size * ZOOM), anchor="mm")

    def _flat(self, points: ArrayLike) -> list[float]:
        return ((to_pixels(points) - MARGIN) * ZOOM).ravel().tolist()


@functools.cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    return ImageFont.load_default(size)


@functools.cache
def _ground() -> Image.Image:
    pen = _Pen(Image.new("RGB", (ZOOM * ARENA, ZOOM * ARENA), GROUND))
    for offset in np.linspace(-TERRAIN, TERRAIN, 9)[1:-1]:
        pen.line([(offset, -TERRAIN), (offset, TERRAIN)], GRID, 1)
        pen.line([(-TERRAIN, offset), (TERRAIN, offset)], GRID, 1)
    return pen.image


def _place(body: Record) -> NDArray:
    return np.array([body["x"], body["y"]])


def _directions(degrees: ArrayLike) -> NDArray:
    return np.stack([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))], axis=-1)


def _draw_view(pen: _Pen, rules: Rules, camera: Record, obstacles: NDArray, colour: Colour) -> None:
    """The whole sector in outline, and filled as far as each ray gets."""
    eye, angle = _place(camera), camera["viewing_angle"]
    rays = _directions(camera["heading"] + np.linspace(-angle / 2, angle / 2, 500))
    reach = min(sight_range(rules, angle), 3 * TERRAIN)
    centres = _place(obstacles).T - eye
    along = rays @ centres.T
    squared_half_chords = obstacles["radius"] ** 2 - (centres**2).sum(axis=1) + along**2
    blocked = (along > 0) & (squared_half_chords > 0) & (rules.transmittance < 1)
    hits = np.where(blocked, along - np.sqrt(np.abs(squared_half_chords)), reach)
    free = hits.min(axis=1, initial=reach)[:, None]
    # A few flat bands make the light fade with distance, and still fit a GIF's palette.
    for depth, opacity in ((1.0, 34), (0.8, 16), (0.6, 20), (0.4, 24), (0.2, 30)):
        lengths = np.minimum(free, depth * reach)
        # Filling takes time for every corner, and a plain arc needs few.
        corners = np.diff(lengths[:, 0], 2, prepend=0, append=0) != 0
        corners[::10] = True
        lit = (eye + rays * lengths)[corners]
        pen.polygon(np.vstack([eye, lit]), (*colour, opacity))
    pen.line(np.vstack([eye, eye + rays[np.r_[:500:10, -1]] * reach, eye]), (*colour, 130), 1)


def _draw_warehouse(pen: _Pen, index: int, stock: NDArray) -> None:
    """A square holding a crate for each waiting unit, or their number when they do not fit."""
    centre, colour = WAREHOUSES[index], CARGO[index]
    pen.square(centre, WAREHOUSE_HALF_WIDTH - 2, GROUND)
    pen.square(centre, WAREHOUSE_HALF_WIDTH - 2, (*colour, 46), colour)
    if stock.sum() > 25:
        pen.text(centre, str(stock.sum()), 16, colour)
        return
    for slot, destination in enumerate(np.repeat(range(4), stock)):
        row, column = divmod(slot, 5)
        pen.square(centre + 25 * np.array([column - 2, row - 2]), 8.5, CARGO[destination])


def _draw_camera(pen: _Pen, index: int, camera: Record, colour: Colour) -> None:
    centre, radius = _place(camera), max(camera["radius"], 32)
    lens = centre + 1.55 * radius * _directions(camera["heading"] + np.array([-22, 22]))
    pen.polygon(np.vstack([centre, lens]), colour)
    pen.disc(centre, radius, PAGE, colour)
    pen.text(centre, f"C{index}", 11, INK)


def _draw_target(pen: _Pen, target: Record, tracked: bool) -> None:
    centre, radius = _place(target), 14 + 4 * target["capacity"]
    loaded = target["goal"] != NOWHERE
    colour = CARGO[target["goal"]] if loaded else INK
    if tracked:
        pen.disc(centre, radius + 15, (*TRACKING, 60), TRACKING)
    pen.disc(centre, radius, colour if loaded else GROUND, colour)


def _score(world: World, env: int) -> str:
    progress, tracked = world.progress[env], world.sees[env].any(axis=0)
    cargo = progress["delivered"] + world.awaiting[env].sum()
    return (
        f"tracked {tracked.sum()} of {len(tracked)}, delivered {progress['delivered']} of {cargo}"
    )


def _write_footer(page: Image.Image, world: World, env: int) -> None:
    """A key and the score. There is no count of frames, since a player counts decisions."""
    pen, row = ImageDraw.Draw(page), page.height - FOOTER
    page.paste(_key(), (MARGIN, row - 8))
    pen.text((page.width - MARGIN, row), _score(world, env), TRACKING, _font(14), anchor="rm")


@functools.cache
def _key() -> Image.Image:
    image = Image.new("RGB", (ARENA, FOOTER + 4), PAGE)
    lines = (
        "C: camera.  T: target.  Grey disc: obstacle.  Square: warehouse.",
        "A camera's view is amber while it sees a target. Cargo has the colour of its destination.",
    )
    for number, line in enumerate(lines):
        ImageDraw.Draw(image).text((0, 8 + 18 * number), line, FAINT_INK, _font(14), anchor="lm")
    return image
