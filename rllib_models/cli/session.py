"""Training experiments one after another, and saying how each went."""

import os
import shlex
import sys
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

import typer
from ruamel.yaml import YAML

from collectgame.credentials import masked
from rllib_models.cli.printing import figure, quiet, say, show, show_json, show_table
from rllib_models.cli.progress import display
from rllib_models.experiment.cluster import RayOptions, guard_environment
from rllib_models.experiment.definition import Experiment
from rllib_models.imports import lasting_objects
from rllib_models.runs.points import describe

if TYPE_CHECKING:
    from rllib_models.experiment.run import RunResult

MAX_ROWS = 20
NOTABLE_BYTES = 2e9
"""A trial that needs more memory says so before it starts."""


def run(
    experiments: list[Experiment],
    ray_options: RayOptions,
    resume: bool,
    allow_changes: bool,
    dry_run: bool,
    as_json: bool,
    verbose: int,
) -> None:
    """Check every experiment, and then train them. Exits with 1 if a trial failed."""
    _set_environment(ray_options)
    with quiet(verbose), lasting_objects():
        import_module("rllib_models.experiment.plan")
    memories = check(experiments, ray_options, resume, verbose, 0 if dry_run else NOTABLE_BYTES)
    if dry_run:
        with quiet(verbose):
            planned = {e.name: _planned(e) | {"memory": memories[e.name]} for e in experiments}
        _show_plans(planned, as_json)
        return
    outcomes = {}
    for experiment in experiments:
        outcome = train(experiment, ray_options, resume, allow_changes, verbose)
        outcomes[experiment.name] = outcome
        for trial in outcome.failures:
            say(f"{trial.folder.shown} {trial.status}: {trial.error}")
        if not as_json:
            show_outcome(experiment, outcome)
        if outcome.signal:
            break
    if as_json:
        show_json({e.name: _as_json(e, outcomes[e.name]) for e in experiments[: len(outcomes)]})
    if outcome.signal:
        raise typer.Exit(128 + outcome.signal)
    if any(outcome.failures for outcome in outcomes.values()):
        raise typer.Exit(1)


def check(
    experiments: list[Experiment],
    ray_options: RayOptions,
    resume: bool,
    verbose: int = 0,
    notable_bytes: float = NOTABLE_BYTES,
) -> dict[str, dict[str, int]]:
    """Raise all mistakes at once. Returns the memory of each experiment's largest trial."""
    _set_environment(ray_options)
    with quiet(verbose):
        from rllib_models.experiment import plan, resuming
        from rllib_models.experiment.interruption import limiting_games

        budgets = filter(None, (experiment.settings.time_budget_s for experiment in experiments))
        with limiting_games(max(budgets, default=None)):
            plan.check_all(
                map(resuming.as_resumed, experiments) if resume else experiments, ray_options
            )
        memories = {e.name: plan.largest_memory(e) for e in experiments}
    for name, memory in memories.items():
        if memory.total > notable_bytes:
            say(f"{name}: the memory that a trial needs is about {memory}.")
    return {name: memory.summary() for name, memory in memories.items()}


def _set_environment(ray_options: RayOptions) -> None:
    """What Ray and torch read as they are imported."""
    if ray_options.address is None:
        guard_environment()
        os.environ.setdefault("OMP_NUM_THREADS", "1")


def train(
    experiment: Experiment,
    ray_options: RayOptions,
    resume: bool,
    allow_changes: bool,
    verbose: int = 0,
) -> "RunResult":
    """Train an experiment that `check` has passed, showing its progress."""
    if not experiment.settings.stop and not experiment.settings.time_budget_s:
        say(f"{experiment.name} has no `stop`, so it trains until Ctrl-C.")
    with quiet(verbose), display(experiment) as on_progress:
        from rllib_models.experiment.run import run_experiment

        return run_experiment(
            experiment,
            ray_options,
            resume=resume,
            allow_changes=allow_changes,
            on_notice=say,
            on_progress=on_progress,
        )


def _planned(experiment: Experiment) -> dict[str, Any]:
    from rllib_models.experiment.plan import planned_trials

    given = experiment.settings.model_dump(exclude_unset=True, exclude={"run", "env", "config"})
    return masked(given) | {"trials": list(planned_trials(experiment))}


def _show_plans(plans: dict[str, dict[str, Any]], as_json: bool) -> None:
    if as_json:
        show_json(plans)
    else:
        yaml = YAML(typ="safe", pure=True)
        yaml.representer.sort_base_mapping_type_on_output = False
        yaml.dump(plans, sys.stdout)
    total = sum(len(planned["trials"]) for planned in plans.values())
    say(f"{total} trial{'s' * (total != 1)}, and no mistake found. Nothing was run.")


def show_outcome(experiment: Experiment, outcome: "RunResult") -> None:
    where = outcome.run.folder.shown
    if outcome.signal:
        show(f"Interrupted. Results are in {where}. Next: the same command with --resume")
        return
    if experiment.num_trials > 1:
        _show_ranking(experiment, outcome)
    if outcome.best is None:
        hint = "The trial folders hold the errors." if outcome.failures else "No team was saved."
        if any(trial.checkpoints() and not trial.broke for trial in outcome.run.trials.values()):
            hint = f"No trial has a score for {experiment.settings.metric}, so none is the best."
        show(f"Results are in {where}. {hint}")
    else:
        show(f"Results are in {where}. Next: {_next_command(experiment, outcome)}")


def _show_ranking(experiment: Experiment, outcome: "RunResult") -> None:
    metric = experiment.settings.metric.rpartition("/")[2]
    rows = [
        [
            place,
            describe(standing.point) or "(all trials)",
            figure(standing.mean),
            figure(standing.std),
            f"{standing.finished}/{len(standing.trials)}",
            f"{min(trial.steps for trial in standing.trials):,}",
        ]
        for place, standing in enumerate(outcome.standings, 1)
    ]
    show_table(["rank", "settings", metric, "std", "finished", "steps"], rows[:MAX_ROWS], left=2)
    if len(rows) > MAX_ROWS:
        show(f"{len(rows) - MAX_ROWS} more settings are in ranking.csv.")
    if outcome.best and (fresh := outcome.fresh_score):
        name = metric.removesuffix("_mean") if metric in fresh else "episode_return"
        score = f"{figure(fresh[f'{name}_mean'])} (std {figure(fresh[f'{name}_std'])})"
        episodes = f"{fresh['episodes']} fresh episodes"
        show(f"Best team: {outcome.best.label}. On {episodes}, {name} is {score}.")


def _next_command(experiment: Experiment, outcome: "RunResult") -> str:
    from rllib_models.experiment.trial_scores import modules_of

    assert outcome.best
    folder = outcome.run.folder
    as_path = folder.is_local and "://" in folder.shown
    words = ["rllib", "evaluate", folder.path if as_path else folder.shown + folder.options]
    modules = modules_of(experiment, outcome.best)
    words += [word for module in modules for word in ("--import", module)]
    elsewhere = modules and experiment.folder != Path.cwd()
    path = f"PYTHONPATH={shlex.quote(str(experiment.folder))} " if elsewhere else ""
    return path + shlex.join(words)


def _as_json(experiment: Experiment, outcome: "RunResult") -> dict[str, Any]:
    metric = experiment.settings.metric
    return {
        "path": outcome.run.folder.shown,
        "interrupted": outcome.signal is not None,
        "metric": metric,
        "trials": [
            {
                "path": trial.folder.shown,
                "settings": trial.point,
                "status": trial.status,
                "error": trial.error,
                "steps": trial.steps,
                "score": outcome.scores[trial.number],
            }
            for trial in outcome.run.trials.values()
        ],
        "ranked_on": outcome.ranked_on,
        "ranking": [standing.summary() for standing in outcome.standings],
        "best": outcome.best and outcome.best.folder.shown,
        "fresh_score": outcome.fresh_score,
    }
