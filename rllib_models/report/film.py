"""An episode of an explanation, played again from its actions to be drawn."""

import base64
import io
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from PIL import Image

from collectgame.batched import BatchedGame
from collectgame.layout import Grid
from collectgame.settings import UsageError
from rllib_models.explain.analysis import Explanation
from rllib_models.explain.decisions import Decisions
from rllib_models.play.team import Team
from rllib_models.report.agent_replay import rounded

MOST_CELLS, MOST_TILES = 2500, 1000
"""A larger map, or one whose cells take more looks, is kept as whole pictures."""
LONGEST_SIDE = 900
"""Of a whole picture, in pixels."""
FIRST_QUALITY, QUALITIES = 76, (45, 95)
OVERDRAFT = 1.6
"""A picture may take this many times its share of the bytes left. Beyond that it is shrunk."""


def film(
    explanation: Explanation,
    story: Decisions,
    most_bytes: float,
    on_progress: Callable[[float], None],
) -> dict[str, Any]:
    """A picture for each of `story`'s decisions, and where things are in it, in pixels.

    The pictures are either "pictures", or "tiles" and the "cells" that number them. What
    the game gives no place at a step has None, for itself or for its coordinates.
    """
    team, actions, count = explanation.team, explanation.sample.actions, len(story.episode)
    env = int(story.episode[0])
    shots: list[dict[str, Any]] = []
    size: dict[str, int] = {}

    def frames(game: BatchedGame) -> Iterator[NDArray]:
        shots.clear()
        for _ in _play_again(game, explanation.seed, actions, story):
            shots.append(_places(game, team, env))
            on_progress(len(shots) / count)
            frame = game.frame(env)
            size.update(height=frame.shape[0], width=frame.shape[1])
            yield frame

    with closing(team.make_games(actions.shape[1], render=True)) as game:
        grid = game.grid
        pictures = _as_tiles(frames(game), grid) if grid else None
        pictures = pictures or {"pictures": _as_pictures(frames(game), count, most_bytes)}
    names = dict.fromkeys(name for shot in shots for name in shot)
    places = {name: [shot.get(name) for shot in shots] for name in names}
    return {"cell": grid and grid.cell_pixels, **pictures, **size, **places}


def data_url(content: bytes, kind: str) -> str:
    return f"data:image/{kind};base64,{base64.b64encode(content).decode()}"


def _play_again(game: BatchedGame, seed: int, actions: NDArray, story: Decisions) -> Iterator[None]:
    """Pauses whenever `game` stands as it did in one of `story`'s decisions."""
    shown = {step: row for row, step in enumerate(story.episode_step.tolist())}
    game.reset(seed)
    for step, done in enumerate(actions[: max(shown) + 1]):
        if step in shown:
            seen = game.observe()[story.episode[0]]
            if not np.array_equal(seen, story.observations[shown[step]], equal_nan=True):
                raise UsageError(
                    "The same seed and actions gave another episode, so its pictures would "
                    "mislead. Make the game draw all its chance from reset(seed=...)."
                )
            yield
        if (finished := game.advance(done).finished).any():
            game.restart(finished)


def _as_tiles(frames: Iterable[NDArray], grid: Grid) -> dict[str, Any] | None:
    """Each look of a cell is kept once. That loses nothing, and takes a small part of the room."""
    (rows, columns), side = grid.walls.shape, grid.cell_pixels
    if rows * columns > MOST_CELLS:
        return None
    numbers: dict[bytes, int] = {}
    cells = []
    for frame in frames:
        if frame.shape != (rows * side, columns * side, 3) or len(numbers) > MOST_TILES:
            return None
        tiles = frame.reshape(rows, side, columns, -1).swapaxes(1, 2).reshape(rows * columns, -1)
        cells.append([numbers.setdefault(tile.tobytes(), len(numbers)) for tile in tiles])
    images = (Image.frombytes("RGB", (side, side), tile) for tile in numbers)
    urls = [data_url(_webp(image, lossless=True), "webp") for image in images]
    return {"tiles": urls, "cells": cells, "regions": _region_tiles(grid, np.array(cells))}


def _region_tiles(grid: Grid, cells: NDArray) -> list[list[int]] | None:
    """For the key: the usual tiles of the floor on which each agent may collect."""
    if grid.regions is None:
        return None
    shared_by, region = np.unique(
        grid.regions.reshape(len(grid.regions), -1), return_inverse=True, axis=1
    )
    usual = np.array(
        [np.bincount(cells[:, region == n].ravel()).argmax() for n in range(shared_by.shape[1])]
    )
    return [np.unique(usual[own]).tolist() for own in shared_by]


def _as_pictures(frames: Iterable[NDArray], count: int, most_bytes: float) -> list[str]:
    """Encoding is slow, so each picture's size sets the quality of the next, and not its own."""
    urls: list[str] = []
    quality = FIRST_QUALITY
    for frame in frames:
        image, share = Image.fromarray(frame), most_bytes / (count - len(urls))
        image.thumbnail((LONGEST_SIDE, LONGEST_SIDE))
        content = _webp(image, quality=quality)
        quality = int(np.clip(quality + (3 if len(content) < share else -3), *QUALITIES))
        while len(content) > OVERDRAFT * share and min(image.size) > 8:
            image.thumbnail((image.width * 0.8, image.height * 0.8))
            content = _webp(image, quality=quality)
        most_bytes -= len(content)
        urls.append(data_url(content, "webp"))
    return urls


def _webp(image: Image.Image, **options: Any) -> bytes:
    file = io.BytesIO()
    image.save(file, "WEBP", method=2, **options)
    return file.getvalue()


def _places(game: BatchedGame, team: Team, env: int) -> dict[str, Any]:
    """Each (x, y): the agents, and for each the corner of its view or all its entities."""
    positions = game.positions()
    if positions is None or (agents := _in_pixels(game, positions[env])) is None:
        return {}
    places: dict[str, Any] = {"agents": agents}
    windows = [policy.encoder.centring for policy in team.network.policies]
    shapes = [
        (cut or agent).shape for cut, agent in zip(windows, team.blueprint.agents, strict=True)
    ]
    if game.grid and all(len(shape) == 3 for shape in shapes):
        follows = np.array([[game.layout(agent).follows_agent] for agent in game.agents])
        follows |= np.array([[cut is not None] for cut in windows])
        sides = np.array(shapes)[:, :2]
        if (follows | (sides == game.grid.walls.shape)).all():
            corners = np.nan_to_num(positions[env] - sides // 2) * follows
            places["corners"] = rounded(corners[:, ::-1] * game.grid.cell_pixels, 1)
    located = [game.locate(agent, env) or {} for agent in game.agents]
    if any(located):
        places["entities"] = [_in_pixels(game, list(x.values())) if x else None for x in located]
    return places


def _in_pixels(game: BatchedGame, points: ArrayLike) -> list | None:
    """A point at NaN has no place, and is kept from the game's own arithmetic."""
    placed = np.isfinite(points).all(-1, keepdims=True)
    pixels = game.to_pixels(np.where(placed, points, 0))
    return None if pixels is None else rounded(np.where(placed, pixels, np.nan), 1)
