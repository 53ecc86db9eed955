"""A team some of whose agents come from other teams, or act at random.

A partner with the team's own model joins the team's network, where it hears and is heard like any
other member. Any other partner plays from within the game, which it may do only if no message would
have to pass between it and a stranger.
"""

import copy
import warnings
from collections.abc import Mapping, Sequence
from contextlib import closing
from functools import partial
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from collectgame.batched import BatchedGame, Mask, Outcome
from collectgame.settings import UsageError, located
from collectgame.sides import matching, side_numbers
from collectgame.wrappers import GameWrapper
from rllib_models import VersionWarning
from rllib_models.networks.policy import pack_policies
from rllib_models.play.actor import Actor
from rllib_models.play.others import Guest, Player, WithOthers
from rllib_models.play.team import Team

Partners = Mapping[str, Team | Literal["random"]]
Seats = dict[str, Team | None]
"""For each agent, the team that plays it, or None where it acts at random."""


class MixedTeam:
    """`team` with `partners`, in the team's game and under the team's channel."""

    def __init__(
        self, team: Team, partners: Partners, epsilon: float = 0.0, explore: bool = False
    ) -> None:
        with closing(team.make_games(1)) as game:
            whole = game.game if isinstance(game, WithOthers) else game
            sides = dict(zip(whole.agents, side_numbers(whole.sides, whole.agents), strict=True))
        replaced = _seats(partners, list(sides))
        seats = {agent: team if agent in team.agents else team.others for agent in sides} | replaced
        strangers = [partner for partner in dict.fromkeys(replaced.values()) if partner]
        for partner in strangers:
            _check_game(team, partner, explore)
        alike = [team, *(partner for partner in strangers if not _differences(team, partner))]
        joined = {a: seat for a in team.agents if (seat := seats[a]) and seat in alike}
        _check_messages(team, seats, sides, list(replaced), list(joined))

        self.team, self._player = team, _joined(team, joined).divided({a: sides[a] for a in joined})
        self.blueprint = self._player.blueprint
        apart = {agent: partner for agent, partner in replaced.items() if agent not in joined}
        self._wrap = partial(_WithPartners, apart, sides, epsilon, explore)

    def make_games(self, num_envs: int) -> BatchedGame:
        return self.team.make_games(num_envs, wrap=self._wrap)

    def make_actor(self, num_envs: int, seed: Any) -> Actor:
        return self._player.make_actor(num_envs, seed)


class _WithPartners(GameWrapper):
    """A game that sets aside the actions it is given for the agents in `seats`."""

    def __init__(
        self,
        seats: Seats,
        sides: Mapping[str, int],
        epsilon: float,
        sample: bool,
        game: BatchedGame,
    ) -> None:
        super().__init__(game)
        self.exploration = epsilon, sample
        self.guests: list[tuple[Guest | None, list[int]]] = []
        for partner in dict.fromkeys(seats.values()):
            own, guest = [agent for agent in seats if seats[agent] is partner], None
            if partner:
                with located(partner.path):
                    guest = Guest(game, partner.player().divided({a: sides[a] for a in own}))
            self.guests.append((guest, [game.agents.index(agent) for agent in own]))

    def start(self, seeds: NDArray[np.uint64] | None) -> None:
        super().start(seeds)
        if seeds is not None:  # The game within, and any others, have generators of these seeds.
            self.rng = np.random.default_rng([*seeds.tolist(), 2])
        for guest, _ in self.guests:
            if guest:
                guest.start(self.rng)

    def restart(self, which: Mask) -> None:
        super().restart(which)
        self._restart_guests(which)

    def play(self, actions: NDArray) -> Outcome:
        actions = actions.copy()
        for guest, slots in self.guests:
            theirs = self.action_format.random(self.rng, self.legal())
            if guest:
                guest.act(theirs, *self.exploration)
            actions[:, slots] = theirs[:, slots]
        outcome = self.game.advance(actions)
        if outcome.skipped is not None:
            self._restart_guests(outcome.skipped)
        return outcome

    def _restart_guests(self, which: Mask) -> None:
        for guest, _ in self.guests:
            if guest:
                guest.restart(which)


def _seats(partners: Partners, agents: Sequence[str]) -> Seats:
    seats: Seats = {}
    for pattern, partner in partners.items():
        if not isinstance(partner, Team) and partner != "random":
            raise UsageError(
                f"The partner {partner!r:.60} is neither a team nor 'random'. Open it with "
                "rllib_models.load first."
            )
        for agent in matching([str(pattern)], agents, "partner"):
            if agent in seats:
                raise UsageError(f"{agent} is given two partners. Name it once.")
            if isinstance(partner, Team) and agent not in partner.agents:
                raise UsageError(
                    f"{partner.path} has no agent {agent}. It has {', '.join(partner.agents)}."
                )
            seats[agent] = partner if isinstance(partner, Team) else None
    return seats


def _check_game(team: Team, partner: Team, explore: bool) -> None:
    ours, theirs = team.description.game, partner.description.game
    if ours.name != theirs.name:
        raise UsageError(
            f"{partner.path} was trained on {theirs.name}, and cannot join a team of {ours.name}."
        )
    if explore and not partner.blueprint.head.is_policy:
        raise UsageError(
            f"{partner.path} is a Q-learning team, and has no policy to sample from. Explore with "
            "epsilon."
        )
    # Only the game knows whether a setting changes what an observation means.
    own, other = ({**game.settings, "version": game.version} for game in (ours, theirs))
    if team.network.link and partner.network.link:
        for settings, each in ((own, team), (other, partner)):
            trained = each.description.model.channel
            settings |= dict(trained.conditions) if trained else {}
    if changed := [name for name in own | other if own.get(name) != other.get(name)]:
        warnings.warn(
            f"{partner.path} was trained on {theirs.name} with another {', '.join(changed)} than "
            "the team that it joins. It may score badly for that reason alone.",
            VersionWarning,
            stacklevel=4,
        )


def _differences(team: Team, partner: Team) -> list[str]:
    """In words, the parts of their models that keep two teams from being one network."""
    words = {"agents": "agents or their encoders' settings"}
    return [words.get(part, part) for part in team.blueprint.differences(partner.blueprint)]


def _check_messages(
    team: Team,
    seats: Seats,
    sides: Mapping[str, int],
    replaced: Sequence[str],
    joined: Sequence[str],
) -> None:
    """Refuse to seat an agent beside one whose messages it should get, and cannot."""
    for agent in replaced:
        for mate in (a for a in seats if sides[a] == sides[agent] and seats[a] is not seats[agent]):
            partner, other = seats[agent], seats[mate]
            if other is None or {agent, mate} <= {*joined}:
                continue
            if not (_talks(partner, agent, mate) or _talks(other, agent, mate)):
                continue
            if agent not in team.agents and mate not in team.agents:
                raise UsageError(
                    f"{agent} and {mate} did not train with this team, and they talk to each "
                    "other. Give both to one partner."
                )
            if partner is not None:  # One that acts at random is silent, and that is all it does.
                raise UsageError(
                    f"{agent} of {partner.path} cannot play beside {mate} of {other.path}: "
                    f"{_obstacle(team, partner, other)}"
                )


def _talks(team: Team | None, agent: str, mate: str) -> bool:
    if team is None or (link := team.network.link) is None or not {agent, mate} <= {*team.agents}:
        return False
    return bool(link.teammates[team.agents.index(agent), team.agents.index(mate)])


def _obstacle(team: Team, first: Team, second: Team) -> str:
    if (first.network.link is None) != (second.network.link is None):
        return "only one of the two teams talks. Pair teams that both talk, or that both do not."
    parts = dict.fromkeys(_differences(team, first) + _differences(team, second))
    return (
        f"they would exchange messages, and the models differ in their {' and '.join(parts)}. "
        "Pair teams that were trained with the same model."
    )


def _joined(team: Team, seats: Mapping[str, Team]) -> Player:
    """`team`, with each agent of `seats` as its own team trained it."""
    own = {
        agent: seats.get(agent, team).network.policies[index]
        for index, agent in enumerate(team.agents)
    }
    # Copies can be laid side by side in memory without disturbing the teams that they come from.
    policies = copy.deepcopy(own)
    pack_policies(dict.fromkeys(policies.values()))
    agents = tuple(a.model_copy(update={"policy": a.name}) for a in team.blueprint.agents)
    return Player(team.blueprint.model_copy(update={"agents": agents}), policies)
