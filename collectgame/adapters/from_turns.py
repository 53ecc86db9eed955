"""A turn-based PettingZoo environment as a ParallelEnv in which all but one agent sit out."""

from typing import Any

import gymnasium
from pettingzoo import AECEnv, ParallelEnv

_DESCRIPTION = (
    *("sides", "state_space", "positions", "to_pixels", "grid", "locate", "layout"),
    "scripted_actions",
)


class TurnEnv(ParallelEnv):
    """A step is one turn. `agents` holds whoever is to move, and the rewards are everyone's."""

    def __init__(self, env: AECEnv) -> None:
        self.env, self.possible_agents = env, list(env.possible_agents)
        self.metadata = getattr(env, "metadata", {})
        self.render_mode = getattr(env, "render_mode", None)
        self.agents: list[Any] = []
        core = env.unwrapped
        unchanged = all(
            env.observation_space(agent) == core.observation_space(agent)
            for agent in self.possible_agents
        )
        for name in _DESCRIPTION:
            if hasattr(core, name) and (name != "layout" or unchanged):
                setattr(self, name, getattr(core, name))

    def observation_space(self, agent: Any) -> gymnasium.Space:
        return self.env.observation_space(agent)

    def action_space(self, agent: Any) -> gymnasium.Space:
        return self.env.action_space(agent)

    def reset(self, seed: int | None = None, options: dict | None = None) -> tuple[dict, dict]:
        self.env.reset(seed=seed, options=options)
        observations, *_, infos = self._next_turn({})
        return observations, infos

    def step(self, actions: dict[Any, Any]) -> tuple[dict, dict, dict, dict, dict]:
        self.env.step(actions[self.env.agent_selection])
        return self._next_turn(dict(self.env.rewards))

    def state(self) -> Any:
        return self.env.state()

    def render(self) -> Any:
        return self.env.render()

    def close(self) -> None:
        self.env.close()

    def _next_turn(self, rewards: dict[Any, float]) -> tuple[dict, dict, dict, dict, dict]:
        env, observations, terminated, truncated, infos = self.env, {}, {}, {}, {}
        self.agents = []
        while env.agents and not self.agents:
            agent = env.agent_selection
            observations[agent], _, terminated[agent], truncated[agent], infos[agent] = env.last()
            if terminated[agent] or truncated[agent]:
                env.step(None)  # An agent that has ended takes one more turn, to be removed.
            else:
                self.agents = [agent]
        # Where the game is cut short, only the agent whose turn came next has a view to go on from.
        for agent in [] if self.agents else [a for a, cut in truncated.items() if cut][1:]:
            truncated[agent] = False
        return observations, rewards, terminated, truncated, infos
