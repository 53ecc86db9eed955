"""The stock route: our games and encoders under RLlib's own DQN and PPO."""

from collections.abc import Mapping
from contextlib import closing
from typing import Any

from pettingzoo import ParallelEnv
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.env.wrappers.pettingzoo_env import ParallelPettingZooEnv
from ray.tune.registry import register_env, register_trainable

from collectgame.batched import BatchedGame
from collectgame.credentials import refuse_literals
from collectgame.registry import OWN_GAMES, make_env, make_games
from collectgame.settings import UsageError
from collectgame.to_pettingzoo import ParallelGame
from rllib_models import saved
from rllib_models.networks.blueprint import Head
from rllib_models.networks.design import design_team, is_channel
from rllib_models.training.algorithms import TEAM_ALGORITHMS
from rllib_models.training.stock_modules import StockModule, StockTeam, note_progress
from rllib_models.training.stock_returns import ParallelTally, log_return, report_own_return


class StockEnv(ParallelPettingZooEnv):
    """RLlib's wrapper, with a fixed order of agents and a `render` that works."""

    name: str

    def __init__(self, env_config: Mapping[str, Any]) -> None:
        super().__init__(make_env(self.name, dict(env_config)))
        self.agents = list(self.par_env.agents)
        self.possible_agents = list(self.par_env.possible_agents)
        self.tally = ParallelTally(self.par_env)

    @classmethod
    def of(cls, name: str) -> type:
        return type(cls.__name__, (cls,), {"name": name})

    def reset(self, **terms: Any) -> tuple[Any, ...]:
        self.tally.restart()
        return super().reset(**terms)

    def step(self, actions: dict[str, Any]) -> tuple[Any, ...]:
        observations, rewards, terminated, truncated, infos = self.par_env.step(actions)
        self.tally.add(rewards, infos)
        # RLlib's own test misses an episode whose last agents end in different ways.
        over, cut = not self.par_env.agents, any(truncated.values())
        terminated["__all__"], truncated["__all__"] = over and not cut, over and cut
        return observations, rewards, terminated, truncated, infos

    def render(self) -> Any:
        return self.par_env.render()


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
    if config.get("num_atoms", 1) > 1:
        raise UsageError("config.num_atoms: our DQN head has no atoms. Use run: TeamIQN.")
    if config.get("normalize_actions") is False:
        raise UsageError("config.normalize_actions: a saved team always does. Remove it.")
    with closing(make_games(config["env"], config.get("env_config", {}), 1)) as game:
        spec = _spec(game, config.pop("model", {}), head)
    return config | {
        "env": StockEnv.of(game.name),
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
            "RLlib shuffles apart. Train it with TeamPPO."
        )
    blueprint, env = design_team(game, model, head), ParallelGame(game)
    specs = {
        agent: RLModuleSpec(
            StockModule,
            env.observation_space(agent),
            env.action_space(agent),
            model_config={"blueprint": blueprint.model_dump(mode="json"), "agent": agent},
        )
        for agent in game.agents
    }
    about = {"game": saved.Game.of(game), "model": model}
    return MultiRLModuleSpec(StockTeam, rl_module_specs=specs, model_config=about)
