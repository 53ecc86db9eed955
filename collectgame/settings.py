"""Checked settings, and errors that name the value and the remedy."""

import difflib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Literal, Self, get_args, get_origin

from pydantic import (
    BaseModel,
    ConfigDict,
    ModelWrapValidatorHandler,
    TypeAdapter,
    ValidationError,
    model_validator,
)


class UsageError(ValueError):
    """Mistakes that the user can mend, one to a line. The message is all that they need to see."""


class Mistakes(list[str]):
    """Gathers the mistakes of several checks, so that the user hears of them all at once."""

    @contextmanager
    def gathering(self, *places: object) -> Iterator[None]:
        """Note a `UsageError` of the block, as `located` words it, and go on after the block."""
        try:
            with located(*places):
                yield
        except UsageError as error:
            self.extend(str(error).splitlines())

    def raise_any(self) -> None:
        if self:
            raise UsageError("\n".join(dict.fromkeys(self))) from None


def nearest(name: object, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    """The choice that `name` may be a misspelling of."""
    by_spelling = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(str(name).lower(), by_spelling, 1, cutoff)
    return by_spelling[close[0]] if close else None


def suggest(name: object, choices: Iterable[str]) -> str:
    """The sentence that follows "unknown name": the nearest choice, or else all of them."""
    choices = list(choices)
    if meant := nearest(name, choices):
        return f"Did you mean {meant!r}?"
    return f"The choices are: {', '.join(choices) or 'none'}."


def shown(value: object) -> str:
    """A value for a message. A mapping's content is left out, since it may hold a secret."""
    if isinstance(value, Mapping):
        return "a mapping"
    if isinstance(value, list):
        return f"[{', '.join(map(shown, value[:40]))}]"[:80]
    return f"{value!r:.80}"


@contextmanager
def located(*places: object) -> Iterator[None]:
    """Begin each line of a `UsageError` of the block with the places, such as a file and a name."""
    try:
        yield
    except UsageError as error:
        start = "".join(f"{place}: " for place in places if place)
        raise UsageError("\n".join(start + line for line in str(error).splitlines())) from None


class Settings(BaseModel):
    """Frozen settings that refuse unknown names. Build them with `parse`.

    Where a setting is one of several names, the name may be in any letter case.
    """

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    @classmethod
    def parse(cls, values: object, where: str = "") -> Self:
        """Check `values`, or raise a `UsageError` with a line for each mistake.

        `where` is the dotted path under which the user wrote them, such as "env_config".
        """
        with _in_plain_words(where):
            return cls.model_validate(values)

    @model_validator(mode="wrap")
    @classmethod
    def _check_names(cls, values: Any, check_values: ModelWrapValidatorHandler[Self]) -> Self:
        if not isinstance(values, Mapping):
            return check_values(values)
        fields = cls.model_fields
        spelt = {k: _spelt(v, fields[k].annotation) for k, v in values.items() if k in fields}
        try:
            return check_values({**values, **spelt})
        except ValidationError as error:
            found = error.errors()
        # Only here is it known which names an unknown one may stand for.
        unknown = [e for e in found if e["type"] in ("extra_forbidden", "invalid_key")]
        names = [mistake["loc"][0] for mistake in unknown]
        problems = [ValueError(f"unknown setting {n!r}. {suggest(n, fields)}") for n in names]
        errors: list[Any] = [
            {"type": "value_error", "loc": (), "input": None, "ctx": {"error": problem}}
            for problem in problems
        ]
        # A setting that is missing because it is misspelt is one mistake, not two.
        meant = [("missing", (nearest(name, fields),)) for name in names]
        errors += [e for e in found if e not in unknown and (e["type"], e["loc"]) not in meant]
        raise ValidationError.from_exception_data(cls.__name__, errors)


def checked(value: object, kind: Any, where: str) -> Any:
    """One value as the type `kind`, read as a field of `Settings` would be."""
    adapter = TypeAdapter(list[kind], config=ConfigDict(allow_inf_nan=False))
    # The list lets any type take the config, which a model alone would refuse.
    with _in_plain_words(where, skip=1):
        return adapter.validate_python([_spelt(value, kind)])[0]


def _spelt(value: object, kind: Any) -> object:
    """`value` in the letter case in which the type `kind` lists it, if it does."""
    if not isinstance(value, str):
        return value
    return next((name for name in _names(kind) if name.lower() == value.lower()), value)


def _names(kind: Any) -> Iterator[str]:
    for part in get_args(kind):
        if get_origin(kind) is Literal and isinstance(part, str):
            yield part
        else:
            yield from _names(part)


@contextmanager
def _in_plain_words(where: str, skip: int = 0) -> Iterator[None]:
    try:
        yield
    except ValidationError as error:
        mistakes = Mistakes()
        for mistake in error.errors():
            path = ".".join(str(part) for part in (where, *mistake["loc"][skip:]) if part != "")
            for problem in _problem(mistake).splitlines():
                placed = not path or problem.startswith((f"{path}:", f"{path}."))
                mistakes.append(problem if placed else f"{path}: {problem}")
        mistakes.raise_any()


def _problem(mistake: Mapping[str, Any]) -> str:
    if mistake["type"] == "value_error":
        return str(mistake["ctx"]["error"])
    if mistake["type"] == "missing":
        return "this setting is required."
    remedies = {
        "bool": "Give true or false",
        "float": "Give a number",
        "dict": "Give a mapping",
        "model": "Give a mapping",
        "list": "Give a list",
        "tuple": "Give a list",
    }
    kind, _, fault = mistake["type"].partition("_")
    remedy = remedies.get(kind) if fault in ("type", "parsing") else None
    return f"{shown(mistake['input'])} is not allowed. {remedy or mistake['msg']}."
