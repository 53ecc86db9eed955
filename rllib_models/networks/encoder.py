"""The interface that our encoders and users' own implement alike."""

from typing import NamedTuple

from torch import Tensor, nn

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
