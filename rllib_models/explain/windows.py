"""What an agent's heatmaps lie over: its observation, or a centred agent's window."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rllib_models.networks.policy import Policy


def window_of(policy: Policy, observations: NDArray) -> NDArray:
    """`[n, ...]`"""
    centring = policy.encoder.centring
    return centring(torch.from_numpy(observations))[0].numpy() if centring else observations


def with_window(policy: Policy, windows: Tensor, observations: NDArray) -> Tensor:
    """The reverse: `observations` as they would be with other `windows`."""
    centring = policy.encoder.centring
    return centring.paste(windows, torch.from_numpy(observations)) if centring else windows


def cells_of(policy: Policy, observations: NDArray) -> NDArray:
    """`[n, cell]`: the number on the map of each cell of a centred agent's window, or -1."""
    assert policy.encoder.centring
    middles = policy.encoder.centring.middles(torch.from_numpy(observations))
    return policy.encoder.centring.cells[middles].numpy()


def entry_in_window(policy: Policy, observation: NDArray, entry: int) -> int | None:
    """Where an entry of the flattened observation lies in the flattened window, if it does."""
    if not policy.encoder.centring:
        return entry
    cell, channel = divmod(entry, policy.shape[2])
    places = np.flatnonzero(cells_of(policy, observation[None])[0] == cell)
    return int(places[0]) * policy.shape[2] + channel if len(places) else None
