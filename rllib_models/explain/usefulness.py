"""What the messages are worth: the return on the same episodes as the channel is spoilt."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from numpy.typing import NDArray

from collectgame.settings import UsageError
from rllib_models.explain.decisions import Arrays, Decisions
from rllib_models.explain.intervals import Interval, difference, interval
from rllib_models.explain.side_by_side import play_side_by_side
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
        shuffled, muted = (self.scores[name]["difference"] for name in ("shuffled", "muted"))
        reason = (
            f"Shuffling them changes the return by {shuffled:+.1f}, and muting by {muted:+.1f}."
        )
        reason += f" Episodes are cut to {self.cut} decisions." if self.cut else ""
        # Neither loss is enough alone. Training may never have met silence, and a team that wrong
        # messages mislead may do as well with none.
        match side(shuffled), side(muted):
            case "below", "below":
                return Verdict("good", "The messages help", reason)
            case _, "above":
                return Verdict("bad", "The team does better without its messages", reason)
            case "above", _:
                return Verdict("bad", "The team does better with wrong messages", reason)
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
        raise NotApplicable("The team has no channel.")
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
    source, terms = decisions if talks else None, (episodes, seed, epsilon, explore)
    intact, *others = play_side_by_side(variants, source, *terms, on_progress)

    curves = {name: {level: intact} for name, level in own.items()}
    for (name, level), played in zip(channels, others, strict=False):
        curves[name][level] = played
    returns = {"intact": intact}
    if talks:
        returns |= {"muted": curves["dropout"][1], "shuffled": others[-1]}
    returns["noised"] = curves["noise"][loud]
    if silent:
        check_silent(team, silent)
        returns[SILENT] = evaluate(silent.cut_to(cut), *terms).figures["episode_return"]
    return Usefulness(returns, {k: dict(sorted(c.items())) for k, c in curves.items()}, own, cut)


def check_silent(team: Team, silent: Team) -> None:
    """Refuse a control that has a channel, or whose returns come from another game."""
    if not team.network.link:
        raise UsageError(f"{team.path} has no channel, so it needs no silent team beside it.")
    if silent.network.link:
        raise UsageError(f"{silent.path} has a channel. Give a team trained with message: none.")
    if silent.description.game != team.description.game:
        raise UsageError(
            f"{silent.path} was trained on another game or other settings than {team.path}, so "
            "their returns cannot be compared. Train it with the same env and env_config."
        )
