"""One decision of one game, from the forms in which the game gives it, and back."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box, Discrete
from numpy.typing import NDArray

from collectgame.adapters.from_gymnasium import AGENT, players_infos
from collectgame.adapters.spaces import usable_masks
from collectgame.forms import Forms, GameForms
from collectgame.padding import common_shape
from collectgame.settings import UsageError, suggest
from rllib_models.networks.blueprint import Blueprint


class Given(NamedTuple):
    """As for a batch of one game: the arrays are `[1, agent, ...]`."""

    keys: dict[int, Any]
    """For the slot of each agent that is to act, what the caller knows it by."""
    container: str
    observations: NDArray
    alive: NDArray
    legal: NDArray | None


class Translator:
    def __init__(self, blueprint: Blueprint, forms: GameForms | None) -> None:
        """A team that has no `forms` on record takes and gives plain arrays and numbers."""
        self.agents, self.forms = blueprint.agents, forms or _plain_forms(blueprint)
        self.slots = {agent.name: slot for slot, agent in enumerate(self.agents)}
        self.each = [self.forms.agents[agent.name] for agent in self.agents]
        self.shape = common_shape(agent.shape for agent in self.agents)
        self.masked = self.forms.masked

    def read(self, observations: Any, infos: Any = None, to_act: bool = True) -> Given:
        """Unless they are `to_act` on, agents that have ended count too, and masks do not."""
        infos = getattr(observations, "infos", None) if infos is None else infos
        ended = getattr(observations, "ended", ()) if to_act else ()
        container, observations, infos = self._by_agent(observations, infos)
        seen = np.zeros((1, len(self.agents), *self.shape), np.float32)
        entries, keys = seen.reshape(len(self.agents), -1), {}
        for key, observation in observations.items():
            if (slot := self.slots.get(name := str(key))) is None:
                if name in self.forms.agents:  # It is one of the others, who did not train.
                    continue
                raise UsageError(f"This team has no agent {key!r}. {suggest(name, self.slots)}")
            if key in ended:
                continue
            try:
                array = self.each[slot].encode(observation)
            except UsageError as error:
                raise UsageError(
                    f"The observation of {key} {error} Build the game with team.make_env()."
                ) from None
            entries[slot, : array.size], keys[slot] = array.ravel(), key
        if not (finite := np.isfinite(entries)).all():
            agent = self.agents[int(finite.all(1).argmin())].name
            raise UsageError(f"The observation of {agent} holds NaN or infinity.")
        alive = np.array([[slot in keys for slot in range(len(self.agents))]])
        wanted = to_act and (self.masked or infos)
        legal = self._legal(keys, observations, infos, alive) if wanted else None
        keys = {slot: key for slot, key in keys.items() if alive[0, slot]}
        return Given(keys, container, seen, alive, legal)

    def write(self, given: Given, actions: NDArray) -> Any:
        """`actions` are `[1, agent, ...]`."""
        chosen = {}
        for slot, key in given.keys.items():
            forms, own = self.each[slot], actions[0, slot]
            chosen[key] = forms.decode(own) if forms.start is None else own.item(0) + forms.start
        if given.container == "single":
            return chosen[AGENT]
        if given.container == "tuple":
            return tuple(chosen.get(name) for name in self.forms.agents)
        return chosen

    def _by_agent(self, observations: Any, infos: Any) -> tuple[str, Mapping[Any, Any], Any]:
        container, names = self.forms.container, list(self.forms.agents)
        if isinstance(observations, Mapping) and (container != "single" or AGENT in observations):
            return "dict", observations, infos
        if container == "single":
            return container, {AGENT: observations}, infos and {AGENT: infos}
        if container == "tuple" and len(observations) == len(names):
            by_name = dict(zip(names, observations, strict=True))
            return container, by_name, infos and players_infos(names, infos)
        wanted = "a dict of observations by agent" if container == "dict" else "each player's view"
        raise UsageError(
            f"Give {wanted}, not a {type(observations).__name__} like this one, as in "
            "`observations, infos = env.reset()`."
        )

    def _legal(
        self, keys: dict[int, Any], observations: Any, infos: Any, alive: NDArray
    ) -> NDArray | None:
        parts = {a.name: forms.counts for a, forms in zip(self.agents, self.each, strict=True)}
        legal = np.ones((*alive.shape, max(map(sum, parts.values()))), bool)
        for slot, key in keys.items():
            if self.each[slot].mask == "info" and infos is None:
                raise UsageError(
                    "This game gives action masks in its infos. Pass them too, as in "
                    "team.act(observations, infos=infos)."
                )
            try:
                own = self.each[slot].legal(observations[key], (infos or {}).get(key))
            except UsageError as error:
                raise UsageError(f"{key} {error}") from None
            if own is not None:
                alive[0, slot] = own.any()  # Games give such a mask to an agent that has ended.
                legal[0, slot, : len(own)] = own
        return None if legal.all() else usable_masks("the game", parts, legal, alive)


def _plain_forms(blueprint: Blueprint) -> GameForms:
    each = {}
    for agent in blueprint.agents:
        size, shape = agent.actions.size, agent.actions.shape
        moves = Discrete(size) if shape is None else Box(-1, 1, shape)
        each[agent.name] = Forms.of(Box(-1, 1, agent.shape), moves)
    return GameForms(agents=each)
