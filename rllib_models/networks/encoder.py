"""The interface that our encoders and users' own implement alike."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal, NamedTuple, Self

from torch import Tensor, nn

from collectgame.settings import Settings
from rllib_models.networks.promises import declares
from rllib_models.networks.tokens import Tokens
from rllib_models.ops.bits import Bits
from rllib_models.ops.linear import runs_eagerly

Activation = Literal["relu", "gelu", "tanh", "silu", "elu", "leaky_relu"]
ACTIVATIONS: dict[Activation, type[nn.Module]] = {
    "relu": nn.ReLU,
    "gelu": nn.GELU,
    "tanh": nn.Tanh,
    "silu": nn.SiLU,
    "elu": nn.ELU,
    "leaky_relu": nn.LeakyReLU,
}


class Configurable(nn.Module):
    """A module that is named in a file, and built from the settings beside its name."""

    settings_class: ClassVar[type[Settings] | None] = None
    defaults: Mapping[str, Any] = {}
    """Those of `settings_class` as the game suggests them, or as a saved team recorded them."""

    @classmethod
    def build(cls, *sizes: Any, config: Mapping[str, Any], defaults: Mapping[str, Any]) -> Self:
        # Defaults go around `__init__`, so that they reach a parent whatever its subclass takes.
        module = cls.__new__(cls)
        vars(module)["defaults"] = defaults
        cls.__init__(module, *sizes, **config)
        return module

    def parse_settings(self, values: Mapping[str, Any]) -> Any:
        assert self.settings_class
        return self.settings_class.parse({**self.defaults, **values})


class Encoding(NamedTuple):
    features: Tensor
    """`[batch, width]`"""
    attention: Tensor | None = None
    """`[batch, head, 1 + token]`, summing to 1. Entry 0 is the weight left on no token."""


class Encoder(Configurable):
    """Observations in, features out, and attention if it has any.

    A subclass is built as `cls(shape, **custom_model_config)`, from the shape of one observation.
    If it declares `reads_packed = True`, it may be given integers or `Bits` in place of float32.
    """

    width: int
    """The number of features."""
    tokens: Tokens | None = None
    """What the attention is spread over, for encoders that return any."""
    rows_per_sample = 1
    """How many rows one observation gives its dense layers. With more, fewer agents are stacked."""

    @property
    def centring(self) -> Any:
        """The `Centring` of a centred encoder. Its tokens are those of that window."""
        return self._modules.get("to_window")

    def forward(self, observations: Tensor) -> Encoding:
        """Encode `[batch, *shape]`."""
        raise NotImplementedError

    def heatmaps(self, observations: Tensor) -> dict[str, Tensor]:
        """Each kind of attention that it has: "standard", "positional" or "class_"."""
        attention = encode(self, observations).attention
        return {} if attention is None else {"standard": attention}


def encode(encoder: Encoder, observations: Tensor | Bits) -> Encoding:
    """Call `encoder` on observations of any dtype."""
    return encoder(observations if declares(encoder, "reads_packed") else observations.float())


def can_tabulate(observations: Tensor | Bits, weight: Tensor) -> bool:
    """Whether a table of distinct patches can stand for `observations`. It has no gradient."""
    return runs_eagerly(weight) and not getattr(observations, "requires_grad", False)


def as_dense(observations: Tensor | Bits, weight: Tensor) -> Tensor:
    return (observations.float() if isinstance(observations, Bits) else observations).to(
        weight.dtype
    )
