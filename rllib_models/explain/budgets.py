"""How much to play and to score, so that a page takes well under a minute.

The budget is in steps and not in seconds, so that a seed gives the same scores everywhere.
"""

import math
from contextlib import closing
from typing import NamedTuple

from collectgame.kernel_game import KernelGame
from collectgame.tracking.game import TrackingGame
from rllib_models.evaluation import evaluate
from rllib_models.team import Team

TRACKING_FRAMES = 1400
"""In a usual episode."""
LONGEST_PAIRED = 500
"""In decisions. A batch costs as much as its longest episode, however few it holds."""


class Budget(NamedTuple):
    sampled: int
    """Episodes to draw decisions from."""
    paired: int
    """Episodes under each channel."""
    walked: int
    """Episodes for the territories."""
    probed: int
    """Decisions to score for faithfulness."""
    cut: int | None = None
    """The decisions after which the paired episodes end."""


def budget(team: Team, episodes: int | None, seed: int) -> Budget:
    """`episodes`, if given, are played whole in every analysis."""
    blueprint = team.blueprint
    # A talker's decision is made again with its whole team, and a grid has many tokens to remove.
    probed = 400 if blueprint.tarmac and len(blueprint.agents[0].shape) == 3 else 800
    if episodes:
        return Budget(episodes, episodes, episodes, max(probed, 4 * episodes))

    with closing(team.make_games(1)) as game:
        ours, length = isinstance(game, KernelGame), game.max_cycles
        if isinstance(game, TrackingGame):
            length = min(length or TRACKING_FRAMES, 1 + TRACKING_FRAMES // game.config.frame_skip)
    # Other people's games are stepped one by one in Python, and their length is unknown.
    sampling, pairing = (20_000, 11_500) if ours else (2_000, 1_000)
    length = length or int(evaluate(team, 1, seed).figures["episode_len"][0])
    cut = LONGEST_PAIRED if ours and length > LONGEST_PAIRED else None
    quick = blueprint.encoder == "eda3" and blueprint.agents[0].encoder_config["depth"] == 1
    walking = 200_000 if quick and not blueprint.tarmac else 20_000
    # TarMAC sends whole observations, so a large one costs more than everything else in a pass.
    entries = max(math.prod(agent.shape) for agent in blueprint.agents)
    bulk = math.ceil(entries / 600) if blueprint.tarmac else 1
    sampling, walking = (steps // math.isqrt(2 * bulk) for steps in (sampling, walking))
    return Budget(
        min(max(sampling // length, 4), 100),
        min(max(pairing // bulk // (cut or length), 3), 100),
        min(max(walking // length, 8), 1000),
        probed,
        cut,
    )
