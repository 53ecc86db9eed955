"""The settings that make a model large: which they are, and the same model with one changed."""

import inspect
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

from rllib_models.networks.blueprint import Blueprint, model_class, setting_fields

MODEL_CONFIG = "model.custom_model_config"
LONG_LIST = 24
"""The size of a longer list of layers is its length, and that of a shorter one its widest layer."""
_HEAD = {
    "hiddens": ("hiddens", 128),
    "quantiles": ("num_quantiles", 4),
    "cosines": ("num_cosines", 4),
}


class SizeSetting(NamedTuple):
    name: str
    """As a user writes it."""
    value: Any
    """A number, or a list of layer widths."""
    default: Any
    field: tuple[str, str] = ("", "")
    """For a model's setting, the part of the blueprint that holds it, and its key there."""

    @property
    def size(self) -> Any:
        return _size(self.value)

    @property
    def growth(self) -> float:
        """How many times its default it is."""
        usual = len(self.default) if _is_long(self.value) and _is_list(self.default) else None
        return min(self.size, 1e300) / (usual or _size(self.default) or 1)

    def __str__(self) -> str:
        if _is_long(self.value):
            return f"{self.name} (now {len(self.value):,} layers)"
        value = list(self.value) if _is_list(self.value) else f"{self.value:,}".removesuffix(".0")
        return f"{self.name} (now {value})"


def to_lower(settings: Iterable[SizeSetting]) -> list[str]:
    """The settings that are furthest above their defaults, or else the first and the game."""
    given = list(settings)
    raised = sorted((s for s in given if s.growth > 1), key=lambda s: -s.growth)
    named = [str(s) for s in raised[:3] if s.growth >= raised[0].growth ** 0.5]
    return named or [*map(str, given[:1]), "the size of the game"]


def size_settings(blueprint: Blueprint) -> list[SizeSetting]:
    """The model's whole numbers and lists of them, the encoder's first."""
    agent, found = blueprint.agents[0], list[SizeSetting]()
    if blueprint.encoder:
        where = MODEL_CONFIG + (".encoder_config" if blueprint.channel else "")
        found += _among(agent.encoder_config, _defaults(blueprint.encoder), where, "encoder_config")
    if channel := blueprint.channel:
        found += _among(channel.config, _defaults(channel.name), MODEL_CONFIG, "channel")
        found += _among(dict(channel.conditions), {}, MODEL_CONFIG, "conditions")
    for key, (name, default) in _HEAD.items():
        if value := getattr(blueprint.head, key):
            found.append(SizeSetting(name, value, default, ("head", key)))
    return found


def resized(blueprint: Blueprint, setting: SizeSetting, size: int) -> Blueprint:
    """The same model, with `setting` at a smaller `size`."""
    (part, key), value = setting.field, setting.value
    if _is_long(value):
        change = {key: value[:size]}
    elif _is_list(value):
        change = {key: type(value)(size if width == max(value) else width for width in value)}
    else:
        change = {key: size}
    if part == "conditions":
        return blueprint.with_channel(change)
    if part != "encoder_config":
        old = getattr(blueprint, part)
        change = {"config": old.config | change} if part == "channel" else change
        return blueprint.model_copy(update={part: old.model_copy(update=change)})
    agents = (a.model_copy(update={part: a.encoder_config | change}) for a in blueprint.agents)
    return blueprint.model_copy(update={"agents": tuple(agents)})


def _among(
    values: Mapping[str, Any], defaults: Mapping[str, Any], where: str, part: str
) -> Iterator[SizeSetting]:
    for key, value in values.items():
        # Larger patches are fewer, and more heads are narrower.
        if is_size(value) and key not in ("patch_size", "heads", "own_channel", "window"):
            default = defaults[key] if is_size(defaults.get(key)) else 1
            yield SizeSetting(f"{where}.{key}", value, default, (part, key))


def _defaults(name: str) -> dict[str, Any]:
    own: dict[str, Any] = {
        **setting_fields(name),
        **inspect.signature(model_class(name)).parameters,
    }
    return {key: each.default for key, each in own.items()}


def is_size(value: Any) -> bool:
    """Whether `value` is a positive whole number, or a list of them."""
    numbers = value if _is_list(value) else [value]
    return bool(numbers) and all(type(number) is int and number > 0 for number in numbers)


def _size(value: Any) -> Any:
    if _is_long(value):
        return len(value)
    return max(value, default=0) if _is_list(value) else value


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple)


def _is_long(value: Any) -> bool:
    return _is_list(value) and len(value) > LONG_LIST
