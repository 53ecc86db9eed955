"""The first episode of an explanation, played again from its actions to be drawn."""

import base64
import io
from collections.abc import Callable
from contextlib import closing
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from collectgame.batched import BatchedGame
from collectgame.collect.game import CollectGame
from collectgame.settings import UsageError
from collectgame.tracking.game import TrackingGame
from rllib_models.explain.analysis import Explanation
from rllib_models.explain.decisions import Decisions, each_array
from rllib_models.explain.interventions import view_corner

MOST_BYTES = 4_200_000
"""Of all the pictures together, which base64 then makes a third larger."""


def film(
    explanation: Explanation, story: Decisions, on_progress: Callable[[float], None]
) -> dict[str, Any]:
    """A picture for each of `story`'s decisions, and where things are in it, in pixels."""
    shots: list[dict[str, Any]] = []
    pictures: list[str] = []
    shown = {step: row for row, step in enumerate(story.episode_step.tolist())}
    with closing(explanation.team.make_games(1, render=True)) as game:
        game.reset(explanation.seed)
        for age, actions in enumerate(explanation.sample.actions[: max(shown) + 1]):
            if age in shown:
                if not np.array_equal(game.observe()[0], story.observations[shown[age]]):
                    raise UsageError(
                        "The same seed and actions gave another episode, so its pictures would "
                        "mislead. Make the game draw all its chance from reset(seed=...)."
                    )
                frame = game.frame()
                pictures.append(_within(Image.fromarray(frame), MOST_BYTES // len(shown)))
                shots.append(_places(game))
                on_progress(len(shots) / len(shown))
            game.advance(actions[None])
        cell = game.cell_pixels if isinstance(game, CollectGame) else None
    places = each_array(lambda *arrays: np.stack(arrays).round(1).tolist(), *shots)
    size = {"height": frame.shape[0], "width": frame.shape[1]}
    return {"pictures": pictures, "cell": cell, **size, **places}


def data_url(image: Image.Image, **options: Any) -> str:
    file = io.BytesIO()
    image.save(file, "WEBP", **options)
    return "data:image/webp;base64," + base64.b64encode(file.getvalue()).decode()


def _within(image: Image.Image, most_bytes: int) -> str:
    image.thumbnail((900, 900))
    while len(url := data_url(image, quality=76, method=1)) > most_bytes * 4 / 3:
        image.thumbnail((image.width * 0.8, image.height * 0.8))
    return url


def _places(game: BatchedGame) -> dict[str, Any]:
    """Each (x, y): the agents, and for each the corner of its view or all its entities."""
    if isinstance(game, CollectGame):
        cells: NDArray = game.positions()[0]
        corners = view_corner(game, cells)
        side = game.cell_pixels
        return {"agents": (cells[:, ::-1] + 0.5) * side, "corners": corners[:, ::-1] * side}
    if isinstance(game, TrackingGame):
        entities = [game.to_pixels(list(game.locate(agent).values())) for agent in game.agents]
        return {"agents": game.to_pixels(game.positions()[0]), "entities": entities}
    return {}
