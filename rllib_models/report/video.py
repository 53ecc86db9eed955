"""An episode as an animated picture."""

import os
from collections.abc import Mapping
from contextlib import closing
from itertools import islice
from pathlib import Path
from typing import Any

from PIL import Image

from collectgame.settings import UsageError
from rllib_models.play.loop import Episodes
from rllib_models.play.team import Team

MOST_FRAMES = 500


def record(
    team: Team,
    path: str | os.PathLike[str],
    seed: int = 0,
    epsilon: float = 0.0,
    explore: bool = False,
    overrides: Mapping[str, Any] | None = None,
) -> None:
    """Write a GIF or WebP of one episode, up to its first `MOST_FRAMES` decisions."""
    path, team = Path(path).expanduser(), team.under(overrides)
    if path.suffix.lower() not in (".gif", ".webp"):
        raise UsageError(f"Cannot write a video to {path}. End its name in .gif or .webp.")
    with closing(team.make_games(1, render=True)) as game:
        game.reset(seed)
        turns = Episodes(game, team.make_actor(1, seed), epsilon, explore)
        first, *rest = (Image.fromarray(game.frame()) for _ in islice(turns, MOST_FRAMES))
    path.parent.mkdir(parents=True, exist_ok=True)
    first.save(path, save_all=True, append_images=rest, duration=1000 / game.render_fps, loop=0)
