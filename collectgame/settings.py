"""Checked settings, and errors that name the value and the remedy."""

import difflib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator


class UsageError(ValueError):
    """A mistake that the user can mend. Its message is all that they need to see."""


def suggest(name: object, choices: Iterable[str]) -> str:
    """The sentence that follows "unknown name": the nearest choice, or else all of them."""
    by_spelling = {choice.lower(): choice for choice in choices}
    if nearest := difflib.get_close_matches(str(name).lower(), by_spelling, n=1):
        return f"Did you mean {by_spelling[nearest[0]]!r}?"
    return f"The choices are: {', '.join(by_spelling.values()) or 'none'}."


@contextmanager
def located(*places: object) -> Iterator[None]:
    """Begin any `UsageError` raised in the block with the places, such as a file and a name."""
    try:
        yield
    except UsageError as error:
        raise UsageError(": ".join(map(str, filter(None, (*places, error))))) from None


class Settings(BaseModel):
    """Frozen settings that refuse unknown names. Build them with `parse`."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, use_attribute_docstrings=True
    )

    @classmethod
    def parse(cls, values: object, where: str = "") -> Self:
        """Check `values`, or raise a `UsageError` with a line for each mistake.

        `where` is the dotted path under which the user wrote them, such as "env_config".
        """
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            lines = dict.fromkeys(_describe(mistake, where) for mistake in error.errors())
            raise UsageError("\n".join(lines)) from None

    @model_validator(mode="before")
    @classmethod
    def _refuse_unknown_names(cls, values: Any) -> Any:
        if isinstance(values, Mapping):
            for name in values:
                if name not in cls.model_fields:
                    raise ValueError(f"unknown setting {name!r}. {suggest(name, cls.model_fields)}")
        return values


def _describe(mistake: Mapping[str, Any], where: str) -> str:
    path = ".".join(str(part) for part in (where, *mistake["loc"]) if part != "")
    if mistake["type"] == "value_error":
        problem = str(mistake["ctx"]["error"])
    elif mistake["type"] == "missing":
        problem = "this setting is required."
    else:
        problem = f"{mistake['input']!r:.80} is not allowed. {mistake['msg']}."
    return f"{path}: {problem}" if path else problem
