"""Setting each policy's `Scaler` from a short random play."""

import math

from numpy.typing import NDArray

from collectgame.batched import BatchedGame
from collectgame.random_play import pooled, random_play
from rllib_models.networks.blueprint import Blueprint
from rllib_models.networks.scaler import scaling


def scalings(blueprint: Blueprint, game: BatchedGame) -> dict[str, tuple[NDArray, NDArray]]:
    """For each owner of a scaler, the arguments of `Scaler.set`."""
    found = {}
    for owner in (agent for agent in blueprint.owners if agent.scaled):
        play, size = random_play(game.name, game.settings), math.prod(owner.shape)
        users = [play.agents.index(blueprint.agents[i].name) for i in blueprint.users[owner.name]]
        seen = pooled(play.observations[:, users, :size])
        found[owner.name] = scaling(game.observation_spaces[owner.name], seen, owner.entity_spans)
    return found
