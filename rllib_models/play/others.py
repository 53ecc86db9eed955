"""A game in which some agents do not train, and so are part of the game to those who do."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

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


class Player(NamedTuple):
    """A saved team, as far as it is needed to play for the others."""

    blueprint: Blueprint
    policies: Mapping[str, Policy]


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
        if player:
            self.theirs = View(game, [agent.name for agent in player.blueprint.agents])
            player.blueprint.check_fits(self.theirs)
            # It may have been trained with other sides. No message crosses either division.
            sides = side_numbers(game.sides, game.agents)
            agents = tuple(
                agent.model_copy(update={"team": agent.team * len(sides) + sides[slot]})
                for agent, slot in zip(player.blueprint.agents, self.theirs.slots, strict=True)
            )
            self.player = player._replace(
                blueprint=player.blueprint.model_copy(update={"agents": agents})
            )
            if idle := [a for a in game.agents if a not in (*trained, *self.theirs.agents)]:
                raise UsageError(f"{idle[0]} neither trains nor is in that team. Let it train.")

    def start(self, seeds: NDArray[np.uint64] | None) -> None:
        super().start(seeds)
        if seeds is not None:  # The game within has a generator of the same seeds.
            self.rng = np.random.default_rng([*seeds.tolist(), 1])
        self._actor = None
        if self.player:
            blueprint, policies = self.player
            network = blueprint.connect(policies).eval()
            self._actor = Actor(blueprint, network, self.num_envs, self.rng.integers(2**63))

    def restart(self, which: Mask) -> None:
        self.game.restart(which)
        if self._actor:
            self._actor.episode_step[which] = 0

    def play(self, actions: NDArray) -> Outcome:
        everyones = self.game.action_format.random(self.rng, self.game.legal())
        if actor := self._actor:
            view = self.theirs
            steps = actor.steps(view.observe(), view.alive(), view.positions(), view.legal())
            view.put(actor.decide(steps).actions, everyones)
        self.put(actions, everyones)
        whole = self.game.advance(everyones)
        return Outcome(
            whole.rewards[:, self.slots],
            whole.terminated[:, self.slots],
            whole.truncated[:, self.slots],
            whole.finished,
            {"whole_reward": whole.rewards, **whole.measures},
            {name: x[:, self.slots] for name, x in whole.infos.items()},
        )

    def summarize(self, totals: Mapping[str, NDArray]) -> dict[str, NDArray]:
        figures = figures_of(self.game, {**totals, "reward": totals["whole_reward"]})
        own = f"{next(iter(self.sides or ()))}_return"
        return figures | {"episode_return": figures.get(own, figures["episode_return"])}

    def _completed(self, outcome: Outcome) -> Outcome:
        return outcome
