"""The interface that our encoders and users' own implement alike."""

from functools import lru_cache
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from collectgame.settings import UsageError
from rllib_models.fused.changes import ChangeFinder, Changes
from rllib_models.fused.weights import Weights, through_autograd
from rllib_models.networks.tokens import Tokens


class Encoding(NamedTuple):
    features: Tensor
    """`[batch, width]`"""
    attention: Tensor | None = None
    """`[batch, head, 1 + token]`, summing to 1. Entry 0 is the weight left on no token."""


class Encoder(nn.Module):
    """Observations in, features out, and attention if it has any.

    A subclass is built as `cls(shape, **custom_model_config)`, from the shape of one observation.
    """

    width: int
    """The number of features."""
    tokens: Tokens | None = None
    """What the attention is spread over, for encoders that return any."""
    reads_integers = False
    """Whether `forward` takes a game's integer observations as they are, and not as float32."""

    def forward(self, observations: Tensor) -> Encoding:
        """Encode `[batch, *shape]`."""
        raise NotImplementedError


def check_encoding(name: str, encoder: Encoder, encoding: object, batch: int) -> None:
    """Refuse what `encoder` returned for `batch` observations, unless it keeps to the interface."""
    if not isinstance(encoding, Encoding) or encoding.features.shape != (batch, encoder.width):
        raise UsageError(
            f"{name} must set self.width, and return "
            "rllib_models.Encoding(features) with features of shape [batch, width]."
        )
    attention, tokens = encoding.attention, encoder.tokens
    if attention is not None and (tokens is None or attention.shape[2:] != (1 + len(tokens),)):
        raise UsageError(
            f"{name} returns attention of shape {tuple(attention.shape)}. Set "
            "self.tokens, and return [batch, head, 1 + len(tokens)]."
        )


change_finder = lru_cache(maxsize=8)(ChangeFinder)
"""Its tables are many times the size of an observation, so encoders of one shape share them."""


class GridEncoder(Encoder):
    """An encoder that also has a fused pass, for grids whose background it knows."""

    reads_integers = True
    find_changes: ChangeFinder | None = None

    def fused(self, weights: Weights, changes: Changes) -> tuple[Any, ...]:
        """The features, any other outputs, and the pullback."""
        raise NotImplementedError

    def try_fused(self, observations: Tensor) -> tuple[Tensor, ...] | None:
        """The fused pass's outputs. It runs on a CPU in float32, and has no gradient for inputs."""
        if torch.jit.is_tracing() or torch.compiler.is_compiling():
            return None  # Torch cannot see into it, and would record its outputs as constants.
        plain = observations.requires_grad or next(self.parameters()).dtype != torch.float32
        if plain or self.find_changes is None or not observations.is_cpu:
            return None
        grids = observations.float() if observations.is_floating_point() else observations
        return through_autograd(self.fused, self, self.find_changes(grids.numpy()))
