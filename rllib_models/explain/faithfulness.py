"""Whether a heatmap points at what the policy really depends on."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import torch
from numpy.typing import NDArray

from rllib_models.explain.backgrounds import layouts
from rllib_models.explain.contrast import contrast
from rllib_models.explain.decisions import Arrays, Decisions, over_episodes
from rllib_models.explain.intervals import Interval
from rllib_models.explain.interventions import Interventions, intervene
from rllib_models.explain.kinds import mean_heatmaps
from rllib_models.explain.probe import Probe, usual_temperature
from rllib_models.explain.ranks import rank_correlation
from rllib_models.explain.skipping import NotApplicable
from rllib_models.explain.verdicts import Check, Verdict, judge_heatmap, side
from rllib_models.networks.eda3 import EDA3
from rllib_models.play.team import Team

BASELINES = ("occupied first", "random")
"""The orders to beat. Random alone is too easy, since removing an empty token changes nothing."""
CLASS = "class attention"
"""It comes from a pass that the agent never makes, so it can disagree with standard attention."""
MOST_POINTS = 50
MOST_RANDOMISED_CORRELATION = 0.5


@dataclass(frozen=True)
class Faithfulness:
    """Dicts are keyed by ranking: "attention", "occlusion", "integrated gradients" and so on."""

    subject: str
    """The heatmap on the page: "attention", or "occlusion" where there is none."""
    temperature: float
    episode: NDArray
    """`[decision]`"""
    removable: NDArray
    """`[decision]`: whether removing any token changed the observation. Only those are scored."""
    fractions: NDArray
    """`[point]`: the share of the tokens removed or restored."""
    deletion: Arrays
    """`[decision, point]`: p(a*) as tokens are removed, the highest ranked first."""
    insertion: Arrays
    """`[decision, point]`: p(a*) as they are restored."""
    agreement: Arrays
    """`[decision]`: rank correlation with the size of occlusion's change, over occupied tokens."""
    randomised: NDArray | None
    """`[decision]`: rank correlation with the attention of a newly initialised encoder."""
    interventions: Interventions | None
    skipped: dict[str, str]

    @cached_property
    def scores(self) -> dict[str, dict[str, Interval]]:
        """For each ranking, the areas under its two curves, and its agreement."""
        return {
            name: {
                "deletion": self._area(self.deletion[name]),
                "insertion": self._area(self.insertion[name]),
            }
            | ({"agreement": self._mean(self.agreement[name])} if name in self.agreement else {})
            for name in self.deletion
        }

    @cached_property
    def checks(self) -> dict[str, Check]:
        """None for occlusion. It is measured by removing tokens, and so would grade itself."""
        if self.subject == "occlusion":
            return {}
        checks = {
            "deletion": self._against_baselines(self.deletion, "below"),
            "insertion": self._against_baselines(self.insertion, "above"),
        }
        if self.randomised is not None:
            what = "rank correlation with occlusion, among occupied tokens"
            checks["agreement"] = Check(what, self.scores["attention"]["agreement"], 0, "above")
            what = "rank correlation with an untrained encoder's attention"
            value = self._mean(self.randomised)
            checks["randomised weights"] = Check(what, value, MOST_RANDOMISED_CORRELATION, "below")
        if self.interventions is not None:
            what = "rank correlation between the changes in attention and in p(a*)"
            checks["intervention"] = Check(what, self.interventions.correlation(), 0, "above")
        return checks

    @property
    def verdict(self) -> Verdict:
        if not self.removable.any():
            reason = "No observation held anything to remove, so no removal could show an effect."
            return Verdict("unknown", f"{self.subject.capitalize()} is not tested", reason)
        if not self.checks:
            reason = (
                "With no attention to show, it is occlusion: the effect of removing each part of "
                "the observation. The checks remove parts too, so they cannot judge it."
            )
            return Verdict("unknown", "The heatmap is not checked", reason)
        verdict = judge_heatmap(self.subject, self.checks)
        # Occlusion is left out of this comparison, since deletion is built from it.
        gap = self._area(self.deletion["integrated gradients"] - self.deletion[self.subject])
        notes = ["Integrated gradients do better at deletion."] if side(gap) == "below" else []
        if CLASS in self.scores and (found := side(self.scores[CLASS]["agreement"])) != "above":
            how = "runs against" if found else "is not shown to agree with"
            notes.append(f"Class attention {how} occlusion.")
        return verdict._replace(reason=" ".join([verdict.reason, *notes]))

    def summary(self) -> dict[str, Any]:
        checks = {k: c._asdict() | {"outcome": c.outcome} for k, c in self.checks.items()}
        return {
            "verdict": self.verdict,
            "subject": self.subject,
            "temperature": self.temperature,
            "decisions": len(self.episode),
            "decisions_with_nothing_to_remove": int((~self.removable).sum()),
            "checks": checks,
            "scores": self.scores,
            "interventions": self.interventions and self.interventions.groups(),
        }

    def _against_baselines(self, curves: Arrays, must_be: Literal["above", "below"]) -> Check:
        """Against the harder of the two. That is random order if removing things raises p(a*)."""
        gains = {name: self._area(curves[self.subject] - curves[name]) for name in BASELINES}
        if must_be == "above":
            harder = min(gains, key=lambda name: gains[name].low or 0)
        else:
            harder = max(gains, key=lambda name: gains[name].high or 0)
        return Check(f"area under p(a*), minus that of “{harder}”", gains[harder], 0, must_be)

    def _mean(self, values: NDArray) -> Interval:
        return over_episodes(values, self.episode)

    def _area(self, curves: NDArray) -> Interval:
        return self._mean(np.where(self.removable, np.trapezoid(curves, self.fractions), np.nan))


def faithfulness(
    team: Team,
    decisions: Decisions,
    most: int = 800,
    temperature: float | None = None,
    seed: int = 0,
) -> Faithfulness:
    """Score up to `most` of `decisions`, each for one of the agents who acted in it."""
    rng = np.random.default_rng(seed)
    temperature = temperature or usual_temperature(team, decisions)
    rows = np.sort(rng.permutation(len(decisions.episode))[:most])
    alive = decisions.alive[rows]
    whose = (rng.random(alive.shape) + alive).argmax(1)
    probes = [
        Probe(team, agent, decisions.take(rows[whose == agent]), layout, temperature)
        for agent, layout in enumerate(layouts(team))
        if (whose == agent).any()
    ]
    points = min(MOST_POINTS, max(len(probe.tokens) for probe in probes))
    fractions = np.linspace(0, 1, points + 1)
    deletion, insertion, agreement = (
        {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        for parts in zip(*(_score(probe, fractions, rng) for probe in probes), strict=True)
    )
    subject, randomised, interventions, skipped = "occlusion", None, None, {}
    if "attention" in deletion:
        subject = "attention"
        randomised = np.concatenate([_against_untrained(probe, rng) for probe in probes])
        try:
            interventions = intervene(probes, rng)
        except NotApplicable as reason:
            skipped["Intervention"] = str(reason)
    else:
        skipped["Attention and its scores"] = "The encoder has none, so occlusion takes its place."
    episode = np.concatenate([probe.decisions.episode for probe in probes])
    removable = np.concatenate([probe.occupied.any(1) for probe in probes])
    curves = (removable, fractions, deletion, insertion, agreement)
    return Faithfulness(subject, temperature, episode, *curves, randomised, interventions, skipped)


def _score(
    probe: Probe, fractions: NDArray, rng: np.random.Generator
) -> tuple[Arrays, Arrays, Arrays]:
    # Every ranking breaks its ties alike, so a flat heatmap scores exactly as chance does.
    chance, occlusion = rng.random(probe.occupied.shape), contrast(probe).occlusion
    rankings = {} if probe.attention is None else {"attention": probe.attention}
    if probe.team.blueprint.encoder_is(EDA3):
        rankings[CLASS] = mean_heatmaps(probe.policy, probe.whole)[0]
    rankings |= {
        "occlusion": occlusion,
        "integrated gradients": probe.integrated_gradients(),
        "occupied first": probe.occupied + chance,
        "random": chance,
    }
    counts = np.round(fractions * len(probe.tokens))[:, None]
    places = [np.lexsort((-chance, -ranking)).argsort() for ranking in rankings.values()]
    top = np.concatenate([place[:, None] < counts for place in places], 1)
    curves = np.split(probe.p_without(np.concatenate([top, ~top], 1)), 2 * len(rankings), 1)
    effect = np.abs(occlusion)
    return (
        dict(zip(rankings, curves[: len(rankings)], strict=True)),
        dict(zip(rankings, curves[len(rankings) :], strict=True)),
        {
            name: rank_correlation(np.abs(ranking), effect, probe.occupied)
            for name, ranking in rankings.items()
            if name != "occlusion"
        },
    )


@torch.no_grad()
def _against_untrained(probe: Probe, rng: np.random.Generator) -> NDArray:
    """Each episode gets its own new encoder, so the interval covers the luck of initialisation."""
    assert probe.attention is not None
    blueprint, episodes = probe.team.blueprint, probe.decisions.episode
    untrained = np.zeros_like(probe.attention)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(rng.integers(2**31))
        for episode in np.unique(episodes):
            encoder = blueprint.build_encoder(blueprint.agents[probe.agent]).eval()
            seen = torch.from_numpy(probe.whole[episodes == episode]).float()
            seen = probe.policy.scaled(seen)
            untrained[episodes == episode] = encoder(seen).attention.mean(1)[:, 1:].numpy()
    # An entity out of sight is masked whatever the weights, which would pass for agreement.
    return rank_correlation(untrained, probe.attention, untrained + probe.attention > 0)
