"""The stock route: our games and encoders under RLlib's own DQN and PPO."""

from collections.abc import Mapping
from contextlib import closing
from typing import Any

import numpy as np
from gymnasium.spaces import Box, MultiDiscrete, Space
from pettingzoo import ParallelEnv
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv
from ray.tune.registry import register_env, register_trainable

from collectgame.adapters.to_pettingzoo import ParallelGame
from collectgame.batched import BatchedGame
from collectgame.credentials import refuse_literals
from collectgame.episodes import EpisodeTally
from collectgame.random_play import random_play
from collectgame.registry import OWN_GAMES, make_games
from collectgame.settings import UsageError
from rllib_models import saved
from rllib_models.learning.lineup import likely_sides
from rllib_models.networks.blueprint import Actions, Head
from rllib_models.networks.calibration import scalings
from rllib_models.networks.design import design_team, is_channel
from rllib_models.training.algorithms import TEAM_ALGORITHMS
from rllib_models.training.stock_modules import StockModule, StockTeam, note_progress
from rllib_models.training.stock_returns import log_return, report_own_return

_USE_OURS = "Train it with TeamPPO or TeamDQN."
_COMING_AND_GOING = (
    "agents of {} arrive late, sit out or return, which RLlib's own algorithms cannot follow. "
    + _USE_OURS
)


class StockEnv(ParallelPettingZooEnv):
    """RLlib's wrapper around the game as a team algorithm plays it, with a `render` that works."""

    name: str
    sides: Any = None

    def __init__(self, env_config: Mapping[str, Any]) -> None:
        game, mode = make_games(self.name, dict(env_config), 1), env_config.get("render_mode")
        game.sides = self.sides or game.sides
        env = ParallelGame(game, mode if self.name in OWN_GAMES or mode == "rgb_array" else None)
        self.scaled = {a: Actions.of(s) for a, s in env.action_spaces.items() if _partly_bounded(s)}
        env.action_spaces = {a: _as_rllib_sees(space) for a, space in env.action_spaces.items()}
        super().__init__(env)
        self.agents = list(self.par_env.agents)
        self.possible_agents = list(self.par_env.possible_agents)
        self.figures: dict[str, Any] = {}
        """Of the last episode that ended."""

    @classmethod
    def of(cls, name: str, sides: Any = None) -> type:
        return type(cls.__name__, (cls,), {"name": name, "sides": sides})

    def reset(self, **terms: Any) -> tuple[Any, ...]:
        self.tally = EpisodeTally(self.par_env.game)
        return super().reset(**terms)

    def step(self, actions: dict[str, Any]) -> tuple[Any, ...]:
        env, actions = self.par_env, dict(actions)
        for agent in self.scaled.keys() & actions.keys():
            own = self.scaled[agent]
            actions[agent] = own.to_game(np.ravel(actions[agent])).reshape(own.shape)
        before = list(env.agents)
        observations, rewards, terminated, truncated, infos = env.step(actions)
        self.figures = self.tally.add(env.game, env.game.last_outcome) or self.figures
        if env.agents != [agent for agent in before if not (terminated[agent] or truncated[agent])]:
            raise UsageError(f"The {_COMING_AND_GOING.format(self.name)}")
        parts = observations, rewards, terminated, truncated, infos
        observations, rewards, terminated, truncated, infos = (
            {agent: part[agent] for agent in before} for part in parts
        )
        # RLlib's own test misses an episode whose last agents end in different ways.
        over, cut = not env.agents, any(truncated.values())
        terminated["__all__"], truncated["__all__"] = over and not cut, over and cut
        return observations, rewards, terminated, truncated, infos

    def render(self) -> Any:
        return self.par_env.render()


def _partly_bounded(space: Space) -> bool:
    """RLlib maps [-1, 1] to the bounds only if all entries have both. Our teams do so for each."""
    if not isinstance(space, Box):
        return False
    return not space.is_bounded() and bool((space.bounded_below & space.bounded_above).any())


def _as_rllib_sees(space: Any) -> Any:
    return Box(-np.inf, np.inf, space.shape) if _partly_bounded(space) else space


def register() -> None:
    """Make our games and algorithms known to Tune and RLlib by name."""
    for name, algorithm in TEAM_ALGORITHMS.items():
        register_trainable(name, algorithm)
    for name in OWN_GAMES:
        register_env(name, StockEnv.of(name))


def module_spec(
    model: str, env: ParallelEnv | str, env_config: Mapping[str, Any] | None = None, **settings: Any
) -> MultiRLModuleSpec:
    """One module for each agent, under the agent's name, for `AlgorithmConfig.rl_module`.

    `settings` are the model's. `env` is one of our games, or any game's name with its
    `env_config`. Saved teams record it, so it must be the game that the algorithm is given.
    """
    given = {"custom_model": model, "custom_model_config": settings}
    if isinstance(env, str) != (env_config is not None):
        raise UsageError("Give module_spec a game, or a game's name and its env_config (or {}).")
    if isinstance(env, str):
        refuse_literals(env_config or {}, "env_config")
        with closing(make_games(env, env_config or {}, 1)) as game:
            if any(map(_partly_bounded, game.action_spaces.values())):
                raise UsageError(
                    f"The actions of {env} are bounded only in part, so RLlib and the saved team "
                    "would scale them differently. Use `rllib train`, or TeamPPO."
                )
            return _spec(game, given, Head(kind="ppo"))
    if not isinstance(env, ParallelGame):
        raise UsageError(
            "A saved team must be able to build its game again, so pass your own game to "
            "module_spec by name, as 'package.module:factory', with its env_config."
        )
    return _spec(env.game, given, Head(kind="ppo"))


def team_config(run: str, settings: Mapping[str, Any]) -> dict[str, Any]:
    """One trial's plain settings, with the game and the modules of a team under DQN or PPO."""
    if run not in ("DQN", "PPO"):
        raise UsageError(
            f"run: {run} trains only RLlib's default models on Gymnasium games. "
            "Use TeamDQN, TeamIQN, TeamPPO, DQN or PPO."
        )
    config = dict(settings)
    head = Head.parse({"kind": run.lower(), "hiddens": config.pop("hiddens", (128,))})
    with closing(make_games(config["env"], config.get("env_config", {}), 1)) as game:
        spec = _spec(game, config.pop("model", {}), head)
    return config | {
        "env": StockEnv.of(game.name, spec.model_config["sides"]),
        "policies": set(game.agents),
        "policy_mapping_fn": lambda agent, *_, **__: agent,
        "rl_module_spec": spec,
        "callbacks_on_episode_end": log_return,
        "callbacks_on_train_result": [note_progress, report_own_return],
    }


def _spec(game: BatchedGame, model: Mapping[str, Any], head: Head) -> MultiRLModuleSpec:
    if is_channel(name := str(model.get("custom_model"))):
        raise UsageError(
            f"model.custom_model: {name} needs whole sequences of the whole team, which stock "
            f"RLlib shuffles apart. {_USE_OURS}"
        )
    blueprint, env = design_team(game, model, head), ParallelGame(game)
    about = {"game": saved.Game.of(game), "model": model, "forms": None, "sides": None}
    if game.name not in OWN_GAMES:
        _check_playable(game)
        about["forms"] = random_play(game.name, game.settings).forms.model_dump(mode="json")
        about["sides"] = likely_sides(game.name, game.settings)
    found = {
        a: {"scaling": [x.tolist() for x in own]} for a, own in scalings(blueprint, game).items()
    }
    shared = {"blueprint": blueprint.model_dump(mode="json")}
    specs = {
        agent: RLModuleSpec(
            StockModule,
            env.observation_space(agent),
            _as_rllib_sees(env.action_space(agent)),
            model_config=shared | {"agent": agent} | found.get(agent, {}),
        )
        for agent in game.agents
    }
    return MultiRLModuleSpec(StockTeam, rl_module_specs=specs, model_config=about)


def _check_playable(game: BatchedGame) -> None:
    play = random_play(game.name, game.settings)
    if not play.steady:
        raise UsageError(f"run: the {_COMING_AND_GOING.format(game.name)}")
    if play.forms.masked:
        raise UsageError(
            f"run: {game.name} has action masks, which RLlib's own algorithms ignore. {_USE_OURS}"
        )
    if any(isinstance(space, MultiDiscrete) for space in game.action_spaces.values()):
        raise UsageError(f"run: the actions of {game.name} have several parts. {_USE_OURS}")
