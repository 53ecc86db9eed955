"""Checkpoints of format 1, whose state was pickled objects, in today's arrays and plain values."""

import io
import math
import pickle
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import lz4.frame
import numpy as np
import torch

from collectgame.credentials import without_secrets
from collectgame.registry import OWN_GAMES
from collectgame.settings import UsageError
from rllib_models.learning.optimizer import split_state
from rllib_models.learning.state import FORMAT, to_plain
from rllib_models.networks.blueprint import Blueprint, from_format_1
from rllib_models.networks.policy import Policy
from rllib_models.storage import Location

_ALGORITHM, _LEARNER = "algorithm_state.pkl", "learner_group/learner/state.pkl"


@contextmanager
def in_todays_format(folder: Location, learner: Any) -> Iterator[Location]:
    """The checkpoint itself, or a migrated copy. `learner` is the one that is to take it up."""
    with (folder / _ALGORITHM).open() as stream:
        found = _Unpickler(stream).load().get("format", 1)
    if found > FORMAT:
        raise UsageError(
            f"{folder} is a checkpoint in format {found}, and this collectgame reads formats up "
            f"to {FORMAT}. Upgrade collectgame."
        )
    if found == FORMAT:
        yield folder
        return
    with TemporaryDirectory() as scratch, folder.downloaded() as local:
        copy = Path(shutil.copytree(local, Path(scratch, "copy"), copy_function=shutil.copyfile))
        for file in (copy / _ALGORITHM, copy / _LEARNER, *copy.glob("*env_runner/state.pkl")):
            with file.open("rb") as stream:
                state = _Unpickler(stream).load()
            file.write_bytes(pickle.dumps(to_plain(_migrated(state, learner))))
        yield Location.at(copy)


def todays_config(config: Any) -> Any:
    """The state of a config, if it is of format 1, with what was then taken for granted."""
    if not isinstance(config, dict) or "class" not in config or "guessed_sides" in config:
        return config
    model = config["_model_config"] | {"scale_observations": False}
    return config | {"_model_config": model, "sides": format_1_sides(config["env"])}


def format_1_sides(env: str) -> str | None:
    """Format 1 had no setting for them, and took all the agents of a user's game for one side."""
    return None if env in OWN_GAMES else "one"


def _migrated(state: dict[str, Any], learner: Any) -> dict[str, Any]:
    if "origin" in state:
        state["origin"] = _origin(state["origin"])
    if "optimizer" in state:
        optimizer = _optimizer(state.pop("optimizer"), learner.policies)
        own = state["progress"] | {"optimizer": optimizer}
        if "replay" in own:
            own |= {"target": state.pop("target"), "replay": _replay(vars(own["replay"]), learner)}
        state["progress"] = {"attributes": own}
        if "torch_rng" in state:
            state["progress"]["torch_rng"] = state.pop("torch_rng").numpy()
    elif "progress" in state:
        kept = vars(state["progress"]["milestones"])
        state["progress"]["milestones"] = {name.lstrip("_"): x for name, x in kept.items()}
    elif "play" in state:
        identity, origin, games = state["play"]
        if games:
            games["tally"] = vars(games["own"].pop("tally"))
            games["actor"]["episode_step"] = games["actor"].pop("age")
            memory = games["actor"]["memory"]
            if "state" in memory and memory["state"].ndim == 2:  # The relay's had no agent axis.
                memory["state"] = memory["state"][:, None]
        state["play"] = identity, _origin(origin), games
    return state


def _origin(origin: dict[str, Any]) -> dict[str, Any]:
    model = Blueprint.parse(from_format_1(origin["model"])).as_trained()
    return without_secrets(origin) | {"model": model}


def _optimizer(state: dict[str, Any], policies: Mapping[str, Policy]) -> dict[str, Any]:
    """Each agent had an optimizer: over one vector, or with a user's encoder over each tensor."""
    by_name = {}
    for entry in state.values():
        named = {
            n: x for n, x in policies[entry["module_id"]].named_parameters() if x.requires_grad
        }
        held = {
            i: {k: torch.tensor(x) for k, x in own.items()}
            for i, own in entry["state"]["state"].items()
        }
        if held and len(entry["state"]["param_groups"][0]["params"]) == 1:
            held = dict(enumerate(split_state(held[0], list(named.values()), torch.numel)))
        by_name[entry["module_id"]] = {name: held[i] for i, name in enumerate(named) if i in held}
    return by_name


def _replay(attributes: dict[str, Any], learner: Any) -> dict[str, Any]:
    """One of our games behind a factory was replayed as float32, and is now packed into bits."""
    shape, dtype, compressed = attributes["observations"]
    if learner.packer.low is None or np.dtype(dtype) != np.float32:
        return attributes | {"observations": compressed}
    rows = []
    with lz4.frame.open(io.BytesIO(compressed)) as stream:
        while piece := stream.read(4 * math.prod(shape[1:])):
            row = np.frombuffer(piece, np.float32).reshape(1, *shape[1:])
            rows.append(learner.packer.pack(row.astype(learner.packer.low.dtype)).tobytes())
    return attributes | {"observations": lz4.frame.compress(b"".join(rows))}


class _Attributes:
    """Stands for an object of a class that has since moved or changed."""


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        ours = module.partition(".")[0] in ("rllib_models", "collectgame")
        return _Attributes if ours else super().find_class(module, name)
