"""Putting an experiment's own keys in order: flags laid over them, old names, and mistakes noted.

Each mistaken key is left out, so that the others can still be checked.
"""

import json
from collections.abc import Iterable
from contextlib import suppress
from typing import Any, TypeVar

from collectgame.credentials import masked, refuse_literals
from collectgame.settings import Mistakes, Settings, UsageError
from rllib_models.experiment import renames, space
from rllib_models.experiment.renames import Renamed
from rllib_models.runs.results import flatten
from rllib_models.training import old_keys

Change = tuple[str, Any]
"""A dotted path within an experiment, and the value to put there."""
S = TypeVar("S", bound=Settings)

_REQUIRED = {"run": None, "env": None}
_SCORE = "checkpoint_config.checkpoint_score_attribute"


def tidied(
    values: dict[Any, Any], changes: Iterable[Change], schema: type[Settings], mistakes: Mistakes
) -> Renamed:
    """What a file holds for one experiment, as plain values under today's names."""
    given = Renamed(_without_nulls(_plain(values, "", mistakes)), "", mistakes)
    given.move_all(renames.EXPERIMENT_KEYS)
    for path, value in changes:
        with mistakes.gathering():
            _change(given, path, _plain(value, path, mistakes), schema)
    given.values = today = _without_nulls(given.values)
    _hide_secrets(given)
    for key in schema.model_fields:
        if renames.has(today, f"config.{key}"):
            del today["config"][key]
            mistakes.append(f"config.{key} is not a setting. Put `{key}` beside `config`.")
    choices = [*schema.model_fields, *(old for old in renames.EXPERIMENT_KEYS if "." not in old)]
    _drop_unknown(today, "experiment", choices, mistakes)
    if isinstance(checkpoints := today.get("checkpoint_config"), dict):
        nested: Any = schema.model_fields["checkpoint_config"].annotation
        _drop_unknown(checkpoints, "checkpoint_config", list(nested.model_fields), mistakes)
    stop = flatten(today["stop"]) if isinstance(today.get("stop"), dict) else {}
    for name in (*stop, today.get("metric"), renames.get(today, _SCORE)):
        if isinstance(name, str) and renames.current_metric(name) != name:
            given.written[renames.current_metric(name)] = name
    return given


def drop_mistaken_sweeps(given: Renamed) -> bool:
    """Whether all sweeps were sound."""
    values, before = given.values, len(given.mistakes)
    named = {key: values[key] for key in _REQUIRED if key in values}
    values |= dict.fromkeys(named) | space.sound_part(named, given.mistakes)
    if isinstance(values.get("config"), dict):
        values["config"] = space.sound_part(values["config"], given.mistakes)
    return len(given.mistakes) == before


def sound_settings(given: Renamed, schema: type[S]) -> S:
    """The settings, without the values that `schema` refuses. A refused `run` or `env` is None."""
    try:
        return schema.parse(given.values)
    except UsageError as error:
        given.mistakes += map(given.reworded, str(error).splitlines())
    sound: dict[str, Any] = dict(_REQUIRED)
    for key, value in given.values.items():
        parts = [{name: item} for name, item in value.items()] if isinstance(value, dict) else []
        if _allows(schema, sound | {key: value}):
            sound[key] = value
            continue
        for part in parts:
            if _allows(schema, more := sound | {key: sound.get(key, {}) | part}):
                sound = more
    return schema.parse(sound)


def _allows(schema: type[Settings], values: dict[str, Any]) -> bool:
    with suppress(UsageError):
        schema.parse(values)
        return True
    return False


def _without_nulls(values: dict[str, Any]) -> dict[str, Any]:
    """A key with nothing after it, such as `config:`, is as good as left out."""
    return {key: value for key, value in values.items() if value is not None}


def _plain(value: Any, path: str, mistakes: Mistakes) -> Any:
    """`value` as JSON holds it, since that is how a run stores its settings."""
    if isinstance(value, dict):
        names = [json.dumps(k) if isinstance(k, bool | None) else str(k) for k in value]
        items = zip(names, value.values(), strict=True)
        return {key: _plain(item, f"{path}.{key}".lstrip("."), mistakes) for key, item in items}
    if isinstance(value, list | tuple):
        return [_plain(item, path, mistakes) for item in value]
    if isinstance(value, str | int | float | None):
        return value
    mistakes.append(
        f"{path}: a {type(value).__name__} cannot be stored. Put quotes around dates, and use no "
        "YAML tags."
    )
    return str(value)


def _hide_secrets(given: Renamed) -> None:
    """Refuse the secrets in `config`, and keep them from every later check and its messages."""
    values, before = given.values, len(given.mistakes)
    with given.mistakes.gathering():
        refuse_literals({"config": values.get("config")}, "")
    if len(given.mistakes) > before:
        # The game is not built, since it would be given the mask in place of its secret.
        values |= {"config": masked(values["config"]), "env": None}


def _drop_unknown(
    values: dict[str, Any], section: str, choices: list[str], mistakes: Mistakes
) -> None:
    where = "" if section == "experiment" else f"{section}: "
    for key in [key for key in values if key not in choices]:
        if old_keys.asks_for_nothing(section, key, values.pop(key)):
            continue
        if key in old_keys.names()[section]:
            remedy = old_keys.remedy(section, key)
            mistakes.append(
                f"{where}{key!r} is gone: this command does not pass it to Tune. {remedy}"
            )
        elif not where and key in old_keys.names()["config"]:
            mistakes.append(f"`{key}` belongs inside `config`. Indent it under that key.")
        else:
            hint = old_keys.hint(section, key, choices)
            mistakes.append(f"{where}unknown setting {key!r}. {hint}")
            for required in _REQUIRED:  # That a misspelt one is missing is no second mistake.
                if hint == f"Did you mean {required!r}?":
                    values.setdefault(required, None)


def _change(given: Renamed, path: str, value: Any, schema: type[Settings]) -> None:
    values = given.values
    names = {f"config.{old}": f"config.{new}" for old, new in renames.CONFIG_KEYS.items()}
    names |= renames.EXPERIMENT_KEYS
    if path not in names and path.partition(".")[0] not in schema.model_fields:
        hint = old_keys.hint("experiment", path, schema.model_fields)
        raise UsageError(
            f"--set {path}: an experiment has no such key. For an algorithm's setting, write "
            f"config.{path}. {hint if hint.startswith('Did you') else ''}".rstrip()
        )
    # A change replaces the setting under whichever of its names the file uses.
    today = names.get(path, path)
    spellings = [today, *(old for old, new in names.items() if new == today)]
    spellings += [f"config.{o}" for n, o in renames.SUPERSEDED.items() if f"config.{n}" == path]
    for name in spellings:
        if renames.has(values, name):
            renames.take(values, name)
    given.written.pop(today, None)
    if path.startswith("stop.") and isinstance(values.get("stop"), dict):
        metric = renames.current_metric(path.removeprefix("stop."))
        kept = flatten(values["stop"]).items()
        values["stop"] = {k: v for k, v in kept if renames.current_metric(k) != metric}
        if value is None:
            return
    renames.put(values, path if today.startswith("config.") else today, value)
