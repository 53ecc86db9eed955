"""Checking an experiment against the algorithms, the games and the machine, before Ray starts."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator
from importlib.util import find_spec
from typing import Any, NamedTuple

from ray.rllib.algorithms import AlgorithmConfig

from collectgame.credentials import scrubbed
from collectgame.settings import Mistakes, UsageError, located, nearest, suggest
from rllib_models.experiment import diagnosis, ray_internals, stock, trial_config, user_code
from rllib_models.experiment.cluster import RayOptions
from rllib_models.experiment.definition import Experiment, WandbSettings
from rllib_models.experiment.memory import Memory, estimate
from rllib_models.experiment.restoring import check_restored, starting_checkpoint
from rllib_models.machine import machine_memory
from rllib_models.runs.points import Point, describe
from rllib_models.runs.results import RETURN, STEPS
from rllib_models.training import old_keys
from rllib_models.training.config import TeamConfig


def check_all(experiments: Iterable[Experiment], ray_options: RayOptions) -> None:
    """As `check`, with the mistakes of all the experiments in one `UsageError`."""
    mistakes = Mistakes()
    for experiment in experiments:
        with mistakes.gathering():
            check(experiment, ray_options)
    mistakes.raise_any()


def check(experiment: Experiment, ray_options: RayOptions) -> None:
    """Raise a `UsageError` for all that would stop the run, each line with its file and key."""
    mistakes, start, imported = Mistakes(experiment.mistakes), None, True
    folders = [experiment.folder]
    with mistakes.gathering():
        folders = user_code.search_folders(experiment)
    user_code.import_modules([], folders)
    for module in experiment.settings.imports:
        before = len(mistakes)
        with mistakes.gathering():
            user_code.import_modules([module], folders)
        imported &= len(mistakes) == before
    with mistakes.gathering():
        experiment.runs_folder  # noqa: B018 (a URI that cannot be opened is refused here)
    with mistakes.gathering():
        start = starting_checkpoint(experiment)
    if experiment.settings.wandb:
        with mistakes.gathering():
            _check_wandb(experiment.settings.wandb)

    probes = experiment.space.probes()
    found: dict[str, list[Point]] = {}
    for point in probes:
        # Without its module, a game would be reported as unknown too.
        settings = experiment.space.resolve(point) | ({} if imported else {"env": None})
        params = trial_config.sound_params(settings, experiment.folder)
        later = _mistakes_in_trial(experiment, params.values, ray_options)
        if start and params.values["run"] and params.values["env"] and not params.mistakes + later:
            with later.gathering():
                check_restored(params.values, start)
        for line in dict.fromkeys([*params.mistakes, *map(params.reworded, later)]):
            found.setdefault(line, []).append(point)
    mistakes += [_where_in_sweep(points, probes) + line for line, points in found.items()]
    with located(experiment.file, experiment.name):
        Mistakes(map(scrubbed, mistakes)).raise_any()


def planned_trials(experiment: Experiment) -> Iterator[dict[str, Any]]:
    """Every trial, in order. Under Optuna, only its first draws are sure to be these."""
    for sample in range(experiment.settings.num_samples):
        drawn = experiment.space.draw(experiment.settings.search_seed, sample)
        for point in experiment.space.grid:
            yield params_at(experiment, drawn | point)


def params_at(experiment: Experiment, point: Point) -> dict[str, Any]:
    """The plain settings of the trial at `point`."""
    return trial_config.trial_params(experiment.space.resolve(point), experiment.folder)


class Needs(NamedTuple):
    bundles: list[dict[str, float]]
    """The CPUs and GPUs of each of a trial's processes."""
    memory: Memory


def largest_memory(experiment: Experiment) -> Memory:
    """Of the trials at the points that `check` has passed."""
    probed = (params_at(experiment, point) for point in experiment.space.probes())
    needs = (estimate(params, trial_config.algorithm_config(params)) for params in probed)
    return max(needs, key=lambda memory: memory.total)


def checked_needs(experiment: Experiment, params: dict[str, Any], ray_options: RayOptions) -> Needs:
    """Check one trial, and return what it needs."""
    config = trial_config.algorithm_config(params)
    _mistakes_in_metrics(experiment, params, trial_config.result_keys(params, config)).raise_any()
    return Needs(_placed_bundles(config, ray_options), _fitting_memory(params, config, ray_options))


def _mistakes_in_trial(
    experiment: Experiment, params: dict[str, Any], ray_options: RayOptions
) -> Mistakes:
    mistakes = Mistakes()
    whole = diagnosis.configured(params, mistakes)
    if config := whole or diagnosis.stand_in(params, Mistakes()):
        reported = trial_config.result_keys(params, config)
        with mistakes.gathering():
            _placed_bundles(config, ray_options)
    else:
        usual = AlgorithmConfig().evaluation(evaluation_interval=params.get("evaluation_interval"))
        reported = trial_config.result_keys({"run": None}, usual)
    if whole:
        with mistakes.gathering("config"):
            _fitting_memory(params, whole, ray_options)
        if isinstance(whole, TeamConfig):
            with mistakes.gathering():
                whole.check_sides()
    mistakes += _mistakes_in_metrics(experiment, params, reported, complete=whole is not None)
    return mistakes


def _where_in_sweep(points: list[Point], probes: list[Point]) -> str:
    """The swept values that a mistake goes with, or nothing if it is made at every point."""
    if len(points) == len(probes):
        return ""
    shared = {
        name: value
        for name, value in points[0].items()
        if all(point[name] == value for point in points) and any(p[name] != value for p in probes)
    }
    for name, value in shared.items():
        if all(probe in points for probe in probes if probe[name] == value):
            return f"with {describe({name: value})}: "
    return f"with {describe(shared or points[0])}: "


def _fitting_memory(
    params: dict[str, Any], config: AlgorithmConfig, ray_options: RayOptions
) -> Memory:
    memory = estimate(params, config)
    if ray_options.address is None:  # A cluster's nodes may be larger than this one.
        memory.check(machine_memory())
    return memory


def _placed_bundles(config: AlgorithmConfig, ray_options: RayOptions) -> list[dict[str, float]]:
    bundles, mistakes = trial_config.bundles(config), Mistakes()
    for key in ("num_gpus_per_learner", "num_gpus_per_env_runner"):
        if getattr(config, key) > 1:
            remedy = "A stock algorithm uses more with num_learners." * key.endswith("learner")
            mistakes.append(f"config.{key}: a process uses one GPU, so give at most 1. {remedy}")
    if ray_options.address is None:
        if config.placement_strategy == "STRICT_SPREAD" and len(bundles) > 1:
            mistakes.append("config.placement_strategy: STRICT_SPREAD needs a cluster. Remove it.")
        with mistakes.gathering("config"):
            _check_room(bundles, ray_options)
    mistakes.raise_any()
    return bundles


def _mistakes_in_metrics(
    experiment: Experiment, params: dict[str, Any], reported: list[str], complete: bool = True
) -> Mistakes:
    """Unless `reported` is `complete`, the game and the model may add results of their own."""
    settings, mistakes = experiment.settings, Mistakes()
    used = [("stop", name) for name in settings.stop]
    used += [("metric", settings.metric)]
    used += [("scheduler_config.time_attr", settings.scheduler_config.time_attr)]
    if score := settings.checkpoint_config.checkpoint_score_attribute:
        used.append(("checkpoint_config.checkpoint_score_attribute", score))
    given = [settings.config.get(key) for key in ("callbacks", "callbacks_class")]
    has_callbacks = not all(map(old_keys.is_empty, given))
    if complete and any(name not in reported for _, name in used):
        reported = [*reported, *trial_config.keys_found_in_play(params)]
    for key, name in used:
        # What stock learners and users' callbacks report shows only once they run.
        stock_learner = name.startswith("learners/") and params["run"] in stock.ALGORITHMS
        if name in reported or stock_learner:
            continue
        if has_callbacks and not _resembles(name, reported, 0.9):
            continue
        old = old_keys.is_old_result(name)
        if not complete and "/" in name and not old and not _resembles(name, reported, 0.8):
            continue
        same_end = [known for known in reported if known.endswith(f"/{name}")]
        hint = f"Did you mean {same_end[0]!r}?" if same_end else suggest(name, reported)
        if name.startswith("evaluation/") and not params.get("evaluation_interval"):
            hint = "Set config.evaluation_interval."
        elif old:
            hint = f"It is gone from RLlib. Steps are counted in {STEPS}, and scores in {RETURN}."
        key, name = experiment.written.get(key, key), experiment.written.get(name, name)
        mistakes.append(f"{key}: {params['run'] or 'a trial'} reports no {name!r}. {hint}")
    return mistakes


def _resembles(name: str, reported: list[str], cutoff: float) -> bool:
    ends = [known.rpartition("/")[2] for known in reported]
    return nearest(name.rpartition("/")[2], ends, cutoff) is not None


def _check_room(bundles: list[dict[str, float]], ray_options: RayOptions) -> None:
    """Ray would wait for ever for a trial that does not fit."""
    needed: Counter[str] = Counter()
    for bundle in bundles:
        needed.update(bundle)
    available = ray_options.local_resources()
    remedies = {
        "CPU": "Lower num_env_runners or evaluation_num_env_runners, or let them "
        f"share cores with --ray-num-cpus {math.ceil(needed['CPU'])}.",
        "GPU": "Lower num_gpus_per_learner or num_gpus_per_env_runner.",
    }
    Mistakes(
        f"a trial needs {amount:g} {resource}, and this machine offers "
        f"{available.get(resource, 0):g}. "
        + remedies.get(resource, "Join a cluster that has it with --ray-address.")
        for resource, amount in needed.items()
        if amount > available.get(resource, 0)
    ).raise_any()


def _check_wandb(settings: WandbSettings) -> None:
    if find_spec("wandb") is None:
        raise UsageError("wandb: it is not installed. Run: pip install wandb")
    if settings.mode != "offline" and not ray_internals.has_wandb_key():
        raise UsageError("wandb: there is no API key. Set WANDB_API_KEY, or `mode: offline`.")
