"""Every analysis that applies to a team, and the reason for each that does not."""

from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat

from collectgame.settings import Settings, UsageError
from rllib_models.explain import positional
from rllib_models.explain.backgrounds import layouts
from rllib_models.explain.budgets import budget, probed_within
from rllib_models.explain.content import content
from rllib_models.explain.decisions import Sample, sample
from rllib_models.explain.faithfulness import Faithfulness, faithfulness
from rllib_models.explain.importance import Importance, importance
from rllib_models.explain.intervals import Interval, interval
from rllib_models.explain.kinds import ClassAttention, class_attention
from rllib_models.explain.listening import Listening, listening
from rllib_models.explain.places import Places, is_centred, places
from rllib_models.explain.reliance import gates, reliance
from rllib_models.explain.situations import PAPER_CASES, Situation, Staged, read_situation, stage
from rllib_models.explain.skipping import NotApplicable
from rllib_models.explain.topics import Content
from rllib_models.explain.usefulness import Usefulness, check_silent, usefulness
from rllib_models.explain.verdicts import Verdict
from rllib_models.networks.blueprint import Blueprint
from rllib_models.play.team import Team
from rllib_models.saved import Game

Progress = Callable[[str, float], None]
"""Is told what is being done, and what share of that is over."""
T = TypeVar("T")

PAPER_EPSILON = 0.05


class AnalysisSettings(Settings):
    episodes: int | None = Field(None, ge=2, le=1000)
    """For every analysis. By default as many as fit a budget of steps."""
    seed: NonNegativeInt = 0
    epsilon: float | None = Field(None, ge=0, le=1)
    """By default the paper's 0.05 for Q-learning, which can walk in circles at 0, and 0 for PPO."""
    explore: bool = False
    """Whether a PPO team samples its actions."""
    temperature: PositiveFloat | None = None


@dataclass(frozen=True)
class Explanation:
    """An analysis that is None has its reason in `skipped`."""

    team: Team
    seed: int
    epsilon: float
    explore: bool
    sample: Sample
    faithfulness: Faithfulness
    situations: list[Staged] | None
    class_attention: ClassAttention | None
    territories: positional.Territories | None
    experience: positional.Experience | None
    development: positional.Development | None
    places: Places | None
    gates: dict[str, Interval] | None
    listening: Listening | None
    usefulness: Usefulness | None
    reliance: dict[str, dict[str, Interval]] | None
    content: Content | None
    importance: Importance | None
    skipped: dict[str, str]

    @property
    def verdicts(self) -> dict[str, Verdict]:
        names = (
            "content",
            "listening",
            "usefulness",
            "faithfulness",
            "importance",
            "class_attention",
        )
        found = {name: getattr(getattr(self, name), "verdict", None) for name in names}
        return {name: verdict for name, verdict in found.items() if verdict}

    @property
    def overrides(self) -> dict[str, Any]:
        """The settings of the game and the channel that differ from training, by dotted name."""
        with closing(self.team.make_games(1)) as game:
            now = _settings(Game.of(game), self.team.blueprint)
        then = _settings(self.team.description.game, self.team.description.model)
        return {name: value for name, value in now.items() if value != then.get(name)}

    def summary(self) -> dict[str, Any]:
        """The scores, as JSON values. An estimate with no data behind it is None."""
        returns = self.sample.figures["episode_return"]
        walked = None if self.territories is None else self.territories.correlation
        return _as_json(
            {
                "game": self.team.description.game.name,
                "episodes": len(returns),
                "seed": self.seed,
                "epsilon": self.epsilon,
                "explore": self.explore,
                "overrides": self.overrides,
                "episode_return": interval(returns),
                "faithfulness": self.faithfulness.summary(),
                "class_attention": self.class_attention and self.class_attention.summary(),
                "positional_attention_and_visits": None
                if walked is None
                else dict(zip(self.team.agents, walked.tolist(), strict=True)),
                "gates": self.gates,
                "reliance": self.reliance,
                "content": self.content and self.content.summary(),
                "importance": self.importance and self.importance.summary(),
                "listening": self.listening and self.listening.summary(),
                "usefulness": self.usefulness and self.usefulness.summary(),
                "skipped": self.skipped,
            }
        )


def analyse(
    team: Team,
    situations: Sequence[Situation] = (),
    silent: Team | None = None,
    on_progress: Progress = lambda what, share: None,
    **settings: Any,
) -> Explanation:
    """`settings` are those of `AnalysisSettings`. `situations` replace the paper's three.

    `silent` is a team trained without messages, to set beside this one.
    """
    given, skipped = AnalysisSettings.parse(settings), {}
    is_policy = team.blueprint.head.is_policy
    if is_policy and given.temperature:
        raise UsageError("temperature: a PPO team has probabilities of its own. Leave it out.")
    seed = given.seed
    epsilon = (0.0 if is_policy else PAPER_EPSILON) if given.epsilon is None else given.epsilon
    play = (seed, epsilon, given.explore)

    begun: list[str] = []

    def share(done: float) -> None:
        on_progress(begun[-1], done)

    def attempt(name: str, analysis: Callable[..., T], *arguments: Any) -> T | None:
        begun.append(name)
        share(0)
        try:
            return analysis(team, *arguments)
        except NotApplicable as reason:
            skipped[name] = str(reason)
            return None

    # What the user asked for by name is checked first, and is never skipped in silence.
    if silent:
        check_silent(team, silent)
    staged = [stage(team, situation) for situation in situations] or attempt(
        "Staged situations", lambda _: [stage(team, read_situation(f)) for f in PAPER_CASES]
    )

    on_progress("Playing", 0)
    sampled, kept, paired, walked, probed, cut = budget(team, given.episodes, seed)
    played = sample(team, sampled, kept, *play)
    decisions = played.decisions
    on_progress("Faithfulness", 0)
    most = probed_within(team, decisions, probed)
    scores = faithfulness(team, decisions, most, given.temperature, seed)
    skipped |= scores.skipped
    kinds = attempt("Class attention by kind", class_attention, decisions)
    if kinds and kinds.swap is None and layouts(team)[0].channel_kinds:
        skipped["Coworkers against roamers"] = "It needs both, and one of them alone in sight."
    territories = attempt("Territories", positional.territories, walked, *play, share)
    experience = attempt("Observations in training", positional.experience)
    development = attempt("Development of positional attention", positional.development)
    by_place = attempt("Attention by place", places) if is_centred(team) else None
    sigma = attempt("Gates", gates, decisions)
    temperature = scores.temperature
    heard = attempt("Listening and influence", listening, decisions, probed // 2, seed, temperature)
    relied = None
    if sigma or "observation" in decisions.traces:
        name = "Reliance on messages and observations"
        relied = attempt(name, reliance, decisions, probed, seed, temperature)
    said = attempt("Content of messages", content, given.episodes, *play, temperature, share)
    worth = attempt(
        "Usefulness of messages", usefulness, decisions, paired, *play, silent, share, cut
    )
    if heard and not silent:
        skipped["A team trained without messages"] = "None was given. Name one with --silent."
    lost = attempt("Importance of agents", importance, played, given.episodes, *play, share)
    return Explanation(
        team,
        *play,
        sample=played,
        faithfulness=scores,
        situations=staged,
        class_attention=kinds,
        territories=territories,
        experience=experience,
        development=development,
        places=by_place,
        gates=sigma,
        listening=heard,
        usefulness=worth,
        reliance=relied,
        content=said,
        importance=lost,
        skipped=skipped,
    )


def _settings(game: Game, blueprint: Blueprint) -> dict[str, Any]:
    channel = blueprint.channel.settings if blueprint.channel else {}
    parts = {"env_config": game.model_dump(mode="json")["settings"], "channel": channel}
    return {f"{part}.{name}": x for part, own in parts.items() for name, x in own.items()}


def _as_json(value: Any) -> Any:
    if hasattr(value, "_asdict"):
        value = value._asdict()
    if isinstance(value, dict):
        return {key: _as_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_json(item) for item in value]
    return None if isinstance(value, float) and np.isnan(value) else value
