"""What a message says, and whether anyone acts on that.

The two are measured apart, since a message often carries what no receiver reads (Lowe et al., "On
the Pitfalls of Measuring Emergent Communication", 2019).
"""

from collections.abc import Callable, Sequence
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray

from collectgame.sides import matching
from rllib_models.explain.backgrounds import layouts
from rllib_models.explain.budgets import MOST_SENDERS, opening_budget, spread_over, use_budget
from rllib_models.explain.decisions import over_episodes
from rllib_models.explain.intervals import UNTESTED, interval
from rllib_models.explain.messages import PARTS, have_a_choice, link_of, replace_messages
from rllib_models.explain.openings import Openings, Rerun, record, rerun
from rllib_models.explain.probe import compare, temperature_of
from rllib_models.explain.readout import fitted_r2, held_out_r2
from rllib_models.explain.skipping import NotApplicable
from rllib_models.explain.topics import Content, Topic, Use
from rllib_models.explain.variables import Variable, variables
from rllib_models.networks.channel import Steps
from rllib_models.networks.policy import pack_policies
from rllib_models.networks.team import TeamNetwork
from rllib_models.play.team import Team


def content(
    team: Team,
    episodes: int | None = None,
    seed: int = 0,
    epsilon: float = 0.0,
    explore: bool = False,
    temperature: float | None = None,
    on_progress: Callable[[float], None] = lambda share: None,
    senders: Sequence[str] | None = None,
) -> Content:
    """Probe the messages of `senders`, which are names or patterns. By default, up to 8 are."""
    link = link_of(team)
    openings = record(team, *opening_budget(team, episodes, seed), seed, epsilon, explore)
    (length, episodes, _), spoke = openings.acting.shape, openings.sent
    talkers = {team.agents[i] for own in team.blueprint.sides if len(own) > 1 for i in own}
    able = [a for i, a in enumerate(team.agents) if a in talkers and spoke[..., i].any(0).sum() > 1]
    chosen = (
        spread_over(able, MOST_SENDERS) if senders is None else matching(senders, able, "senders")
    )
    if not chosen:
        raise NotApplicable(f"No message was due to arrive in the first {length} decisions.")

    trained, untrained = (
        rerun(network, openings.steps).messages.reshape(*spoke.shape, -1)
        for network in (team.make_actor(1).network, _untrained(team, seed))
    )
    observed = {
        agent.name: variables(agent.shape, layout)
        for agent, layout in zip(team.blueprint.agents, layouts(team), strict=True)
        if agent.name in chosen
    }
    topics = {}
    for sender, own in observed.items():
        index = team.agents.index(sender)
        messages = trained[:, :, index], untrained[:, :, index]
        topics[sender] = _read(openings, index, own, messages, link.latency)

    trials = _trials(topics, observed)
    usual = round(openings.acting.any(-1).sum(0).mean())
    use_episodes, most = use_budget(team, episodes, (usual + length) // 2, len(trials))
    tested, trials = _Use(team, openings.first(use_episodes), temperature), trials[:most]
    for done, (sender, topic, variable) in enumerate(trials):
        on_progress(done / len(trials))
        topic.use, topic.peak = tested.of(team.agents.index(sender), variable)
        topic.use_episodes = use_episodes
        if topic.use and not link.observation_size:
            topic.routes = {"hidden": Use(topic.use, topic.peak)}
    # The routes take four passes. They are traced for all that a verdict may name first.
    used = sorted((x for x in trials if x[1].users), key=lambda x: x[1].interest, reverse=True)
    traced = set()
    for rank, (sender, topic, variable) in enumerate(used if link.observation_size else ()):
        if sender not in traced or rank < most // 8:
            topic.routes = tested.by_route(team.agents.index(sender), variable)
            traced.add(sender)
    for found in topics.values():
        found.sort(key=lambda topic: topic.interest, reverse=True)
    left_out = tuple(agent for agent in able if agent not in chosen)
    return Content(episodes, use_episodes, length, openings.cut, topics, left_out)


def _untrained(team: Team, seed: int) -> TeamNetwork:
    """The team with new weights. Its scales stay, since they are set before training."""
    blueprint = team.blueprint
    with torch.random.fork_rng(devices=[]):
        # Not `seed` itself, with which the team may have been initialised.
        torch.manual_seed(np.random.default_rng(seed).integers(2**31))
        owned = {agent.name: blueprint.build_policy(agent) for agent in blueprint.owners}
    for name, policy in owned.items():
        if policy.scaler and (scaler := team.network.policies[team.agents.index(name)].scaler):
            policy.scaler.load_state_dict(scaler.state_dict())
    pack_policies(owned.values())
    return blueprint.connect(owned).eval()


def _read(
    openings: Openings,
    sender: int,
    observed: Sequence[Variable],
    messages: tuple[NDArray, NDArray],
    latency: int,
) -> list[Topic]:
    """Probe the trained and the untrained `messages`, `[time, episode, entry]`, of `sender`.

    The topics of `observed` come first, in their order.
    """
    spoke = openings.sent[..., sender]
    time, episode = np.nonzero(spoke)
    described = time - latency, episode
    seen = openings.steps.observations[:, :, sender].flatten(2).numpy()
    targets: list[tuple[Variable, Literal["observation", "state"], NDArray]] = [
        (variable, "observation", variable.values(seen)[described]) for variable in observed
    ]
    # A state often repeats the observations, and what it adds is all that is of interest here.
    known = {entry.tobytes() for *_, values in targets for entry in values.T}
    for variable, every in openings.state:
        values = every[described]
        if any(np.ptp(entry) and entry.tobytes() not in known for entry in values.T):
            targets.append((variable, "state", values))

    together = np.hstack([values for *_, values in targets])
    ends = np.cumsum([len(variable.entries) for variable, *_ in targets])[:-1]
    scores = (np.split(held_out_r2(x[spoke], together, episode), ends, 1) for x in messages)
    ceilings = np.split(np.nan_to_num(fitted_r2(messages[0][spoke], together)), ends)
    topics = []
    for (variable, source, _), ceiling, trained, untrained in zip(
        targets, ceilings, *scores, strict=True
    ):
        best = np.nan_to_num(trained.mean(0), nan=-np.inf).argmax()
        ours, theirs = trained[:, best], untrained[:, best]
        r2 = [UNTESTED if np.isnan(x[0]) else interval(x) for x in (ours, theirs, ours - theirs)]
        named = variable.name, source, variable.entries[best]
        topics.append(Topic(*named, r2[0], r2[1], r2[2], float(ceiling.max()), openings.cut))
    return topics


def _trials(
    topics: dict[str, list[Topic]], observed: dict[str, list[Variable]]
) -> list[tuple[str, Topic, Variable]]:
    """The uses to test, in order: every sender's best read variable, and then its next."""
    trials = []
    for sender, own in observed.items():
        pairs = zip(topics[sender], own, strict=False)
        ranked = sorted(pairs, key=lambda pair: pair[0].interest, reverse=True)
        trials += [
            (rank, (sender, topic, variable))
            for rank, (topic, variable) in enumerate(ranked)
            if topic.content.tested
        ]
    return [trial for _, trial in sorted(trials, key=lambda ranked: ranked[0])]


class _Use:
    """Goes through the openings again with one variable of one sender taken from another episode.

    It is replaced from the first decision on. A change in one decision alone would be lost on a
    sender or a receiver that remembers. All else that anyone observed stays as it was.
    """

    def __init__(self, team: Team, openings: Openings, temperature: float | None) -> None:
        self.team, self.openings, self.network = team, openings, team.make_actor(1).network
        self.real = rerun(self.network, openings.steps)
        self.temperature = temperature or temperature_of(
            team, [x.numpy()[openings.acting[..., i]] for i, x in enumerate(self.real.preferences)]
        )

    def of(self, sender: int, variable: Variable) -> Use:
        """The change in p of each receiver that got a message made from other values."""
        steps, told = self._edit(sender, variable)
        return self._changes(rerun(self.network, steps), told) if told.any() else Use({}, {})

    def by_route(self, sender: int, variable: Variable) -> dict[str, Use]:
        """The same if only one part of the sender's messages is made from the other values."""
        (edited, told), steps = self._edit(sender, variable), self.openings.steps
        real, other = (rerun(self.network, x, sender).parts for x in (steps, edited))
        replaced = np.zeros_like(self.openings.acting)
        replaced[..., sender] = True
        mixed = ((route, real | {part: other[part]}) for route, part in PARTS.items())
        return {
            route: self._changes(rerun(self.network, replace_messages(steps, replaced, x)), told)
            for route, x in mixed
        }

    def _edit(self, sender: int, variable: Variable) -> tuple[Steps, NDArray]:
        """The edited steps, and `[time, episode, receiver]` whom the edit has reached by then."""
        steps, acting = self.openings.steps, self.openings.acting
        observations = steps.observations.clone()
        seen = observations.numpy().reshape(*acting.shape, -1)[:, :, sender]
        real, present = seen[..., variable.where], acting[..., sender]
        other = np.roll(real, 1, 1)
        edited = present & np.roll(present, 1, 1) & (other != real).any(-1)
        seen[..., variable.where] = np.where(edited[..., None], other, real)

        # What the roll brings round to the start falls where nothing arrives.
        made = np.roll(np.logical_or.accumulate(edited), link_of(self.team).latency, 0)
        arrived = made[..., None] & self.openings.arrived[..., sender] & have_a_choice(self.team)
        return steps._replace(observations=observations), np.logical_or.accumulate(arrived) & acting

    def _changes(self, again: Rerun, told: NDArray) -> Use:
        found = Use({}, {})
        for receiver in np.flatnonzero(told.any((0, 1))):
            counted, agent = told[..., receiver], self.team.agents[receiver]
            before, after = (
                x.preferences[receiver][torch.tensor(counted)] for x in (self.real, again)
            )
            policy, changes = self.network.policies[receiver], np.zeros(counted.shape)
            changes[counted] = compare(policy, before, after[:, None], self.temperature)[0]
            found.change[agent] = over_episodes(changes[counted], np.nonzero(counted)[1])
            found.peak[agent] = interval(changes.max(0)[counted.any(0)])
        return found
