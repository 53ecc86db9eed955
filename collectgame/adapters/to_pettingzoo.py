"""The PettingZoo forms of a batched game."""

import secrets
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Box
from numpy.typing import ArrayLike, NDArray
from pettingzoo import ParallelEnv

from collectgame.actions import ActionSpace
from collectgame.adapters.spaces import cast_box
from collectgame.batched import BatchedGame, Intervention
from collectgame.forms import MASK
from collectgame.layout import Layout
from collectgame.padding import own_part
from collectgame.settings import UsageError, suggest

RENDER_MODES = ("rgb_array", "ansi", "human")

Observations = dict[str, NDArray[np.float32]]
Infos = dict[str, dict[str, Any]]


class ParallelGame(ParallelEnv):
    """A batch of one `game` as a ParallelEnv.

    Observations and states are float32. Each agent's info holds the game's measures for that
    step, zeros after a reset, and any "action_mask". Pickling and `copy.deepcopy` keep the episode
    in progress.
    """

    def __init__(self, game: BatchedGame, render_mode: str | None = None) -> None:
        if game.num_envs != 1:
            raise UsageError(f"The game has num_envs={game.num_envs}. A ParallelEnv holds one.")
        if render_mode is not None and render_mode not in RENDER_MODES:
            raise UsageError(
                f"render_mode={render_mode!r} is not allowed. {suggest(render_mode, RENDER_MODES)}"
            )
        self.game = game
        self.render_mode = render_mode
        self.metadata: dict[str, Any] = {
            "name": game.name,
            "render_modes": list(RENDER_MODES),
            "render_fps": game.render_fps,
            "is_parallelizable": True,
        }
        self.possible_agents = list(game.agents)
        self.agents: list[str] = []
        self.observation_spaces = {
            agent: cast_box(space) for agent, space in game.observation_spaces.items()
        }
        self.action_spaces = dict(game.action_spaces)
        if game.state_space is not None:
            self.state_space = cast_box(game.state_space)
        self._slots = {agent: slot for slot, agent in enumerate(game.agents)}
        self._padded = len({space.shape for space in game.observation_spaces.values()}) > 1
        self.sides, self.grid = game.sides, game.grid
        self._seeded = False
        self._window_open = False

    @property
    def max_cycles(self) -> int | None:
        """Steps after which an episode is truncated. It may be changed at any time."""
        return self.game.max_cycles

    @max_cycles.setter
    def max_cycles(self, steps: int | None) -> None:
        self.game.max_cycles = steps

    def observation_space(self, agent: str) -> Box:
        return self.observation_spaces[agent]

    def action_space(self, agent: str) -> ActionSpace:
        return self.action_spaces[agent]

    def reset(
        self, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Observations, Infos]:
        """Start an episode. One seed fixes it and all that follow. No options are read."""
        # Until it is seeded each episode draws fresh entropy, so that the copies which a vector
        # wrapper makes of a game that was already tried out do not all play the same episodes.
        fresh = seed is None and not self._seeded
        observations = self.game.reset(secrets.randbits(64) if fresh else seed)
        self._seeded = not fresh
        self.agents = self._named(self.game.alive()[0])
        if self.render_mode == "human":
            self.render()
        infos = {agent: dict.fromkeys(self.game.measures, 0.0) for agent in self.agents}
        return self._by_agent(observations, self.agents), self._with_masks(infos)

    def step(
        self, actions: Mapping[str, Any]
    ) -> tuple[Observations, dict[str, float], dict[str, bool], dict[str, bool], Infos]:
        """Play one action for each of `agents`. Those whose episode ends leave that list."""
        outcome = self.game.advance(self._as_batch(actions))
        (paid,) = outcome.rewards.tolist()
        (ends,), (cuts,) = outcome.terminated.tolist(), outcome.truncated.tolist()
        (alive,), over = self.game.alive().tolist(), outcome.finished.item()
        acted, self.agents = self.agents, []
        rewards, terminated, truncated = {}, {}, {}
        infos: Infos = {}
        for agent, slot in self._slots.items():
            if alive[slot] and not (over or ends[slot] or cuts[slot]):
                self.agents.append(agent)
            elif agent not in acted and not paid[slot]:
                continue
            rewards[agent], terminated[agent], truncated[agent] = paid[slot], ends[slot], cuts[slot]
            infos[agent] = info = {}
            for name, values in outcome.measures.items():
                info[name] = float(values.item(slot))
        if self.render_mode == "human":
            self.render()
        observations = self._by_agent(self.game.observe(), rewards)
        return observations, rewards, terminated, truncated, self._with_masks(infos)

    def observe(self) -> Observations:
        """What each of `agents` sees now, as after `restore` or a change made through `game`."""
        return self._by_agent(self.game.observe(), self.agents)

    def state(self) -> NDArray[np.float32]:
        """The whole world, inside `state_space`."""
        return self.game.state()[0].astype(np.float32)

    def positions(self) -> dict[str, NDArray] | None:
        """Where each agent stands, in the game's own units, if the game knows."""
        positions = self.game.positions()
        return None if positions is None else dict(zip(self.game.agents, positions[0], strict=True))

    def scripted_actions(self) -> dict[str, Any] | None:
        """What the game's own script would have each of `agents` do now, if it has one."""
        if (actions := self.game.scripted_actions()) is None:
            return None
        forms, slots = self.game.forms.agents, np.asarray(actions)[0]
        return {agent: forms[agent].decode(slots[self._slots[agent]]) for agent in self.agents}

    def layout(self, agent: str) -> Layout:
        return self.game.layout(agent)

    def locate(self, agent: str) -> dict[str, NDArray] | None:
        return self.game.locate(agent)

    def to_pixels(self, points: ArrayLike) -> NDArray | None:
        return self.game.to_pixels(points)

    def stage(self, agents: Any = None, objects: Any = None) -> None:
        self.game.stage(agents, objects)

    def interventions(self, agent: str) -> Iterator[Intervention]:
        for entry, changes in self.game.interventions(agent):
            yield Intervention(entry, {name: x[None] for name, x in changes.items()})

    def snapshot(self) -> dict[str, NDArray]:
        """A copy of everything that changes, the random stream included."""
        snapshot = self.game.snapshot()
        if snapshot is None:
            raise UsageError(f"{self.game.name} cannot take a snapshot.")
        return snapshot | {"acting": np.isin(self.possible_agents, self.agents)}

    def restore(self, snapshot: Mapping[str, NDArray]) -> None:
        """Return to a snapshot. The same actions then give the same steps."""
        world = dict(snapshot)
        acting = world.pop("acting", None)
        self.game.restore(world)
        self.agents = self._named(self.game.alive()[0] if acting is None else acting)
        self._seeded = True

    def render(self) -> NDArray[np.uint8] | str | None:
        """A picture `[height, width, 3]`, text or a window, as `render_mode` says."""
        if self.render_mode is None:
            raise UsageError(
                "There is no render_mode. Build the game with render_mode='rgb_array'."
            )
        if self.render_mode == "ansi":
            return self.game.text()
        if self.render_mode == "rgb_array":
            return self.game.frame()
        self._show(self.game.frame())
        return None

    def close(self) -> None:
        if self._window_open:
            import pygame

            pygame.display.quit()
            self._window_open = False
        self.game.close()

    def _show(self, frame: NDArray[np.uint8]) -> None:
        # pygame keeps the window itself, so this object stays picklable. With no display, SDL
        # draws off screen.
        import pygame

        picture = pygame.surfarray.make_surface(frame.swapaxes(0, 1))
        window = pygame.display.get_surface()
        if window is None or window.get_size() != picture.get_size():
            window = pygame.display.set_mode(picture.get_size())
            pygame.display.set_caption(self.game.name)
        self._window_open = True
        window.blit(picture, (0, 0))
        pygame.event.pump()
        pygame.display.flip()
        pygame.time.wait(round(1000 / self.metadata["render_fps"]))

    def _with_masks(self, infos: Infos) -> Infos:
        if (legal := self.game.legal()) is not None:
            for agent, info in infos.items():
                counts = self.game.action_format.parts[slot := self._slots[agent]]
                parts = np.split(legal[0, slot].astype(np.int8), np.cumsum(counts))[:-1]
                info[MASK] = tuple(parts) if self.action_spaces[agent].shape else parts[0]
        return infos

    def _named(self, marked: Iterable[Any]) -> list[str]:
        return [agent for agent, mark in zip(self.possible_agents, marked, strict=True) if mark]

    def _by_agent(self, observations: NDArray, agents: Iterable[str]) -> Observations:
        slots = observations.astype(np.float32, copy=False)
        if not self._padded:
            return {agent: slots[0, self._slots[agent]] for agent in agents}
        return {
            agent: own_part(slots[:, self._slots[agent]], self.observation_spaces[agent].shape)[0]
            for agent in agents
        }

    def _as_batch(self, actions: Mapping[str, Any]) -> Any:
        """The agents' actions in the shape that `advance` takes and checks."""
        if not self.agents:
            raise UsageError("No episode is in progress. Call reset() before step().")
        for agent in actions:
            if agent not in self._slots:
                raise UsageError(f"There is no agent {agent!r}. {suggest(agent, self._slots)}")
        slot_shape = self.game.action_shape[2:]
        batch: list[Any] = [np.zeros(slot_shape, int) if slot_shape else 0] * len(self._slots)
        for agent in self.agents:
            if agent not in actions:
                raise UsageError(f"{agent} has no action. Give one for each of {self.agents}.")
            action, space = np.asarray(actions[agent]), self.action_spaces[agent]
            if action.shape != space.shape:
                raise UsageError(
                    f"Action {actions[agent]!r} of {agent} has shape {action.shape}. "
                    f"Give one from {space}."
                )
            if slot_shape:
                action = np.append(action, np.zeros(slot_shape[0] - action.size, int))
            batch[self._slots[agent]] = action
        return [batch]
