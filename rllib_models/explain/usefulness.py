"""What the messages are worth: the return on the same episodes as the channel is spoilt."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from collectgame.settings import UsageError
from rllib_models.explain.decisions import Arrays, Decisions
from rllib_models.explain.hampering import Hampered
from rllib_models.explain.intervals import Interval, difference, interval
from rllib_models.explain.messages import NEVER_ARRIVED, NO_MESSAGES, arrivals
from rllib_models.explain.skipping import NotApplicable
from rllib_models.explain.verdicts import Verdict, side
from rllib_models.play.evaluation import evaluate
from rllib_models.play.team import Team

SILENT = "trained without"


@dataclass(frozen=True)
class Usefulness:
    returns: Arrays
    """Each `[episode]`, on paired seeds: "intact", "muted", "shuffled", "noised" and `SILENT`."""
    curves: dict[str, dict[float, NDArray]]
    """For "noise" and "dropout", the returns `[episode]` at each level."""
    intact: dict[str, float]
    """The level of each in the team's own channel."""
    cut: int | None = None
    """The decisions after which episodes were ended early, if they were."""
    arrived: bool = True
    """Whether any message reached another agent. If not, muting and shuffling changed nothing."""

    @cached_property
    def scores(self) -> dict[str, dict[str, Interval]]:
        """For each condition, the return and its paired difference from "intact"."""
        intact = self.returns["intact"]
        return {
            name: {"return": interval(x), "difference": difference(x, intact, paired=True)}
            for name, x in self.returns.items()
        }

    @property
    def verdict(self) -> Verdict | None:
        if "shuffled" not in self.returns:
            return None
        if not self.arrived:
            return Verdict("unknown", "The messages are not tested", NEVER_ARRIVED)
        shuffled, muted = (self.scores[name]["difference"] for name in ("shuffled", "muted"))
        reason = (
            f"Shuffling them changes the return by {shuffled:+z.1f}, and muting by {muted:+z.1f}."
        )
        reason += f" Episodes are cut to {self.cut} decisions." if self.cut else ""
        # Neither loss is enough alone. Training may never have met silence, and a team that wrong
        # messages mislead may do as well with none.
        match side(shuffled), side(muted):
            case "below", "below":
                return Verdict("good", "The messages help", reason)
            case (_, "above") | ("above", _):
                how = "without its" if side(muted) == "above" else "with wrong"
                headline = f"The team does better {how} messages"
                if self.cut:  # What costs return early may pay later.
                    return Verdict("unknown", f"{headline} in the first {self.cut} steps", reason)
                return Verdict("bad", headline, reason)
            case "below", _:
                return Verdict("mixed", "Wrong messages hurt, but silence is not shown to", reason)
            case _, "below":
                return Verdict("mixed", "Silence hurts, but content is not shown to help", reason)
        return Verdict("unknown", "The messages are not shown to help", reason)

    def summary(self) -> dict[str, Any]:
        curves = {
            name: [{"level": level, "return": interval(x)} for level, x in curve.items()]
            for name, curve in self.curves.items()
        }
        played = {"episodes": len(self.returns["intact"]), "cut": self.cut}
        return {"verdict": self.verdict, **played, "conditions": self.scores, **curves}


def usefulness(
    team: Team,
    decisions: Decisions,
    episodes: int = 100,
    seed: int = 0,
    epsilon: float = 0.0,
    explore: bool = False,
    silent: Team | None = None,
    on_progress: Callable[[float], None] = lambda share: None,
    cut: int | None = None,
) -> Usefulness:
    """Shuffled messages come from `decisions`. `silent` is a team trained without a channel.

    `cut` is a `max_cycles` for these episodes alone.
    """
    if (link := team.network.link) is None:
        raise NotApplicable(NO_MESSAGES)
    if not episodes:
        raise NotApplicable(
            "The team is too large to play under every channel at once. Score one at a time, as "
            "with `rllib evaluate --set channel.dropout=1`."
        )
    team = team.cut_to(cut)
    talks = len(team.agents) > 1
    own = {name: getattr(link.conditions, name) for name in ("noise", "dropout")[: 1 + talks]}
    loud = max(1.0, 2 * link.conditions.noise)  # a hidden message lies within ±1
    levels = {"noise": (0, loud / 4, loud / 2, loud), "dropout": (0, 0.5, 0.75, 1)}
    channels = [(name, x) for name in own for x in levels[name] if x != own[name]]
    variants = [team, *(team.under({"channel": {name: x}}) for name, x in channels)]
    # Alone, the relay's one agent has nobody whose messages could be muted or shuffled.
    if talks:
        variants.append(team)
    muted, shuffled = np.zeros((2, len(variants), len(team.agents)), bool)
    shuffled[-1] = talks
    actor = Hampered(variants, episodes, seed, decisions, muted, shuffled)
    games = [team.make_games(episodes) for _ in variants]
    intact, *others = actor.play(games, epsilon, explore, on_progress)["episode_return"]

    curves = {name: {level: intact} for name, level in own.items()}
    for (name, level), played in zip(channels, others, strict=False):
        curves[name][level] = played
    returns = {"intact": intact}
    if talks:
        returns |= {"muted": curves["dropout"][1], "shuffled": others[-1]}
    returns["noised"] = curves["noise"][loud]
    if silent:
        check_silent(team, silent)
        control = evaluate(silent.cut_to(cut), episodes, seed, epsilon, explore)
        returns[SILENT] = control.figures["episode_return"]
    curves = {name: dict(sorted(curve.items())) for name, curve in curves.items()}
    return Usefulness(returns, curves, own, cut, bool(arrivals(team, decisions).any()))


def check_silent(team: Team, silent: Team) -> None:
    """Refuse a control that has a channel, or whose returns come from another game."""
    if not team.network.link:
        raise UsageError(f"{team.path} sends no messages, so it needs no silent team beside it.")
    if silent.network.link:
        raise UsageError(f"{silent.path} has a channel. Give a team trained with message: none.")
    if silent.description.game != team.description.game:
        raise UsageError(
            f"{silent.path} was trained on another game or other settings than {team.path}, so "
            "their returns cannot be compared. Train it with the same env and env_config."
        )
