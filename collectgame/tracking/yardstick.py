"""What the scripted players score, to set beside a trained team."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from collectgame.tracking.game import TrackingGame
from collectgame.tracking.settings import Player, TrackingSettings


def yardstick(
    player: Player, episodes: int = 100, seed: int = 0, **settings: Any
) -> dict[str, NDArray]:
    """The figures of whole episodes with `player` in the learners' place, each `[episode]`.

    Episode `i` is the one that environment `i` of a batch plays first after `reset(seed)`.
    """
    game = TrackingGame(episodes, TrackingSettings.parse(settings))
    game.reset(seed)
    totals = {name: np.zeros((episodes, len(game.agents))) for name in game.measures}
    playing = np.ones(episodes, bool)
    while playing.any():
        outcome = game.advance_scripted(player)
        for name, values in outcome.measures.items():
            totals[name] += values * playing[:, None]
        playing &= ~outcome.finished
    return game.summarize(totals)
