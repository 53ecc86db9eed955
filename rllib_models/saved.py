"""A trained team on disk: one safetensors file, with its JSON description in the header.

Reading it runs no code. The tensors are named "weights/<agent>/<parameter>",
"observation_counts/<agent>", and "sha256", which covers the others and the description.
"""

import hashlib
import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save

from collectgame.batched import BatchedGame
from collectgame.settings import Settings, UsageError
from rllib_models.networks.blueprint import Blueprint

FORMAT = 1
TEAM_FILE = "team.safetensors"
HISTORY = "history"
PRETRAINED = Path(__file__).with_name("pretrained")

ByAgent = Mapping[str, Mapping[str, NDArray]]


class Game(Settings):
    name: str
    version: int
    settings: dict[str, Any]

    @classmethod
    def of(cls, game: BatchedGame) -> Self:
        return cls(name=game.name, version=game.version, settings=game.settings)


class Description(Settings):
    format: int = FORMAT
    game: Game
    model: Blueprint
    algorithm: str
    settings: dict[str, Any] = {}
    """A team algorithm's, with every default written out."""
    seed: int | None
    steps_trained: int | None
    """None only from a stock algorithm in a user's own script."""


def encode(description: Description, weights: ByAgent, counts: Mapping[str, NDArray]) -> bytes:
    """The file's content. `weights` holds the state dict of each agent that owns a policy."""
    tensors = {f"observation_counts/{agent}": count for agent, count in counts.items()}
    for agent, state in weights.items():
        tensors |= {f"weights/{agent}/{name}": array for name, array in state.items()}
    tensors = {name: np.asarray(array, order="C") for name, array in tensors.items()}
    text = description.model_dump_json()
    tensors["sha256"] = np.frombuffer(_digest(text, tensors), np.uint8)
    return save(tensors, {"description": text})


def write(path: Path, content: bytes) -> None:
    """Whoever reads `path` meanwhile, or after a crash, finds the old file or the new one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}")
    with partial.open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def read(path: Path) -> tuple[Description, ByAgent, dict[str, NDArray]]:
    """What `encode` was given. A damaged or newer file is refused."""
    damaged = (
        f"{path} is damaged or is not a saved team. Copy it again, or use an older checkpoint."
    )
    try:
        with safe_open(path, "numpy") as file:
            header = file.metadata() or {}
            tensors = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
        text = header["description"]
        values = json.loads(text)
        newer = values["format"] > FORMAT
    except (SafetensorError, ValueError, KeyError, TypeError):
        raise UsageError(damaged) from None
    if newer:
        raise UsageError(
            f"{path} is a team in format {values['format']}, and this collectgame reads formats "
            f"up to {FORMAT}. Upgrade collectgame."
        )
    if bytes(tensors.pop("sha256", b"")) != _digest(text, tensors):
        raise UsageError(damaged)

    weights: dict[str, dict[str, NDArray]] = {}
    counts = {}
    for key, array in tensors.items():
        kind, _, rest = key.partition("/")
        if kind == "weights":
            agent, _, name = rest.rpartition("/")
            weights.setdefault(agent, {})[name] = array
        else:
            counts[rest] = array
    return Description.parse(values, str(path)), weights, counts


def find_team(where: str | os.PathLike[str]) -> Path:
    """The team file meant by a pretrained team's name, or by a run, trial or checkpoint folder.

    That of a folder is the newest of its best trial.
    """
    path = Path(where).expanduser()
    if path.is_file():
        return path
    if path.is_dir():
        return find_in(path, TEAM_FILE)
    pretrained = {file.stem: file for file in sorted(PRETRAINED.glob("*.safetensors"))}
    if file := pretrained.get(str(where).lower()):
        return file
    raise UsageError(
        f"There is no team at {path}. Give a run, trial or checkpoint folder, or the name of "
        f"a pretrained team: {', '.join(pretrained)}."
    )


def find_in(folder: Path, *names: str) -> Path:
    """The newest checkpoint's file, in the trial for which `folder` stands.

    Where that trial has files of several of the `names`, the earlier name wins.
    """
    if (folder / "latest").is_dir():
        folder /= "latest"
    if (best := folder / "best.json").is_file():
        try:
            folder /= json.loads(best.read_bytes())["trial"]
        except (ValueError, KeyError, TypeError):
            raise UsageError(f"{best} is damaged. Give the folder of one trial.") from None
    for depth in ("", "checkpoint_*/", "*/checkpoint_*/"):
        files = [file for name in names for file in sorted(folder.glob(depth + name), reverse=True)]
        if len(trials := sorted({str(file.parent.parent) for file in files})) > 1:
            raise UsageError("\n  ".join([f"{folder} holds several trials. Name one:", *trials]))
        if files:
            return files[0]
    raise UsageError(f"{folder} holds no saved team. Give a run, trial or checkpoint folder.")


def _digest(description: str, tensors: Mapping[str, NDArray]) -> bytes:
    digest = hashlib.sha256(description.encode())
    for name in sorted(tensors):
        digest.update(name.encode() + tensors[name].tobytes())
    return digest.digest()
