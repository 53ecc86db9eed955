"""The one YAML reader. It follows YAML 1.2, so `1e-4` is a number and JSON is read too."""

import itertools
import re
from os import PathLike
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode

from collectgame.settings import UsageError

MAX_BYTES = 1_000_000
MAX_VALUES = 100_000
MAX_DEPTH = 64

_TOO_DEEP = f"values are nested more than {MAX_DEPTH} deep"
# Text copied from a web page or a word processor has spaces that YAML takes for letters. Those
# in quotes, or between two words, are part of a value and stay.
_ODD_SPACE = "[\u00a0\u2002-\u200a\u202f\u3000]"
_QUOTED_OR_ODD_SPACE = re.compile(
    rf"""((?<!\w)(?:"[^"\n]*"|'[^'\n]*'))|(?<!\w){_ODD_SPACE}|{_ODD_SPACE}(?!\w)"""
)
# The library's words, and ours. It would quote a password that begins with * or !.
_PLAINER = {
    r".*found character '\\t'.*": "a tab cannot indent YAML. Use spaces",
    r".*found character '`'.*": "YAML cannot begin with `. Remove the Markdown fence",
    r".*undefined alias.*": "undefined alias. Put quotes around text that begins with *",
    r".*constructor for the tag '!.*": "unknown tag. Put quotes around text that begins with !",
}


def read_yaml(path: str | PathLike[str]) -> Any:
    """The content of a UTF-8 file, as `parse_yaml` gives it."""
    file = Path(path).expanduser()
    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
        if len(content) > MAX_BYTES:
            raise UsageError(f"{file} is too large. The limit is {MAX_BYTES:,} bytes.")
        return parse_yaml(content.decode("utf-8-sig"), str(file))
    except OSError as error:
        raise UsageError(f"{file} cannot be read: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{file} is not UTF-8 text. Save it as UTF-8.") from None


def parse_yaml(text: str, where: str) -> Any:
    """Plain dicts, lists and scalars, none of them shared. Errors begin with `where`."""
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = MAX_DEPTH
    try:
        root = yaml.compose(_QUOTED_OR_ODD_SPACE.sub(lambda found: found[1] or " ", text))
        if root is None:
            return None
        return yaml.constructor.construct_document(_expanded(root, (), itertools.count(1)))
    except MarkedYAMLError as error:
        problem = ", ".join(filter(None, (error.context, error.problem)))
        if isinstance(error, MaxDepthExceededError):
            problem = _TOO_DEEP
        for theirs, ours in _PLAINER.items():
            problem = re.sub(theirs, ours, problem)
        mark = error.problem_mark or error.context_mark
        raise UsageError(f"{where}, line {mark.line + 1}: {problem}.") from None
    except (YAMLError, ValueError, TypeError, KeyError) as error:
        # Such as a control character, the date 2024-13-01 or `!!bool maybe`.
        raise UsageError(f"{where} is not valid YAML: {' '.join(str(error).split())}") from None


def _expanded(node: Node, parents: tuple[Node, ...], count: "itertools.count[int]") -> Node:
    """A copy of `node` with every alias written out, made before any merge can multiply it."""
    if node in parents:
        raise _refusal(node, "this value contains itself through an alias")
    if next(count) > MAX_VALUES:
        raise _refusal(node, f"the text expands to more than {MAX_VALUES:,} values")
    if len(parents) > MAX_DEPTH:
        raise _refusal(node, _TOO_DEEP)
    if isinstance(node, ScalarNode):
        # JSON escapes an emoji as two surrogates, which ruamel.yaml leaves unjoined.
        node.value = node.value.encode("utf-16", "surrogatepass").decode("utf-16")
        return node
    parents = (*parents, node)
    if isinstance(node, MappingNode):
        _refuse_repeated_keys(node)
        value: list = [tuple(_expanded(part, parents, count) for part in kv) for kv in node.value]
    else:
        value = [_expanded(item, parents, count) for item in node.value]
    return type(node)(node.tag, value, node.start_mark, node.end_mark)


def _refuse_repeated_keys(mapping: MappingNode) -> None:
    # ruamel.yaml skips its own check in a mapping that has a merge.
    seen = set()
    for key, _ in mapping.value:
        if not isinstance(key, ScalarNode):
            raise _refusal(key, "a key must be a name or a number")
        if key.value in seen:
            raise _refusal(key, f"the key {key.value!r} is repeated. Keep one")
        seen.add(key.value)


def _refusal(node: Node, problem: str) -> MarkedYAMLError:
    return MarkedYAMLError(problem=problem, problem_mark=node.start_mark)
