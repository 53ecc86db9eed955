"""A trained team on disk: one safetensors file, with its JSON description in the header.

Reading it runs no code. The tensors are named "weights/<agent>/<parameter>",
"observation_counts/<agent>", "others" for the file of a team that it trained beside, and "sha256",
which covers the rest and the description.
"""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError
from safetensors.numpy import load, save

from collectgame.batched import BatchedGame
from collectgame.forms import GameForms
from collectgame.settings import Settings, UsageError
from rllib_models.networks.blueprint import Blueprint, from_format_1
from rllib_models.storage import Location

FORMAT = 2

ByAgent = Mapping[str, Mapping[str, NDArray]]


class DamagedTeamError(UsageError):
    """The file is not a whole saved team."""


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
    forms: GameForms | None = None
    """How the game gives observations and takes actions. Format 1 has none."""
    sides: dict[str, tuple[str, ...]] | Literal["one"] | None = None
    """Unless they are the game's own."""
    others: Literal["random", "team"] | None = None
    """What plays for the game's agents that are not in the team."""


@dataclass(frozen=True)
class Embedded:
    """A team's file that is held in memory."""

    content: bytes
    name: str

    def read_bytes(self) -> bytes:
        return self.content

    def __str__(self) -> str:
        return self.name


def encode(
    description: Description, weights: ByAgent, counts: Mapping[str, NDArray], others: bytes = b""
) -> bytes:
    """The file's content. `weights` holds the state dict of each agent that owns a policy."""
    tensors = {f"observation_counts/{agent}": count for agent, count in counts.items()}
    tensors |= {"others": np.frombuffer(others, np.uint8)} if others else {}
    for agent, state in weights.items():
        tensors |= {f"weights/{agent}/{name}": array for name, array in state.items()}
    tensors = {name: np.asarray(array, order="C") for name, array in tensors.items()}
    text = description.model_dump_json()
    tensors["sha256"] = np.frombuffer(_digest(text, tensors), np.uint8)
    return save(tensors, {"description": text})


def read(path: Location | Path | Embedded) -> tuple[Description, ByAgent, dict[str, NDArray]]:
    """What `encode` was given. A damaged or newer file is refused."""
    damaged = DamagedTeamError(
        f"{path} is damaged or is not a saved team. Copy it again, or use an older checkpoint."
    )
    content = path.read_bytes()
    try:
        tensors = load(content)
        # The library reads metadata only from a local file. It is in the header, after its length.
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        text = header["__metadata__"]["description"]
        values = json.loads(text)
        newer = values["format"] > FORMAT
    except (SafetensorError, ValueError, KeyError, TypeError):
        raise damaged from None
    if newer:
        raise UsageError(
            f"{path} is a team in format {values['format']}, and this collectgame reads formats "
            f"up to {FORMAT}. Upgrade collectgame."
        )
    if bytes(tensors.pop("sha256", b"")) != _digest(text, tensors):
        raise damaged

    weights: dict[str, dict[str, NDArray]] = {}
    counts = {}
    for key, array in tensors.items():
        kind, _, rest = key.partition("/")
        if kind == "weights":
            agent, _, name = rest.rpartition("/")
            weights.setdefault(agent, {})[name] = array
        elif kind == "observation_counts":
            counts[rest] = array
    if values["format"] == 1:
        values |= {"format": FORMAT, "model": from_format_1(values["model"])}
    return Description.parse(values, str(path)), weights, counts


def as_others(path: Location | Embedded) -> bytes:
    """A team for `encode` to embed: only what it needs in order to play."""
    description, weights, _ = read(path)
    return encode(description.model_copy(update={"settings": {}, "others": None}), weights, {})


def others_in(path: Location | Embedded) -> Embedded:
    return Embedded(bytes(load(path.read_bytes())["others"]), f"the others' team in {path}")


def _digest(description: str, tensors: Mapping[str, NDArray]) -> bytes:
    digest = hashlib.sha256(description.encode())
    for name in sorted(tensors):
        digest.update(name.encode() + tensors[name].tobytes())
    return digest.digest()
