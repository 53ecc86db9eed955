"""Checking an experiment against the algorithms, the games and the machine, before Ray starts."""

import difflib
import math
from collections import Counter
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

from collectgame.settings import UsageError, located, suggest
from rllib_models.experiment import ray_internals, stock, trial_config, user_code
from rllib_models.experiment.cluster import RayOptions
from rllib_models.experiment.definition import Experiment, WandbSettings
from rllib_models.experiment.restoring import check_restored, starting_checkpoint
from rllib_models.experiment.space import Point, describe


def check(experiment: Experiment, ray_options: RayOptions) -> None:
    """Raise a `UsageError`, naming the file and the key, for whatever would stop the run."""
    with located(experiment.file, experiment.name):
        user_code.import_modules(experiment.settings.imports, user_code.search_folders(experiment))
        experiment.runs_folder  # noqa: B018 (a URI that cannot be opened is refused here)
        start = starting_checkpoint(experiment)
        if experiment.settings.wandb:
            _check_wandb(experiment.settings.wandb)
        for point in experiment.space.probes():
            with located(point and f"with {describe(point)}"):
                params = params_at(experiment, point)
                checked_bundles(experiment, params, ray_options)
                if start:
                    check_restored(params, start)


def planned_trials(experiment: Experiment) -> Iterator[dict[str, Any]]:
    """Every trial, in order. Under Optuna, only its first draws are sure to be these."""
    for sample in range(experiment.settings.num_samples):
        drawn = experiment.space.draw(experiment.settings.search_seed, sample)
        for point in experiment.space.grid:
            yield params_at(experiment, drawn | point)


def params_at(experiment: Experiment, point: Point) -> dict[str, Any]:
    """The plain settings of the trial at `point`."""
    return trial_config.trial_params(experiment.space.resolve(point), experiment.folder)


def checked_bundles(
    experiment: Experiment, params: dict[str, Any], ray_options: RayOptions
) -> list[dict[str, float]]:
    """Check one trial, and return what each of its processes needs."""
    config = trial_config.algorithm_config(params)
    _check_metrics(experiment, params, trial_config.result_keys(params, config))
    bundles = trial_config.bundles(config)
    if ray_options.address is None:
        if config.num_learners:
            raise UsageError(
                "config.num_learners: torch makes a remote learner listen on every network "
                "interface, which a local run never does. Set it to 0, which keeps the learner and "
                "its GPU in the trial's process, or join a cluster with --ray-address."
            )
        if config.placement_strategy == "STRICT_SPREAD" and len(bundles) > 1:
            raise UsageError("config.placement_strategy: STRICT_SPREAD needs a cluster. Remove it.")
        _check_room(bundles, ray_options)
    return bundles


def _check_metrics(experiment: Experiment, params: dict[str, Any], reported: list[str]) -> None:
    settings = experiment.settings
    used = [("stop", name) for name in settings.stop]
    used += [("metric", settings.metric), ("time_attr", settings.scheduler_config.time_attr)]
    if score := settings.checkpoint_config.checkpoint_score_attribute:
        used.append(("checkpoint_score_attribute", score))
    for key, name in used:
        # What stock learners and users' callbacks report shows only once they run.
        stock_learner = name.startswith("learners/") and params["run"] in stock.ALGORITHMS
        users_own = "callbacks" in params and not _looks_misspelt(name, reported)
        if name in reported or stock_learner or users_own:
            continue
        same_end = [known for known in reported if known.endswith(f"/{name}")]
        hint = f"Did you mean {same_end[0]!r}?" if same_end else suggest(name, reported)
        if name.startswith("evaluation/") and not params.get("evaluation_interval"):
            hint = "Set config.evaluation_interval."
        raise UsageError(f"{key}: {params['run']} reports no {name!r}. {hint}")


def _looks_misspelt(name: str, reported: list[str]) -> bool:
    ends = [known.rpartition("/")[2] for known in reported]
    return bool(difflib.get_close_matches(name.rpartition("/")[2], ends, cutoff=0.9))


def _check_room(bundles: list[dict[str, float]], ray_options: RayOptions) -> None:
    """Ray would wait for ever for a trial that does not fit."""
    needed: Counter[str] = Counter()
    for bundle in bundles:
        needed.update(bundle)
    available = ray_options.local_resources()
    remedies = {
        "CPU": "Lower num_env_runners or evaluation_num_env_runners, or let them "
        f"share cores with --ray-num-cpus {math.ceil(needed['CPU'])}.",
        "GPU": "Lower num_gpus_per_learner (formerly num_gpus) or num_gpus_per_env_runner.",
    }
    for resource, amount in needed.items():
        if amount > available.get(resource, 0):
            raise UsageError(
                f"a trial needs {amount:g} {resource}, and this machine offers "
                f"{available.get(resource, 0):g}. "
                + remedies.get(resource, "Join a cluster that has it with --ray-address.")
            )


def _check_wandb(settings: WandbSettings) -> None:
    if find_spec("wandb") is None:
        raise UsageError("wandb: it is not installed. Run: pip install wandb")
    if settings.mode != "offline" and not ray_internals.has_wandb_key():
        raise UsageError("wandb: there is no API key. Set WANDB_API_KEY, or `mode: offline`.")
