"""What a run reports, under RLlib's standard keys."""

import math
from collections.abc import Iterable, Sequence

from numpy.typing import NDArray
from ray.rllib.utils.metrics.metrics_logger import MetricsLogger

from collectgame.batched import BatchedGame
from collectgame.episodes import blank_totals, figures_of
from rllib_models.learning.recording import Fragment
from rllib_models.networks.blueprint import Blueprint

Episode = dict[str, NDArray]
"""One episode's figures."""

_EXTREMES = ("episode_return", "episode_len")
_COUNTERS = ("num_env_steps_sampled", "num_episodes")


def episodes_in(fragments: Iterable[Fragment]) -> list[Episode]:
    return [
        {name: values[index] for name, values in figures.items()}
        for fragment in fragments
        for figures in fragment.episodes
        for index in range(len(figures["episode_len"]))
    ]


def log_counters(
    logger: MetricsLogger, under: tuple[str, ...], agents: Sequence[str], work: Sequence[Fragment]
) -> None:
    totals: dict[tuple[str, ...], int] = {
        ("num_env_steps_sampled",): sum(fragment.steps for fragment in work),
        ("num_episodes",): sum(len(f["episode_len"]) for part in work for f in part.episodes),
    }
    for index, agent in enumerate(agents):
        totals["num_agent_steps_sampled", agent] = sum(int(f.decisions[index]) for f in work)
    for (name, *rest), total in totals.items():
        logger.log_value((*under, name, *rest), total, reduce="sum")
        logger.log_value((*under, f"{name}_lifetime", *rest), total, reduce="lifetime_sum")


def log_episodes(
    logger: MetricsLogger,
    under: tuple[str, ...],
    agents: Sequence[str],
    episodes: Iterable[Episode],
) -> None:
    for episode in episodes:
        for name, value in episode.items():
            if name == "agent_returns":
                for agent, own in zip(agents, value.tolist(), strict=True):
                    logger.log_value(
                        (*under, "agent_episode_returns_mean", agent), own, reduce="mean"
                    )
                continue
            for reduce in _reductions(name) if not math.isnan(value) else ():
                logger.log_value((*under, f"{name}_{reduce}"), float(value), reduce=reduce)


def result_keys(
    game: BatchedGame, blueprint: Blueprint, learner_measures: Iterable[str], evaluates: bool
) -> list[str]:
    ones = {name: total + 1 for name, total in blank_totals(game, 1).items()}
    figures = (*figures_of(game, ones), "episode_len")
    played = [f"{name}_{reduce}" for name in figures for reduce in _reductions(name)]
    played += [f"{name}{suffix}" for name in _COUNTERS for suffix in ("", "_lifetime")]
    for name in ("agent_episode_returns_mean", "num_agent_steps_sampled_lifetime"):
        played += [f"{name}/{agent}" for agent in game.agents]
    groups = ["env_runners", *(["evaluation/env_runners"] if evaluates else [])]
    if blueprint.channel and (channel := blueprint.build_policy(blueprint.agents[0]).core):
        learner_measures = [*learner_measures, *channel.measures]
    return [
        "num_env_steps_sampled_lifetime",
        "learners/__all_modules__/num_env_steps_trained_lifetime",
        *(f"{group}/{key}" for group in groups for key in played),
        *(f"learners/{a.name}/{name}" for a in blueprint.agents for name in learner_measures),
    ]


def _reductions(figure: str) -> tuple[str, ...]:
    return ("mean", "min", "max") if figure in _EXTREMES else ("mean",)
