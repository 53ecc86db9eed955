"""A game in which some agents do not train, and so are part of the game to those who do."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from collectgame.batched import BatchedGame, Mask, Outcome
from collectgame.episodes import figures_of
from collectgame.forms import GameForms
from collectgame.padding import common_shape
from collectgame.settings import UsageError
from collectgame.sides import resolve, side_numbers
from collectgame.wrappers import GameWrapper
from rllib_models.networks.blueprint import Blueprint
from rllib_models.networks.policy import Policy
from rllib_models.play.actor import Actor
from rllib_models.play.loop import not_finite


class Player(NamedTuple):
    """A saved team, as far as it is needed to play for the others."""

    blueprint: Blueprint
    policies: Mapping[str, Policy]

    def divided(self, sides: Mapping[str, int]) -> "Player":
        """Messages then also stay within `sides`. An agent that has none talks to nobody."""
        agents, numbers = [], dict[object, int]()
        for agent in self.blueprint.agents:
            circle = (agent.team, sides[agent.name]) if agent.name in sides else agent.name
            agents.append(
                agent.model_copy(update={"team": numbers.setdefault(circle, len(numbers))})
            )
        return self._replace(blueprint=self.blueprint.model_copy(update={"agents": tuple(agents)}))

    def make_actor(self, num_envs: int, seed: Any) -> Actor:
        return Actor(self.blueprint, self.blueprint.connect(self.policies).eval(), num_envs, seed)


class View(GameWrapper):
    """What some of a game's agents see of it."""

    def __init__(self, game: BatchedGame, agents: Sequence[str]) -> None:
        super().__init__(game)
        if strangers := [agent for agent in agents if agent not in game.agents]:
            raise UsageError(f"The team has an agent {strangers[0]}, and {game.name} has none.")
        self.agents, self.slots = tuple(agents), [game.agents.index(agent) for agent in agents]
        self.observation_spaces = {agent: game.observation_spaces[agent] for agent in agents}
        self.action_spaces = {agent: game.action_spaces[agent] for agent in agents}
        self._shape = common_shape(space.shape for space in self.observation_spaces.values())

    def observe(self) -> NDArray:
        seen = self.game.observe()[:, self.slots]
        flat = seen.reshape(*seen.shape[:2], -1)[..., : int(np.prod(self._shape))]
        return np.ascontiguousarray(flat).reshape(*seen.shape[:2], *self._shape)

    def alive(self) -> Mask:
        return self.game.alive()[:, self.slots]

    def legal(self) -> Mask | None:
        legal = self.game.legal()
        return None if legal is None else legal[:, self.slots, : self.action_format.mask_size]

    def positions(self) -> NDArray | None:
        positions = self.game.positions()
        return None if positions is None else positions[:, self.slots]

    @property
    def forms(self) -> GameForms:
        """Of all the game's agents, since a user's own instance has them all."""
        return self.game.forms

    def put(self, own: NDArray, everyones: NDArray) -> None:
        """Write these agents' actions among those of the whole game."""
        if own.ndim == 3:
            everyones[:, self.slots, : own.shape[2]] = own
        else:
            everyones[:, self.slots] = own


class Guest:
    """A saved team that plays from within a game."""

    def __init__(self, game: BatchedGame, player: Player) -> None:
        self.player, self.view = player, View(game, [a.name for a in player.blueprint.agents])
        player.blueprint.check_fits(self.view)

    def start(self, rng: np.random.Generator) -> None:
        self._actor = self.player.make_actor(self.view.num_envs, rng.integers(2**63))

    def restart(self, which: Mask) -> None:
        self._actor.episode_step[which] = 0

    def act(self, everyones: NDArray, epsilon: float = 0.0, sample: bool = False) -> None:
        """Write the actions of all its agents among those of the whole game."""
        actor, view, alive = self._actor, self.view, self.view.alive()
        steps = actor.steps(view.observe(), alive, view.positions(), view.legal())
        decision = actor.decide(steps, epsilon, sample)
        for agent, own, acts in zip(view.agents, decision.preferences, alive.T, strict=True):
            if (wrong := acts & ~np.isfinite(own).all(-1)).any():
                played = actor.episode_step[wrong][0] - 1
                raise not_finite(f"The network's output of {agent}", view.name, played)
        view.put(decision.actions, everyones)


class WithOthers(View):
    """The agents that are not `trained` take `player`'s best actions, or random legal ones.

    Episodes are judged as in the whole game, by the return of the first trained agent's side.
    """

    def __init__(self, game: BatchedGame, trained: Sequence[str], player: Player | None) -> None:
        super().__init__(game, trained)
        self.player, self.independent_streams = player, False
        self.measures, self.measured = ("whole_reward", *game.measures), game.agents
        self.grid = game.grid and game.grid._replace(collected=None, regions=None)
        whole = resolve(game.sides or "one", game.agents)
        own = {
            side: [agent for agent in names if agent in trained] for side, names in whole.items()
        }
        self.sides = {side: names for side, names in own.items() if names}
        self._guest: Guest | None = None
        if player:
            # It may have been trained with other sides. No message crosses either division.
            sides = dict(zip(game.agents, side_numbers(game.sides, game.agents), strict=True))
            self.player = player.divided(sides)
            self._guest = Guest(game, self.player)
            if idle := [a for a in game.agents if a not in (*trained, *self._guest.view.agents)]:
                raise UsageError(f"{idle[0]} neither trains nor is in that team. Let it train.")

    def start(self, seeds: NDArray[np.uint64] | None) -> None:
        super().start(seeds)
        if seeds is not None:  # The game within has a generator of the same seeds.
            self.rng = np.random.default_rng([*seeds.tolist(), 1])
        if self._guest:
            self._guest.start(self.rng)

    def restart(self, which: Mask) -> None:
        self.game.restart(which)
        if self._guest:
            self._guest.restart(which)

    def play(self, actions: NDArray) -> Outcome:
        everyones = self.game.action_format.random(self.rng, self.game.legal())
        if self._guest:
            self._guest.act(everyones)
        self.put(actions, everyones)
        whole = self.game.advance(everyones)
        if self._guest and whole.skipped is not None:
            self._guest.restart(whole.skipped)
        return Outcome(
            whole.rewards[:, self.slots],
            whole.terminated[:, self.slots],
            whole.truncated[:, self.slots],
            whole.finished,
            {"whole_reward": whole.rewards, **whole.measures},
            {name: x[:, self.slots] for name, x in whole.infos.items()},
            whole.skipped,
        )

    def summarize(self, totals: Mapping[str, NDArray]) -> dict[str, NDArray]:
        figures = figures_of(self.game, {**totals, "reward": totals["whole_reward"]})
        own = f"{next(iter(self.sides or ()))}_return"
        return figures | {"episode_return": figures.get(own, figures["episode_return"])}

    def _completed(self, outcome: Outcome) -> Outcome:
        return outcome
