"""The first episode of an explanation, played again from its actions to be drawn."""

import base64
import io
from collections.abc import Callable
from contextlib import closing
from typing import Any

import numpy as np
from PIL import Image

from collectgame.batched import BatchedGame
from collectgame.settings import UsageError
from rllib_models.explain.analysis import Explanation
from rllib_models.explain.decisions import Decisions, each_array
from rllib_models.play.team import Team

MOST_BYTES = 4_200_000
"""Of all the pictures together, which base64 then makes a third larger."""


def film(
    explanation: Explanation, story: Decisions, on_progress: Callable[[float], None]
) -> dict[str, Any]:
    """A picture for each of `story`'s decisions, and where things are in it, in pixels."""
    shots: list[dict[str, Any]] = []
    pictures: list[str] = []
    shown = {step: row for row, step in enumerate(story.episode_step.tolist())}
    played = explanation.sample
    everywhere = np.concatenate([played.actions[:, None], played.beside], 1)
    with closing(explanation.team.make_games(everywhere.shape[1], render=True)) as game:
        game.reset(explanation.seed)
        for age, actions in enumerate(everywhere[: max(shown) + 1]):
            if age in shown:
                if not np.array_equal(game.observe()[0], story.observations[shown[age]]):
                    raise UsageError(
                        "The same seed and actions gave another episode, so its pictures would "
                        "mislead. Make the game draw all its chance from reset(seed=...)."
                    )
                frame = game.frame()
                pictures.append(_within(Image.fromarray(frame), MOST_BYTES // len(shown)))
                shots.append(_places(game, explanation.team))
                on_progress(len(shots) / len(shown))
            if (finished := game.advance(actions).finished).any():
                game.restart(finished)
        cell = game.grid and game.grid.cell_pixels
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


def _places(game: BatchedGame, team: Team) -> dict[str, Any]:
    """Each (x, y): the agents, and for each the corner of its view or all its entities."""
    positions = game.positions()
    if positions is None or (agents := game.to_pixels(positions[0])) is None:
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
            corners = (positions[0] - sides // 2) * follows
            places["corners"] = corners[:, ::-1] * game.grid.cell_pixels
    located = [game.locate(agent) or {} for agent in game.agents]
    if all(located):
        places["entities"] = [game.to_pixels(list(own.values())) for own in located]
    return places
