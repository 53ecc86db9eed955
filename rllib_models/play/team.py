"""A trained team, opened without Ray."""

import copy
import warnings
from collections.abc import Collection, Mapping
from importlib import import_module
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from pettingzoo import ParallelEnv

from collectgame import registry
from collectgame.batched import BatchedGame
from collectgame.last_observations import MarksLastObservations
from collectgame.padding import common_shape, own_part
from collectgame.settings import Settings, UsageError, suggest
from rllib_models import VersionWarning, saved
from rllib_models.networks.channel import Steps
from rllib_models.networks.policy import Policy, pack_policies
from rllib_models.play.actor import Actor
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
    """Plays one game at a time, with PettingZoo's dicts in and out. Open one with `load`."""

    def __init__(self, path: Location, imports: Collection[str] = ()) -> None:
        self.path, self.imports = path, tuple(imports)
        self.description, weights, self.observation_counts = saved.read(path)
        self.blueprint = self.description.model
        self.agents = tuple(agent.name for agent in self.blueprint.agents)
        self._slot_shape = common_shape(agent.shape for agent in self.blueprint.agents)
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

    def make_env(self, **env_config: Any) -> ParallelEnv:
        """The game that the team was trained on, with any settings changed."""
        check_allowed(self.description.game.name, self.imports, self.path)
        env = registry.make_env(self.description.game.name, self._env_config | env_config)
        return (
            env if self.description.game.name in registry.OWN_GAMES else MarksLastObservations(env)
        )

    def make_games(self, num_envs: int, *, render: bool = False) -> BatchedGame:
        """The same game in its batched form."""
        recorded = self.description.game
        check_allowed(recorded.name, self.imports, self.path)
        game = registry.make_games(recorded.name, self._env_config, num_envs, render=render)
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

    def reset(self, seed: int | None = None) -> None:
        """Forget the last episode. `seed` fixes the channel's noise and dropout."""
        self._actor = self.make_actor(1, seed)

    def act(self, observations: ByAgent, positions: ByAgent | None = None) -> dict[str, Any]:
        """The best action of each agent in `observations`, which holds those that still play.

        The games of `make_env` mark an agent's last observation, which is then passed over.
        Only a channel with a `range` needs `positions`, which our games give as `env.positions()`.
        """
        self._notice_edits()
        ended = getattr(observations, "ended", ())
        observations = {a: x for a, x in self._checked(observations).items() if a not in ended}
        actions = self._actor.decide(self._steps(observations, positions)).actions
        chosen = {}
        for name in observations:
            index = self._index(name)
            shape = self.blueprint.agents[index].actions.shape
            chosen[name] = (
                actions.item(index) if shape is None else own_part(actions[:, index], shape)[0]
            )
        return chosen

    def explain(self, observations: ByAgent) -> dict[str, Attention]:
        """What each agent attends to in `observations`. The team's state stays as it was."""
        maps = {}
        for name, observation in self._checked(observations).items():
            policy = self.network.policies[self._index(name)]
            found = heatmaps(policy, observation[None].copy())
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

    def _steps(self, observations: dict[str, NDArray], positions: ByAgent | None) -> Steps:
        slots = np.zeros((1, len(self.agents), *self._slot_shape), np.float32)
        for name, observation in observations.items():
            own_part(slots[:, self._index(name)], observation.shape)[0] = observation
        alive = np.array([[name in observations for name in self.agents]])
        places = None if positions is None else np.array([[positions[a] for a in self.agents]])
        return self._actor.steps(slots, alive, places)

    def _index(self, agent: str) -> int:
        if agent not in self.agents:
            raise UsageError(f"This team has no agent {agent!r}. {suggest(agent, self.agents)}")
        return self.agents.index(agent)

    def _checked(self, observations: ByAgent) -> dict[str, NDArray]:
        if not isinstance(observations, Mapping):
            raise UsageError(
                f"Give a dict of observations by agent, not a {type(observations).__name__}, "
                "as in `observations, infos = env.reset()`."
            )
        arrays = {}
        for agent, seen in observations.items():
            arrays[agent] = array = np.asarray(seen, np.float32)
            if array.shape != (shape := self.blueprint.agents[self._index(agent)].shape):
                raise UsageError(
                    f"The observation of {agent} has shape {array.shape}, but it was trained on "
                    f"{shape}. Build the game with team.make_env()."
                )
            if not np.isfinite(array).all():
                raise UsageError(f"The observation of {agent} holds NaN or infinity.")
        return arrays


def check_allowed(name: str, imports: Collection[str], file: Location) -> None:
    """A file must not choose what gets imported: whoever loads it does."""
    module, colon, inner = name.partition(":")
    if colon and module not in imports:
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
    found = policy.encoder.heatmaps(torch.from_numpy(observations))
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
