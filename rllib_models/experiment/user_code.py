"""Getting the user's own modules to the driver and to every worker."""

import importlib
import json
import os
import sys
from collections.abc import Iterable
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from collectgame.settings import UsageError, suggest
from rllib_models.experiment.definition import Experiment
from rllib_models.imports import lasting_objects

_VARIABLE = "RLLIB_MODELS_USER_CODE"
_THREADS = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS", "NUMBA_NUM_THREADS")


def import_modules(modules: Iterable[str], folders: Iterable[str | Path]) -> None:
    """Import `modules`, looking in `folders` after the installed packages."""
    sys.path += [str(folder) for folder in folders if str(folder) not in sys.path]
    for module in modules:
        if not all(part.isidentifier() for part in module.split(".")) or module.endswith(".py"):
            raise UsageError(f"imports: {module!r} is not a module. Write it as package.module.")
        try:
            importlib.import_module(module)
        except ModuleNotFoundError as error:
            raise UsageError(
                f"imports: cannot import {module!r}: {error}. Install it, or keep it beside the "
                "experiment's file."
            ) from None


def search_folders(experiment: Experiment) -> list[Path]:
    """Where the experiment's modules may lie on this machine."""
    given = _given_runtime_env(experiment)
    folders = [experiment.folder, Path(given.get("working_dir", experiment.folder))]
    folders += [Path(module).parent for module in given.get("py_modules", [])]
    return [folder for folder in dict.fromkeys(folders) if folder.is_dir()]


def runtime_env(experiment: Experiment, *, ship: bool) -> dict[str, Any]:
    """Ray's `runtime_env` for an experiment whose modules have been imported here.

    With `ship`, those that lie beside the experiment's file are uploaded to the cluster.
    """
    given = _given_runtime_env(experiment)
    folders = [] if ship else list(map(str, search_folders(experiment)))
    variables = {
        # Algorithms raise torch's share to the CPUs that they declare.
        **dict.fromkeys(_THREADS, "1"),
        "RAY_CHDIR_TO_TRIAL_DIR": "0",
        _VARIABLE: json.dumps([experiment.settings.imports, folders]),
    }
    given["env_vars"] = variables | given.get("env_vars", {})
    given["worker_process_setup_hook"] = f"{__name__}.prepare_worker"
    if ship and (beside := _modules_in(experiment.folder)):
        given["py_modules"] = list(dict.fromkeys([*given.get("py_modules", []), *beside]))
    return given


def prepare_worker() -> None:
    """Run by Ray in each worker as it starts."""
    import_modules(*json.loads(os.environ[_VARIABLE]))
    with lasting_objects():  # Every trial needs these. Torch's optimizers import the second.
        import_modules(["rllib_models.experiment.trainable", "torch._dynamo"], [])


def _given_runtime_env(experiment: Experiment) -> dict[str, Any]:
    """The file's `runtime_env`, checked, with its paths made absolute."""
    from ray.runtime_env import RuntimeEnv

    def located(path: str) -> str:
        if "://" in path:
            return path
        if not (found := experiment.folder / Path(path).expanduser()).exists():
            raise UsageError(f"runtime_env: there is no {found}.")
        return str(found.resolve())

    given = dict(experiment.settings.runtime_env)
    known = sorted(RuntimeEnv.known_fields - {"worker_process_setup_hook"})
    for key in given.keys() - known:
        public = [name for name in known if not name.startswith("_")]
        raise UsageError(f"runtime_env: unknown setting {key!r}. {suggest(key, public)}")
    # Ray's own error names neither the setting nor a package that this project can install.
    for key in given.keys() & {"pip", "uv", "conda"}:
        if not all(map(find_spec, ("virtualenv", "aiohttp"))):
            raise UsageError(
                f'runtime_env.{key} needs an extra. In a clone: pip install ".[cluster]"'
            )
    try:
        if "working_dir" in given:
            given["working_dir"] = located(given["working_dir"])
        if isinstance(given.get("py_modules"), list):
            given["py_modules"] = [located(module) for module in given["py_modules"]]
        for key in ("pip", "uv"):
            if isinstance(given.get(key), str):
                given[key] = located(given[key])
        RuntimeEnv(**given)
    except UsageError:
        raise
    except (TypeError, ValueError) as error:
        raise UsageError(f"runtime_env: {error}") from None
    return given


def _modules_in(folder: Path) -> list[str]:
    """The files and packages directly in `folder` that this process has imported."""
    names = {name for name in sys.modules if "." not in name} - {"collectgame", "rllib_models"}
    found = []
    for name in sorted(names):
        spec = getattr(sys.modules[name], "__spec__", None)
        places = (spec.submodule_search_locations or [spec.origin or ""]) if spec else []
        found += [place for place in places if Path(place).parent == folder]
    return found
