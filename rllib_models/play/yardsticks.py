"""Two scores to set beside any trained team: that of random play, and that of a game's script."""

from collections.abc import Callable, Mapping
from contextlib import closing
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray

from collectgame.batched import BatchedGame, Outcome
from collectgame.registry import make_games
from collectgame.settings import UsageError, suggest
from collectgame.sides import Sides, resolve
from collectgame.wrappers import GameWrapper
from rllib_models.networks.blueprint import Actions, Agent, Blueprint, Head
from rllib_models.play.actor import Actor
from rllib_models.play.evaluation import Evaluation, EvaluationSettings, batches, play_through
from rllib_models.play.others import Player

YARDSTICKS = ("random", "scripted")


def evaluate_yardstick(
    name: str,
    env: str,
    env_config: Mapping[str, Any] | None = None,
    episodes: int = 100,
    seed: int = 0,
    epsilon: float = 0.0,
    sides: Sides | Literal["one"] | None = None,
    on_progress: Callable[[int], None] | None = None,
) -> Evaluation:
    """Score one of `YARDSTICKS` on the episodes that `evaluate` gives a team at the same seed.

    `epsilon` is the share of a script's actions that are random. `sides` replace the game's own.
    """
    if name not in YARDSTICKS:
        raise UsageError(f"There is no yardstick {name!r}. {suggest(name, YARDSTICKS)}")
    if name == "random" and epsilon:
        raise UsageError("Every action of `random` is random already. Leave out epsilon.")
    settings = EvaluationSettings.of(episodes, seed, epsilon, explore=False)

    def build(num_envs: int) -> BatchedGame:
        game = make_games(env, env_config or {}, num_envs)
        if sides:
            game.sides = resolve(sides, game.agents)
        return _Scripted(game, epsilon) if name == "scripted" else game

    played = batches(_BlankTeam(build), episodes, seed, epsilon=1.0)
    return Evaluation(settings, play_through(played, on_progress))


class _BlankTeam:
    """The smallest team that fits a game. At ε = 1 it plays exactly as any other team does."""

    def __init__(self, build: Callable[[int], BatchedGame]) -> None:
        self._build = build
        with closing(build(1)) as game:
            agents = tuple(
                Agent(
                    name=name,
                    team=0,
                    policy=name,
                    shape=game.observation_spaces[name].shape,
                    actions=Actions.of(game.action_spaces[name]),
                    encoder_config={},
                )
                for name in game.agents
            )
        self.blueprint = Blueprint(agents=agents, encoder=None, head=Head(kind="ppo", hiddens=()))
        with torch.random.fork_rng(devices=[]):  # scoring must not move the caller's stream
            policies = {agent.name: self.blueprint.build_policy(agent) for agent in agents}
        self._player = Player(self.blueprint, policies)

    def make_games(self, num_envs: int) -> BatchedGame:
        return self._build(num_envs)

    def make_actor(self, num_envs: int, seed: Any) -> Actor:
        return self._player.make_actor(num_envs, seed)


class _Scripted(GameWrapper):
    """A game that its own script plays. It takes only a share `epsilon` of the given actions."""

    def __init__(self, game: BatchedGame, epsilon: float) -> None:
        super().__init__(game)
        self.epsilon = epsilon

    def start(self, seeds: NDArray[np.uint64] | None) -> None:
        super().start(seeds)
        if seeds is not None:  # The game within has a generator of the same seeds.
            self.rng = np.random.default_rng([*seeds.tolist(), 1])

    def play(self, actions: NDArray) -> Outcome:
        if not self.epsilon:
            return self.game.advance_scripted()
        if (scripted := self.game.scripted_actions()) is None:
            raise UsageError(
                f"{self.name} has no `scripted_actions` to mix with random ones. Leave out epsilon."
            )
        mixed = self.action_format.checked(scripted).copy()
        by_chance = self.rng.random(actions.shape[:2]) < self.epsilon
        mixed[by_chance] = actions[by_chance]
        return self.game.advance(mixed)
