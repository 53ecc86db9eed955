"""The user's own modules and files that an experiment rests on, so that a change is noticed."""

import ast
import hashlib
import os
import re
import site
import sys
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec, resolve_name
from itertools import islice
from pathlib import Path
from typing import Any

import gymnasium
import psutil

from rllib_models.experiment.definition import Experiment
from rllib_models.runs.summaries import portable

MOST_FILES, MOST_BYTES = 1000, 10**8
"""Of a folder that a setting names."""
_IMPORT_PATH = re.compile(r"([A-Za-z_][\w.]*):[\w./-]+")
_NOT_THE_USERS = {"collectgame", "rllib_models", "gymnasium", "ray", *sys.stdlib_module_names}


def modules_named(settings: Any) -> list[str]:
    """The module of each "package.module:name" anywhere in some settings."""
    matches = filter(None, map(_IMPORT_PATH.fullmatch, _texts(settings)))
    return list(dict.fromkeys(match[1] for match in matches))


def digests(experiment: Experiment) -> dict[str, str]:
    """A digest of each module, by its name, and of each file that `config` names.

    The modules are those that the experiment names, and all that these import from their own
    package or from outside the installed ones. Comments and layout do not count. Callbacks count
    only if `imports` lists them.
    """
    settings = experiment.settings
    model, env_config = settings.config.get("model"), settings.config.get("env_config")
    specs = filter(None, map(gymnasium.registry.get, _texts(settings.env)))
    named = modules_named([settings.run, settings.env, model, [s.entry_point for s in specs]])
    found = _module_digests([*settings.imports, *named])
    # A folder in `others` is resolved to one checkpoint's file, whose path is stored.
    teams = [x for x in _texts(settings.config.get("others")) if x.endswith(".safetensors")]
    for text in _texts([env_config, model, teams]):
        for name, file in _files_named(text, experiment).items():
            with suppress(OSError), file.open("rb") as stream:
                found[f"file {name}"] = hashlib.file_digest(stream, "sha256").hexdigest()
    return {name: digest[:16] for name, digest in sorted(found.items())}


def forget_edited_modules(experiment: Experiment) -> None:
    """Have the user's modules imported anew, if one has been edited since this process began.

    Workers read the files as they are now. Their teams must not be scored by older code.
    """
    modules = {name: _source_of(name) for name in digests(experiment) if name in sys.modules}
    began = psutil.Process().create_time()
    if any(file and file.stat().st_mtime >= began for file in modules.values()):
        for name in modules:
            del sys.modules[name]


def _files_named(text: str, experiment: Experiment) -> dict[str, Path]:
    """The file that a setting's value names, or those in its folder, under names for no machine."""
    if not text.strip() or not text.isprintable() or len(text) >= 255:
        return {}
    given = os.path.expanduser(text)  # noqa: PTH111 (pathlib raises on an unknown user)
    bases = (Path.cwd(), experiment.folder)
    place = next(filter(os.path.exists, (base / given for base in bases)), None)
    if place is None or place.is_file():
        return {portable(text): place} if place else {}
    # A folder that holds the project or its results is no input, and a huge one would be slow.
    if any(
        Path(own).is_relative_to(place.resolve()) for own in (*bases, experiment.runs_folder.path)
    ):
        return {}
    files = list(islice(filter(Path.is_file, place.rglob("*")), MOST_FILES + 1))
    if len(files) > MOST_FILES or sum(file.stat().st_size for file in files) > MOST_BYTES:
        return {}
    return {f"{portable(text)}/{file.relative_to(place)}": file for file in files}


def _module_digests(named: list[str]) -> dict[str, str]:
    packages = {name.partition(".")[0] for name in named}
    installed = [sysconfig.get_path("purelib"), *site.getsitepackages(), site.getusersitepackages()]
    found: dict[str, str] = {}
    waiting, seen = list(named), set()
    while waiting:
        if (name := waiting.pop()) in seen:
            continue
        seen.add(name)
        if (file := _source_of(name)) is None:
            continue
        if name.partition(".")[0] not in packages and any(map(file.is_relative_to, installed)):
            continue
        try:
            tree = ast.parse(file.read_bytes())
        except (SyntaxError, ValueError):
            continue  # It has never been imported, or the experiment would not have got this far.
        found[name] = hashlib.sha256(ast.unparse(tree).encode(errors="replace")).hexdigest()
        above = name.rpartition(".")[0]
        waiting += [above, *_imports(tree, name if file.stem == "__init__" else above)]
    return found


def _source_of(module: str) -> Path | None:
    """It imports nothing: a module may name others that it never loads."""
    top, *rest = module.split(".")
    try:
        spec = find_spec(top) if top and top not in _NOT_THE_USERS else None
    except (ImportError, ValueError):
        return None
    if spec is None:
        return None
    if not rest:
        return Path(spec.origin) if spec.origin and spec.origin.endswith(".py") else None
    stems = [Path(folder, *rest) for folder in spec.submodule_search_locations or ()]
    files = [file for stem in stems for file in (stem / "__init__.py", stem.with_suffix(".py"))]
    return next(filter(Path.is_file, files), None)


def _imports(tree: ast.AST, package: str) -> Iterator[str]:
    depth = len(package.split(".")) if package else 0
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level <= depth:
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (module, *(f"{module}.{alias.name}" for alias in node.names))


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _texts(item)
