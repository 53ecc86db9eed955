"""Who matters: the return that is lost when one agent alone is hampered, on the same episodes."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from collectgame.sides import members
from rllib_models.explain.budgets import importance_budget, spread_over
from rllib_models.explain.decisions import Arrays, Decisions, Sample
from rllib_models.explain.hampering import MUTED, RANDOM, SHUFFLED, Handicap, play_hampered
from rllib_models.explain.intervals import Interval, interval
from rllib_models.explain.messages import arrivals, differ, messages_in, senders
from rllib_models.explain.skipping import NotApplicable
from rllib_models.explain.verdicts import Verdict, can_show_none, extent, listed, side
from rllib_models.play.team import Team

NEGLIGIBLE = 0.1
"""A loss counts as none if its whole interval is within this share of its side's greatest loss."""
NO_LOSS_SEEN = "no loss seen"
"""In place of "idle", where too little was played to say that."""
_WHEN = {RANDOM: "acts at random", MUTED: "is muted", SHUFFLED: "has its messages shuffled"}


@dataclass(frozen=True)
class Importance:
    losses: dict[str, Arrays]
    """For each agent and handicap, `[episode]`: its side's return intact, minus that hampered.

    A handicap that could change nothing, or that the budget did not reach, is missing.
    """
    sides: dict[str, str]
    """The side of each agent."""
    episodes: int
    cut: int | None = None
    """The decisions after which episodes were ended early, if they were."""

    @cached_property
    def scores(self) -> dict[str, dict[str, Interval]]:
        return {a: {name: interval(x) for name, x in own.items()} for a, own in self.losses.items()}

    @cached_property
    def joint_scores(self) -> dict[str, dict[str, Interval]]:
        """Widened for the number of agents. Among many, some of the `scores` miss by chance."""
        among = sum(map(bool, self.losses.values()))
        return {
            agent: {name: interval(x, among=among) for name, x in own.items()}
            for agent, own in self.losses.items()
        }

    @cached_property
    def findings(self) -> dict[str, str]:
        return {agent: self._finding(agent) for agent in self.losses}

    @property
    def handicaps(self) -> list[str]:
        """Those that any agent was given."""
        return [name for name in _WHEN if any(name in own for own in self.losses.values())]

    @property
    def number_format(self) -> str:
        largest = max(abs(x.estimate) for own in self.scores.values() for x in own.values())
        return "z,.1f" if largest >= 10 else "z.2f"

    @property
    def verdict(self) -> Verdict:
        tested = {a: finding for a, finding in self.findings.items() if self.losses[a]}
        idle, harmful = (
            [a for a in tested if tested[a] == x] for x in ("idle", "worse than random")
        )
        count = sum(finding.endswith("matter") for finding in tested.values())
        if harmful:
            verb = "does" if len(harmful) == 1 else "do"
            headline = f"{listed(harmful)} {verb} worse than random play"
            if self.cut:  # What costs return early may pay later.
                headline += f" in the first {self.cut} steps"
            return Verdict("unknown" if self.cut else "bad", headline, self._reason(harmful))
        if idle:
            verb = "is" if len(idle) == 1 else "are"
            return Verdict("mixed", f"{listed(idle)} {verb} idle", self._reason())
        if count == len(self.losses):
            return Verdict("good", "Every agent matters", self._reason())
        if count:
            verb = "is" if count == 1 else "are"
            headline = f"{count} of {len(tested)} agents {verb} shown to matter"
            return Verdict("mixed", headline, self._reason())
        return Verdict("unknown", "No agent is shown to matter", self._reason())

    def summary(self) -> dict[str, Any]:
        agents = {
            agent: {"side": self.sides[agent], "finding": self.findings[agent]}
            | {name: own.get(name) for name in self.handicaps}
            for agent, own in self.scores.items()
        }
        played = {"episodes": self.episodes, "cut": self.cut}
        return {"verdict": self.verdict, **played, "agents": agents}

    def _finding(self, agent: str) -> str:
        if not (own := self.joint_scores[agent]):
            return "not tested"
        sides = {name: side(loss) for name, loss in own.items()}
        acts = sides.get(RANDOM) == "above"
        # As for the whole team, neither silence nor wrong messages are evidence enough alone.
        talks = sides.get(MUTED) == sides.get(SHUFFLED) == "above"
        if acts or talks:
            return f"its {' and '.join(['actions'] * acts + ['messages'] * talks)} matter"
        if sides.get(RANDOM) == "below":
            return "worse than random"
        # Where nobody is shown to matter, even a loss of 0 proves nothing.
        mates = [x for a, x in self.joint_scores.items() if self.sides[a] == self.sides[agent]]
        shown = [loss.estimate for x in mates for loss in x.values() if side(loss) == "above"]
        reach = max(abs(bound or 0) for loss in own.values() for bound in loss)
        if not shown or reach > NEGLIGIBLE * max(shown):
            return "undecided"
        # An agent that seldom has a choice, or is seldom heard, may have been spared that test.
        complete = RANDOM in own and (MUTED in own or not any(MUTED in x for x in mates))
        return "idle" if complete and can_show_none(self.episodes, self.cut) else NO_LOSS_SEEN

    def _reason(self, harmful: Sequence[str] = ()) -> str:
        each = [(x, agent, name) for agent, own in self.scores.items() for name, x in own.items()]
        if harmful:
            each = [found for found in each if found[1] in harmful and found[2] == RANDOM]
        loss, agent, name = (min if harmful else max)(each, key=lambda found: found[0].estimate)
        reason = (
            f"Over {extent(self.episodes, self.cut)}, the return lost when {agent} {_WHEN[name]} "
            f"is {loss:{self.number_format}}."
        )
        reason += " A loss below 0 is a gain." if harmful else " No other loss there is greater."
        if unseen := [a for a, finding in self.findings.items() if finding == NO_LOSS_SEEN]:
            reason += (
                f" No loss was seen for {listed(unseen)}, but too little was tried to rule one out."
            )
        if missed := sum(not own for own in self.losses.values()):
            reason += f" Not tested: {missed} of {len(self.losses)} agents."
        return reason


def importance(
    team: Team,
    played: Sample,
    episodes: int | None = None,
    seed: int = 0,
    epsilon: float = 0.0,
    explore: bool = False,
    on_progress: Callable[[float], None] = lambda share: None,
) -> Importance:
    """`played` gives the messages for shuffling. `episodes`, if given, are played whole."""
    if len(team.agents) < 2:
        raise NotApplicable("The team has only one agent.")
    plan = importance_budget(team, episodes, int(played.figures["episode_len"].max()))
    possible = _possible_handicaps(team, played.decisions, plan.cut)
    chosen = spread_over([agent for agent, own in enumerate(possible) if own], plan.agents)
    if not chosen:
        raise NotApplicable("No agent was seen to have a choice of actions, or to be heard.")
    with closing(team.make_games(1)) as game:
        sides = {i: name for name, own in members(game.sides, game.agents).items() for i in own}

    losses: dict[str, Arrays] = {agent: {} for agent in team.agents}
    terms = played.decisions, plan.episodes, seed, epsilon, explore
    for first in range(0, len(chosen), plan.together):
        group = chosen[first : first + plan.together]
        handicaps = [Handicap(name, agent) for agent in group for name in possible[agent]]

        def report(share: float, first: int = first, size: int = len(group)) -> None:
            on_progress((first + share * size) / len(chosen))

        figures = play_hampered(team.cut_to(plan.cut), handicaps, *terms, report)
        for variant, (name, agent) in enumerate(handicaps, 1):
            returns = figures.get(f"{sides[agent]}_return", figures["episode_return"])
            losses[team.agents[agent]][name] = returns[0] - returns[variant]
    by_name = {agent: sides[index] for index, agent in enumerate(team.agents)}
    return Importance(losses, by_name, plan.episodes, plan.cut)


def _possible_handicaps(team: Team, decisions: Decisions, cut: int | None) -> list[list[str]]:
    """For each agent, those that would have changed something in `decisions`."""
    early = decisions.episode_step < (cut or np.inf)
    # A large team keeps so few decisions that none may be early.
    early |= not early.any()
    heard, varied = np.zeros((2, len(team.agents)), bool)
    if team.network.link:
        heard[:] = arrivals(team, decisions)[early].any((0, 1))
        varied[:] = _messages_vary(team, decisions)
    possible = []
    for index in range(len(team.agents)):
        free = decisions.alive[:, index] & (
            decisions.legal(index).sum(1) > _fewest_legal(team, index)
        )
        tests = {
            RANDOM: free[early].any(),
            MUTED: heard[index],
            SHUFFLED: heard[index] & varied[index],
        }
        possible.append([name for name, changes in tests.items() if changes])
    return possible


def _fewest_legal(team: Team, agent: int) -> int:
    """How many of its head's outputs are legal when an agent has no choice."""
    actions = team.blueprint.agents[agent].actions
    if actions.shape is not None:
        return 0
    return len(actions.parts) if actions.parts and team.blueprint.head.is_policy else 1


def _messages_vary(team: Team, decisions: Decisions) -> NDArray:
    """`[sender]`"""
    sent, traces = senders(team, decisions), decisions.traces
    first, varied = messages_in(traces, sent.argmax(0)[None]), np.zeros(len(team.agents), bool)
    for row in np.flatnonzero(sent.any(1)):
        varied |= differ(messages_in(traces, np.array([[row]])), first)[0] & sent[row]
        if varied.all():
            break
    return varied
