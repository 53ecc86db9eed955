"""The experiment files that come with the package."""

from importlib.resources import files
from pathlib import Path

from collectgame.settings import UsageError, suggest


def examples() -> dict[str, Path]:
    folder = Path(str(files("rllib_models.experiments")))
    found = sorted(folder.rglob("*.yaml"))
    return {file.relative_to(folder).with_suffix("").as_posix(): file for file in found}


def find(name: str) -> Path:
    by_spelling = {known.lower(): file for known, file in examples().items()}
    if file := by_spelling.get(name.lower().removesuffix(".yaml")):
        return file
    raise UsageError(f"There is no example {name!r}. {suggest(name, examples())}")
