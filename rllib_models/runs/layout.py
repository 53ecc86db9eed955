"""The names in a run's folder, and how its small JSON files are read and written.

    STORAGE/EXPERIMENT/{latest.json, latest}
    STORAGE/EXPERIMENT/RUN/{run.json, inputs.json, best.json, ranking.csv}
    STORAGE/EXPERIMENT/RUN/TRIAL/{params.json, settings.json, trial.json, result.json, progress.csv}
    STORAGE/EXPERIMENT/RUN/TRIAL/checkpoint_000000/{checkpoint.json, team.safetensors, ...}

Format 1 has no number, and no latest.json, inputs.json, settings.json or checkpoint.json.
"""

import json
from typing import Any

from collectgame.settings import UsageError
from rllib_models.storage import Location

FORMAT = 2

LATEST = "latest"
LATEST_FILE = "latest.json"
RUN_FILE = "run.json"
INPUTS_FILE = "inputs.json"
BEST_FILE = "best.json"
RANKING_FILE = "ranking.csv"
PARAMS_FILE = "params.json"
SETTINGS_FILE = "settings.json"
TRIAL_FILE = "trial.json"
RESULTS_FILE = "result.json"
PROGRESS_FILE = "progress.csv"
ERRORS_FILE = "error.txt"
MANIFEST = "checkpoint.json"
TEAM_FILE = "team.safetensors"
HISTORY = "history"
STOCK_FILE = "stock.json"
"""In the checkpoints of RLlib's default models, which make no saved team: their settings."""
REPLAY_FILE = "replay.pkl"
ADAPTIVE_FILE = "adaptive.json"
MODULES = "learner_group/learner/rl_module"
"""Where RLlib keeps the learner's weights in a checkpoint."""


class DamagedError(UsageError):
    """A stored file is missing, or is not as it was written."""

    @classmethod
    def of(cls, file: Location, remedy: str = "Copy it again.") -> "DamagedError":
        return cls(f"{file} is {'damaged' if file.exists() else 'missing'}. {remedy}".strip())


def read_json(file: Location, *keys: str, remedy: str = "Copy it again.") -> dict[str, Any]:
    """The object in a file that must be there, and must hold `keys`."""
    try:
        values = json.loads(file.read_bytes()) if file.is_file() else None
    except ValueError as error:
        if isinstance(error, UsageError):
            raise
        values = None
    if isinstance(values, dict) and isinstance(values.get("format"), int):
        refuse_newer(file, values["format"], FORMAT)
    if not isinstance(values, dict) or not values.keys() >= set(keys):
        raise DamagedError.of(file, remedy)
    return values


def refuse_newer(file: object, found: int, known: int) -> None:
    if found > known:
        raise UsageError(
            f"{file} is in format {found}, and this collectgame reads formats up to {known}. "
            "Upgrade collectgame."
        )


def encoded(values: dict[str, Any]) -> bytes:
    return (json.dumps(values, indent=2) + "\n").encode()
