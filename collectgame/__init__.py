"""Batched multi-agent games and their PettingZoo forms. Nothing here imports torch or Ray."""

from collectgame.batched import BatchedGame, Intervention, Outcome
from collectgame.layout import Entity, Grid, Layout
from collectgame.wrappers import GameWrapper

__all__ = ["BatchedGame", "Entity", "GameWrapper", "Grid", "Intervention", "Layout", "Outcome"]
