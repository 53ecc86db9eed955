"""Keeping passwords and keys out of files and messages.

A game's settings are stored with every result. So a secret is written as `{from_env: NAME}`, and
that environment variable is read only as the game is built.
"""

import json
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import quote

from collectgame.settings import UsageError

FROM_ENV = "from_env"
HIDDEN = "***"

_PASSWORD = re.compile(r"(password|passwd|passphrase)s?$|(^|_)pwd$|^((db|user|admin|smtp)_)?pass$")
_OTHER_SECRET = re.compile(
    r"(secret|credential|authorization|(api|access|secret|private|auth|license|account)_?key)s?$"
    r"|(^|_|api|auth|access)token$"
)
# The tokens of a vocabulary or of a board are no secrets.
_SYMBOL = re.compile(r"(^|_)(pad|bos|eos|unk|mask|sep|cls|start|end|stop|empty|player|agent)_token")
# Within a mapping of secrets, these say only whose they are.
_NO_SECRET = ("user", "username", "name", "host", "port", "region", "type", "url")
# A key may hold "/" or "@" unescaped, so a login reaches up to the last "@". Only a bucket's name
# is sure to have no port after it, and only a web address may have a token alone as its login.
_LOGINS = (
    re.compile(r"(?i)\b((?:s3a?|gc?s|az|abfss?)://)[^\s/:@]*:\S*@"),
    re.compile(r"(://)[^\s/:@]*:(?!\d+/)\S*@"),
    re.compile(r"(?i)(https?://)[^\s/:@]+@"),
)
_ASSIGNED = re.compile(
    r"(?i)([?&][\w-]*(?:key|secret|token|sig|signature)=|\b(?:password|pwd)=)[^\s&;'\"]+"
)

_values_read: dict[str, str] = {}
"""The value of each variable that this process has given to a game."""


def resolved(value: Any) -> Any:
    """Settings with each `{from_env: NAME}` replaced by that variable's value."""
    if _is_reference(value):
        name = str(value[FROM_ENV])
        if not os.environ.get(name):
            raise UsageError(
                f"env_config reads the environment variable {name}, which is not set. Set it "
                "wherever the game is built: here, and on every node of a cluster."
            )
        _values_read[name] = os.environ[name]
        return _values_read[name]
    if isinstance(value, dict):
        return {key: resolved(item) for key, item in value.items()}
    return [resolved(item) for item in value] if isinstance(value, list) else value


def refuse_literals(settings: Mapping[str, Any], where: str) -> None:
    """Raise a `UsageError` that names each secret written out in `settings`, without showing it."""
    lines = [
        f"{path} holds a secret, which would be stored with the results. Put it in an environment "
        f"variable, and name that in env_config as {{{FROM_ENV}: NAME}}. If it is no secret, "
        "rename the setting."
        for path in dict.fromkeys(_literals(dict(settings), where, ""))
    ]
    if lines:
        raise UsageError("\n".join(lines))


def masked(value: Any, key: str = "") -> Any:
    """Settings that are fit to be shown or stored: each secret written out in them is hidden."""
    if _is_reference(value):
        return value
    if isinstance(value, dict):
        return {name: masked(item, _governing(key, name)) for name, item in value.items()}
    if isinstance(value, list):
        return [masked(item, key) for item in value]
    if _is_secret(key, value):
        return HIDDEN
    return without_logins(value) if isinstance(value, str) else value


def without_secrets(value: Any) -> Any:
    """Settings in a form that is the same whether a secret is written out or named by variable."""
    if _is_reference(value := masked(value)):
        return HIDDEN
    if isinstance(value, list):
        return list(map(without_secrets, value))
    return {k: without_secrets(v) for k, v in value.items()} if isinstance(value, dict) else value


def without_logins(text: str) -> str:
    """`text` with the user, password and keys of any URI in it hidden."""
    for login in _LOGINS:
        text = login.sub(rf"\1{HIDDEN}@", text)
    return _ASSIGNED.sub(rf"\1{HIDDEN}", text)


def scrubbed(message: str) -> str:
    """An error message without logins, and without what a game may have quoted of its secrets."""
    for name, value in _values_read.items():
        if len(value) > 3:  # A shorter one would match all over the message.
            for form in (value, repr(value)[1:-1], json.dumps(value)[1:-1], quote(value, safe="")):
                message = message.replace(form, f"${name}")
    return without_logins(message)


def _literals(value: Any, path: str, key: str) -> Iterator[str]:
    if isinstance(value, dict) and not _is_reference(value):
        for name, item in value.items():
            yield from _literals(item, f"{path}.{name}".lstrip("."), _governing(key, name))
    elif isinstance(value, list):
        for item in value:
            yield from _literals(item, path, key)
    elif isinstance(value, str | int) and masked(value, key) != value:
        yield path


def _governing(outer: str, inner: object) -> str:
    """The key that says what a value is: its own, unless it lies within a secret or a sweep."""
    within_secret = _is_secret(outer, "any text") and inner not in _NO_SECRET
    return outer if within_secret or inner in ("grid_search", "choice") else str(inner)


def _is_reference(value: Any) -> bool:
    return isinstance(value, dict) and list(value) == [FROM_ENV]


def _is_secret(key: str, value: Any) -> bool:
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|[^A-Za-z0-9]+", "_", key).lower()
    if _PASSWORD.search(name) and type(value) is int:
        return True
    # A number or a flag called `secret` or `token` is a rule of the game.
    named = _PASSWORD.search(name) or (_OTHER_SECRET.search(name) and not _SYMBOL.search(name))
    return bool(named) and isinstance(value, str) and value != ""
