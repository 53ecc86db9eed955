"""A runner's work: playing on for the learner, one fragment at a time."""

from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np

from collectgame.batched import BatchedGame
from rllib_models.learning.learner import Learner
from rllib_models.learning.recording import Fragment, Recording
from rllib_models.networks.blueprint import Blueprint
from rllib_models.networks.team import TeamNetwork
from rllib_models.play.actor import Actor


class Sampler:
    def __init__(
        self,
        algorithm: type[Learner],
        settings: Any,
        make_games: Callable[[int], BatchedGame],
        blueprint: Blueprint,
        network: TeamNetwork,
        identity: tuple[int, ...] = (0, 0),
    ) -> None:
        """Samplers with another `identity` play other episodes."""
        self.algorithm, self.settings, self.make_games = algorithm, settings, make_games
        self.blueprint, self.network, self.identity = blueprint, network, identity
        self.steps = 0
        """Played by all runners together, as far as this one has been told."""

    @cached_property
    def play(self) -> Recording:
        """The games in progress. They start when first needed, which may be never."""
        game, seed = self.make_games(self.settings.num_envs_per_env_runner), self.fresh_seed(0)
        self.blueprint.check_fits(game)
        return Recording(game, Actor(self.blueprint, self.network, game.num_envs, seed), seed)

    @property
    def started(self) -> bool:
        return "play" in vars(self)

    def collect(self) -> Fragment:
        """Play on for one fragment."""
        length = self.settings.rollout_fragment_length
        exploring = self.settings.exploration(self.steps)
        return self.play.fragment(self.algorithm.record(self.play, length, *exploring))

    def fresh_seed(self, purpose: int) -> int:
        """It differs by runner, and by step, so that a revived runner repeats no episode."""
        key = (*self.identity, self.steps, purpose)
        sequence = np.random.SeedSequence(self.settings.seed, spawn_key=key)
        return int(sequence.generate_state(1, np.uint64)[0])
