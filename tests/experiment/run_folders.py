"""Looking into what the `train` fixture has left in the working directory."""

from pathlib import Path

import numpy as np

import rllib_models

LATEST = Path("results/x/latest")


def steps_of(place, imports=()):
    return rllib_models.load(place, imports).description.steps_trained


def runs():
    return sorted(Path("results/x").glob("2*"))


def files_in(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def assert_began_with(trainable, weights):
    for agent, state in weights.items():
        for name, array in state.items():
            np.testing.assert_array_equal(trainable.first_weights[f"{agent}/policy.{name}"], array)
