"""`rllib train` as a function, for scripts and notebooks."""

import json
import os
from typing import Any

import numpy as np

from collectgame.settings import UsageError
from rllib_models.cli import session
from rllib_models.experiment.cluster import RayOptions
from rllib_models.experiment.definition import Experiment
from rllib_models.experiment.inputs import forget_edited_modules, modules_named
from rllib_models.play.team import Team, load


def train(
    *,
    name: str = "default",
    resume: bool = False,
    allow_changes: bool = False,
    ray_address: str | None = None,
    ray_num_cpus: int | None = None,
    **keys: Any,
) -> Team:
    """Train one experiment, and return its only or its best team.

    `keys` are those of an experiment in a file, and the others are the command's flags. A mistake
    raises a `UsageError` before Ray starts, and a failed trial a `RuntimeError` at the end.
    """
    keys = json.loads(json.dumps(keys, default=_as_in_a_file))
    if "__main__" in modules_named(keys):
        raise UsageError(
            "Workers and saved teams cannot import what a script or a notebook defines. Put it "
            "in a module of its own, and name that in the place of __main__."
        )
    experiment = Experiment.draft(name, keys)
    options = RayOptions(ray_address, ray_num_cpus)
    forget_edited_modules(experiment)
    session.check([experiment], options, resume)
    _require_teams(experiment)
    outcome = session.train(experiment, options, resume, allow_changes)
    session.show_outcome(experiment, outcome)
    where = f"The results are in {outcome.run.folder}."
    if outcome.signal:
        raise KeyboardInterrupt(f"{where} Go on with resume=True.")
    if failures := [f"{t.label} {t.status}: {t.error}" for t in outcome.failures]:
        raise RuntimeError("\n".join([*failures, where]))
    if outcome.best is None:
        raise RuntimeError(f"No trial has a saved team and a score. {where}")
    from rllib_models.experiment.trial_scores import modules_of

    return load(outcome.best.folder, modules_of(experiment, outcome.best))


def _require_teams(experiment: Experiment) -> None:
    # These import Ray, which must wait until the check has set its guard.
    from rllib_models.experiment import plan, screening

    for params in (plan.params_at(experiment, point) for point in experiment.space.probes()):
        if not screening.trains_team(params["run"], params):
            raise UsageError(
                f"{params['run']} with RLlib's default model saves no team to return. Use a Team "
                "algorithm, name a custom_model, or train it with `rllib train`."
            )


def _as_in_a_file(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, range):
        return list(value)
    raise UsageError(
        f"A {type(value).__name__} cannot be stored with a run. Give plain values, and name a "
        "class or a function as 'package.module:name'."
    )
