"""A trained team, opened without Ray."""

import copy
import warnings
from collections.abc import Callable, Collection, Mapping
from contextlib import closing
from functools import cached_property
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from pettingzoo import ParallelEnv

from collectgame import registry
from collectgame.batched import NOWHERE, BatchedGame
from collectgame.last_observations import MarksLastObservations
from collectgame.padding import own_part
from collectgame.settings import Settings, UsageError, suggest
from collectgame.sides import resolve
from rllib_models import VersionWarning, saved
from rllib_models.networks.policy import Policy, pack_policies
from rllib_models.play.actor import Actor
from rllib_models.play.others import Player, WithOthers
from rllib_models.play.translation import Translator
from rllib_models.runs import locate
from rllib_models.storage import Location, Where

ByAgent = Mapping[str, ArrayLike]


class Heatmap(NamedTuple):
    weights: NDArray
    """`[..., head, row, col]` over patches, or `[..., head, entity]`."""
    on_saliency: NDArray
    """`[..., head]`: what each head leaves on the saliency token. With `weights` it sums to 1."""


class Attention(NamedTuple):
    """One agent's heatmaps in the last block: `[head, row, col]`, or `[head, entity]`.

    Positional and class attention are eDA3's own, and None for other encoders.
    """

    standard: NDArray
    positional: NDArray | None
    class_: NDArray | None
    on_saliency: dict[str, NDArray]
    """For each of the three names above, `[head]`: the weight left on the saliency token."""
    labels: tuple[str, ...]
    """The entities' names."""


class Overrides(Settings):
    env_config: dict[str, Any] = {}
    channel: dict[str, Any] = {}


class Team:
    """Plays one game at a time, in the game's own forms. Open one with `load`."""

    def __init__(self, path: Any, imports: Collection[str] = ()) -> None:
        self.path, self.imports = path, tuple(imports)
        self.description, weights, self.observation_counts = saved.read(path)
        self.blueprint = self.description.model
        self.agents = tuple(agent.name for agent in self.blueprint.agents)
        self._translator = Translator(self.blueprint, self.description.forms)
        for name in self.blueprint.imported:
            check_allowed(name, self.imports, self.path)
        with torch.random.fork_rng(devices=[]):  # loading must not move the caller's stream
            self._owned = {a.name: self.blueprint.build_policy(a) for a in self.blueprint.owners}
        for agent, policy in self._owned.items():
            state = {name: torch.from_numpy(array) for name, array in weights[agent].items()}
            try:
                policy.load_state_dict(state)
            except RuntimeError as error:
                raise UsageError(
                    f"The weights in {path} no longer fit the model. Use its code as it was in "
                    f"training. {error}"
                ) from None
        pack_policies(self._owned.values())
        self.network = self.blueprint.connect(self._owned).eval()
        self._handed_out: set[str] = set()
        self._env_config = self.description.game.settings
        self._max_cycles: int | None = None
        self.reset()

    def policy(self, agent: str) -> Policy:
        """One agent's networks, in plain torch. Any change to them counts in all that follows."""
        self._handed_out.add(agent)
        return self.network.policies[self._index(agent)]

    def history(self) -> list["Team"]:
        """The teams kept along the way, from the untrained one to this one."""
        teams = (Team(file, self.imports) for file in locate.history_of(self.path))
        return [*(team for team in teams if team.description != self.description), self]

    def under(self, overrides: Mapping[str, Any] | None) -> "Team":
        """The same weights with some of "env_config" and "channel" changed."""
        changes = Overrides.parse(overrides or {})
        team = copy.copy(self)
        team.blueprint = self.blueprint.with_channel(changes.channel)
        team.network = team.blueprint.connect(self._owned).eval()
        team._env_config = self._env_config | changes.env_config
        team.reset()
        return team

    def cut_to(self, decisions: int | None) -> "Team":
        """The same team, whose batched games end an episode after at most so many decisions."""
        team = copy.copy(self)
        team._max_cycles = decisions
        return team

    def make_env(self, **env_config: Any) -> ParallelEnv:
        """The game that the team was trained on, with any settings changed."""
        name, settings = self.description.game.name, self._env_config | env_config
        check_allowed(name, self.imports, self.path)
        if name in registry.OWN_GAMES:
            return registry.make_env(name, settings)
        if self.description.forms is None:
            with closing(registry.make_games(name, self._env_config, 1)) as game:
                game.reset(0)
                self._translator = Translator(self.blueprint, game.forms)
        return MarksLastObservations(registry.make_env(name, settings))

    def make_games(
        self,
        num_envs: int,
        *,
        render: bool = False,
        wrap: Callable[[BatchedGame], BatchedGame] | None = None,
    ) -> BatchedGame:
        """The same game in its batched form. `wrap` gets it whole, with all of its agents."""
        recorded = self.description.game
        check_allowed(recorded.name, self.imports, self.path)
        game = registry.make_games(recorded.name, self._env_config, num_envs, render=render)
        if self._max_cycles:
            game.max_cycles = min(self._max_cycles, game.max_cycles or self._max_cycles)
        game = self.line_up(wrap(game) if wrap else game)
        self.blueprint.check_fits(game)
        if game.version != recorded.version:  # not refused: a saved team must always open
            warnings.warn(
                f"{self.path} was trained on version {recorded.version} of {game.name}, and now "
                f"plays version {game.version}. Its scores may differ.",
                VersionWarning,
                stacklevel=2,
            )
        return game

    def make_actor(self, num_envs: int, seed: Any = None) -> Actor:
        """A player for the batched form."""
        self._notice_edits()
        return Actor(self.blueprint, self.network, num_envs, seed)

    def player(self) -> Player:
        """The team, to play beside or against one that trains."""
        return Player(self.blueprint, self._owned)

    def reset(self, seed: int | None = None) -> None:
        """Forget the last episode. `seed` fixes the channel's noise and dropout."""
        self._actor = self.make_actor(1, seed)

    def act(self, observations: Any, positions: ByAgent | None = None, *, infos: Any = None) -> Any:
        """The best legal action of each agent in `observations`, which holds those that still play.

        Both are in the game's own form: a dict by agent, a tuple of players, or one agent's alone.
        `infos` are needed where they hold the action masks. The games of `make_env` pass them on,
        and mark an agent's last observation, which is then passed over. Only a channel with a
        `range` needs `positions`, which our games give as `env.positions()`.
        """
        self._notice_edits()
        places = None
        if positions is not None:
            named = {str(agent): place for agent, place in positions.items()}
            if any(isinstance(place, Mapping) for place in named.values()):
                raise UsageError("Pass infos by name, as in team.act(observations, infos=infos).")
            places = np.array([[named.get(agent, NOWHERE) for agent in self.agents]])
        given = self._translator.read(observations, infos)
        steps = self._actor.steps(given.observations, given.alive, places, given.legal)
        return self._translator.write(given, self._actor.decide(steps).actions)

    def explain(self, observations: Any) -> dict[Any, Attention]:
        """What each agent attends to in `observations`. The team's state stays as it was."""
        maps, given = {}, self._translator.read(observations, to_act=False)
        for slot, name in given.keys.items():
            policy = self.network.policies[slot]
            found = heatmaps(policy, own_part(given.observations[:, slot], policy.shape).copy())
            if not found:
                raise UsageError(
                    f"{self.blueprint.encoder or 'The relay'} has no attention to show. Train with "
                    "eda3, or run `rllib explain`, which shows occlusion in its place."
                )
            tokens = policy.encoder.tokens
            weights = {kind: heatmap.weights[0] for kind, heatmap in found.items()}
            maps[name] = Attention(
                weights["standard"],
                weights.get("positional"),
                weights.get("class_"),
                {kind: heatmap.on_saliency[0] for kind, heatmap in found.items()},
                tokens.labels if tokens else (),
            )
        return maps

    def _notice_edits(self) -> None:
        if self._handed_out:
            self.network.notice_edits()

    def line_up(self, game: BatchedGame) -> BatchedGame:
        """`game` with the sides of training, and with its other agents playing as they did."""
        if sides := self.description.sides:
            game.sides = resolve(sides, game.agents)
        if not self.description.others:
            return game
        return WithOthers(game, self.agents, self.others.player() if self.others else None)

    @cached_property
    def others(self) -> "Team | None":
        """The saved team that played for the other agents in training, if one did."""
        embedded = self.description.others == "team"
        return Team(saved.others_in(self.path), self.imports) if embedded else None

    def _index(self, agent: str) -> int:
        if agent not in self.agents:
            raise UsageError(f"This team has no agent {agent!r}. {suggest(agent, self.agents)}")
        return self.agents.index(agent)


def check_allowed(name: str, imports: Collection[str], file: Location) -> None:
    """A file must not choose what gets imported: whoever loads it does."""
    module, colon, inner = name.partition(":")
    if colon and module not in imports and name not in registry.EXAMPLES:
        raise UsageError(
            f"{file} needs {name}, and importing runs its code. If you trust it, "
            f"add --import {module}, or imports=[{module!r}] in Python."
        )
    # Otherwise a file could reach any function at all through the module's own imports.
    if "." in inner and "-" not in inner:  # A Gymnasium id ends in a version, as -v1.
        raise UsageError(f"{file} needs {name}, which is not at the top of its module.")


@torch.no_grad()
def heatmaps(policy: Policy, observations: NDArray) -> dict[str, Heatmap]:
    """Whichever of "standard", "positional" and "class_" the encoder has, for `[batch, ...]`."""
    found = policy.encoder.heatmaps(policy.scaled(torch.from_numpy(observations)))
    return {kind: split(policy, weights) for kind, weights in found.items()}


def split(policy: Policy, attention: torch.Tensor) -> Heatmap:
    """An encoder's attention, `[..., head, 1 + token]`, laid out over its tokens."""
    assert policy.encoder.tokens
    weights = attention[..., 1:].unflatten(-1, policy.encoder.tokens.shape)
    return Heatmap(weights.numpy(), attention[..., 0].numpy())


def load(where: Where, imports: Collection[str] = ()) -> Team:
    """Open a team from a run, trial or checkpoint folder, or from its own file, by path or URI.

    A team built on your own game, encoder or channel needs their modules named in `imports`.
    """
    modules = (imports,) if isinstance(imports, str) else tuple(imports)
    for module in modules:
        try:
            import_module(module)
        except ModuleNotFoundError as error:
            raise UsageError(f"Cannot import {module}: {error}. Put it on Python's path.") from None
    return Team(locate.find_team(where), modules)
