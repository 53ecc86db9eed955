"""A Gymnasium environment as a game of one agent, or of one for each member of its tuples."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Tuple
from pettingzoo import ParallelEnv

from collectgame.forms import MASK
from collectgame.settings import UsageError

AGENT = "agent_0"


def as_parallel(env: gymnasium.Env) -> ParallelEnv:
    seen, moves = env.observation_space, env.action_space
    players = isinstance(seen, Tuple) and isinstance(moves, Tuple) and len(seen) == len(moves)
    return PlayersEnv(env) if players else SoloEnv(env)


class SoloEnv(ParallelEnv):
    """`env` as a ParallelEnv whose only agent is "agent_0"."""

    container = "single"

    def __init__(self, env: gymnasium.Env, count: int = 1) -> None:
        self.env = env
        self.metadata = {"name": type(env.unwrapped).__name__, **env.metadata}
        self.render_mode = env.render_mode
        self.possible_agents = [f"agent_{index}" for index in range(count)]
        self.agents: list[str] = []
        unchanged = env.observation_space == env.unwrapped.observation_space
        for name in ("sides", "layout"):
            if env.has_wrapper_attr(name) and (name == "sides" or unchanged or hasattr(env, name)):
                setattr(self, name, env.get_wrapper_attr(name))

    def observation_space(self, agent: str) -> gymnasium.Space:
        return self.env.observation_space

    def action_space(self, agent: str) -> gymnasium.Space:
        return self.env.action_space

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        observation, info = self.env.reset(seed=seed, options=options)
        self.agents = [AGENT]
        return {AGENT: observation}, {AGENT: info}

    def step(self, actions: dict[str, Any]) -> tuple[dict, dict, dict, dict, dict]:
        observation, reward, terminated, truncated, info = self.env.step(actions[AGENT])
        if terminated or truncated:
            self.agents = []
        return (
            {AGENT: observation},
            {AGENT: reward},
            {AGENT: bool(terminated)},
            {AGENT: bool(truncated)},
            {AGENT: info},
        )

    def scripted_actions(self) -> dict[str, Any] | None:
        """From the game's own method, unless a wrapper has changed what its actions mean."""
        env, name = self.env, "scripted_actions"
        unchanged = env.action_space == env.unwrapped.action_space
        if not (env.has_wrapper_attr(name) and (unchanged or hasattr(env, name))):
            return None
        return self._by_agent(env.get_wrapper_attr(name)())

    def _by_agent(self, action: Any) -> dict[str, Any]:
        return {AGENT: action}

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()


class PlayersEnv(SoloEnv):
    """Each member of the tuples is a player, as in level-based foraging and the robot warehouse.

    The tuple of actions is always whole, so a player that has ended is listed until all have.
    """

    container = "tuple"
    env: Any

    def __init__(self, env: Any) -> None:
        super().__init__(env, len(env.action_space))

    def observation_space(self, agent: str) -> gymnasium.Space:
        return self.env.observation_space[self.possible_agents.index(agent)]

    def action_space(self, agent: str) -> gymnasium.Space:
        return self.env.action_space[self.possible_agents.index(agent)]

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        observations, info = self.env.reset(seed=seed, options=options)
        self.agents = list(self.possible_agents)
        return self._named("observations", observations), players_infos(self.agents, info)

    def step(self, actions: dict[str, Any]) -> tuple[dict, dict, dict, dict, dict]:
        everyone = self.possible_agents
        seen, paid, ends, cuts, info = self.env.step(tuple(actions[agent] for agent in everyone))
        # One reward for all is shared out, so that the team's return stays the game's.
        paid = paid if np.ndim(paid) else [paid / len(everyone)] * len(everyone)
        ends, cuts = (x if np.ndim(x) else [x] * len(everyone) for x in (ends, cuts))
        if all(end or cut for end, cut in zip(ends, cuts, strict=True)):
            self.agents = []
        return (
            self._named("observations", seen),
            self._named("rewards", paid),
            self._named("flags", ends),
            self._named("flags", cuts),
            players_infos(everyone, info),
        )

    def _by_agent(self, action: Any) -> dict[str, Any]:
        return self._named("scripted actions", action)

    def _named(self, what: str, values: Any) -> dict[str, Any]:
        if len(values) != len(self.possible_agents):
            raise UsageError(
                f"{self.metadata['name']} gave {len(values)} {what} for its "
                f"{len(self.possible_agents)} players. Give one for each."
            )
        return dict(zip(self.possible_agents, values, strict=True))


def players_infos(agents: Any, info: Any) -> dict[str, Any]:
    """Each player's info, from a list of them or from one dict with a mask for each."""
    if isinstance(info, list | tuple):
        return dict(zip(agents, info, strict=True))
    if MASK not in info:
        return dict.fromkeys(agents, info)
    return {agent: info | {MASK: own} for agent, own in zip(agents, info[MASK], strict=True)}
