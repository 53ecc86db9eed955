"""Games by name: one of ours, a Gymnasium id, or "package.module:factory".

As in Gymnasium, "package.module:Id-v0" is an id that importing the module registers.
"""

import importlib
import inspect
import json
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from types import ModuleType
from typing import Any

import gymnasium
from gymnasium.envs.registration import load_env_creator
from gymnasium.vector import VectorEnv
from pettingzoo import AECEnv, ParallelEnv

from collectgame.adapters.checked import CheckedGame
from collectgame.adapters.from_gymnasium import as_parallel
from collectgame.adapters.from_pettingzoo import AdaptedGame
from collectgame.adapters.from_turns import TurnEnv
from collectgame.adapters.from_vector import VectorGame
from collectgame.adapters.to_pettingzoo import ParallelGame
from collectgame.batched import BatchedGame
from collectgame.credentials import resolved
from collectgame.settings import Mistakes, UsageError, nearest, suggest

OWN_GAMES = ("collect_v0", "tracking_v0")
EXAMPLES = ("collectgame.spread:Spread",)
"""Written as a user would write them, and safe for any saved team to name."""


def make_games(
    env: str, env_config: Mapping[str, Any], num_envs: int, *, render: bool = False
) -> BatchedGame:
    """`num_envs` copies of a game. `make_games(game.name, game.settings, n)` builds it again.

    Other people's environments can draw a `frame` only if `render` is set; ours always can.
    """
    name = canonical_name(env)
    if name in OWN_GAMES:
        batched_env = importlib.import_module(f"collectgame.{name}").batched_env
        settings = {key: value for key, value in env_config.items() if key != "render_mode"}
        return _call(partial(batched_env, num_envs), name, settings)
    if num_envs < 1:
        raise UsageError(f"num_envs={num_envs!r} is not allowed. Use a whole number from 1 up.")
    try:
        settings = json.loads(json.dumps(dict(env_config)))
    except (TypeError, ValueError) as error:
        raise UsageError(
            f"The env_config of {name} cannot be saved with a team: {error}. Use plain values, "
            "and build other objects in a factory."
        ) from None
    factory = _factory(name)
    parameters = _parameters(factory)
    batched = "num_envs" in parameters and "num_envs" not in env_config
    drawn = render and ("render_mode" in parameters or not batched)
    given = {**env_config, **({"render_mode": "rgb_array"} if drawn else {})}
    first = _build(factory, name, given | ({"num_envs": num_envs} if batched else {}))
    if isinstance(first, ParallelEnv):
        others = (_build(factory, name, given) for _ in range(num_envs - 1))
        return AdaptedGame([first, *others], name, settings)
    if not batched or getattr(first, "num_envs", num_envs) != num_envs:
        raise UsageError(
            f"{name} makes a batch of games, so it needs a parameter called num_envs, and must "
            "make that many. Leave num_envs out of env_config, and set num_envs_per_env_runner."
        )
    return (VectorGame if isinstance(first, VectorEnv) else CheckedGame)(first, name, settings)


def make_env(env: str, env_config: Mapping[str, Any]) -> ParallelEnv:
    """One game as a ParallelEnv. One that is that already comes as its factory made it."""
    name = canonical_name(env)
    if name in OWN_GAMES:
        return _call(importlib.import_module(f"collectgame.{name}").parallel_env, name, env_config)
    factory = _factory(name)
    built = None if "num_envs" in _parameters(factory) else _build(factory, name, env_config)
    if isinstance(built, ParallelEnv):
        return built
    mode = env_config.get("render_mode")
    settings = {key: value for key, value in env_config.items() if key != "render_mode"}
    return ParallelGame(make_games(name, settings, 1, render=bool(mode)), mode)


def canonical_name(env: str) -> str:
    """The usual spelling of a game's name. It imports nothing."""
    if isinstance(env, str) and ":" in env:
        return env
    known = [*gymnasium.registry, *OWN_GAMES]
    if env in known:
        return env
    if name := {name.lower(): name for name in known}.get(str(env).lower()):
        return name
    meant = nearest(env, known, cutoff=0.75)
    hint = f"Use {', '.join(OWN_GAMES)}, a Gymnasium id, or package.module:factory."
    raise UsageError(
        f"There is no game {env!r}. {f'Did you mean {meant!r}?' if meant else hint} If another "
        "package registers this id, as ale_py does for Atari, list its module under `imports`."
    )


def gymnasium_id(name: str) -> str | None:
    """The id under which Gymnasium knows a game, if it does. It imports the module of module:id."""
    module_name, colon, rest = name.partition(":")
    if not colon:
        return name if name in gymnasium.registry else None
    module = _import_module(module_name, name)
    may_be_factory = all(part.isidentifier() for part in rest.split("."))
    if may_be_factory and hasattr(module, rest.partition(".")[0]):
        return None
    if found := {known.lower(): known for known in gymnasium.registry}.get(rest.lower()):
        return found
    if may_be_factory:
        return None
    meant = nearest(rest, gymnasium.registry)
    hint = f"Did you mean {meant!r}?" if meant else "Check the id and its version."
    raise UsageError(f"Importing {module_name} registers no Gymnasium id {rest!r}. {hint}")


def import_object(path: str) -> Any:
    """What "package.module:name" names. Importing runs the module's code."""
    module_name, _, attributes = path.partition(":")
    if not all(part.isidentifier() for part in attributes.split(".")):
        raise _not_a_path(path)
    found = _import_module(module_name, path)
    for attribute in attributes.split("."):
        if not hasattr(found, attribute):
            public = [name for name in dir(found) if not name.startswith("_")]
            raise UsageError(
                f"Cannot import {path!r}: there is no {attribute!r}. {suggest(attribute, public)}"
            )
        found = getattr(found, attribute)
    return found


def _import_module(module_name: str, path: str) -> ModuleType:
    if not all(part.isidentifier() for part in module_name.split(".")):
        raise _not_a_path(path)
    try:
        return importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        hint = "Check its spelling, and that it is installed or on Python's path."
        if module_name.endswith(".py"):
            hint = "Leave out the '.py'."
        raise UsageError(f"Cannot import {path!r}: {error}. {hint}") from None


def _not_a_path(path: str) -> UsageError:
    return UsageError(f"{path!r} is not an import path. Write it as package.module:name.")


def _factory(name: str) -> Callable[..., Any]:
    if known_as := gymnasium_id(name):
        # Gymnasium's checker would complain of every game that has a reward for each player.
        return partial(gymnasium.make, known_as, disable_env_checker=True)
    if not callable(factory := import_object(name)):
        raise UsageError(f"{name} cannot be called. Name a function that returns a ParallelEnv.")
    return factory


def _parameters(factory: Callable[..., Any]) -> Mapping[str, Any]:
    with suppress(ValueError):  # Compiled code may have no signature.
        return inspect.signature(factory).parameters
    return {}


def _build(factory: Callable[..., Any], name: str, env_config: Mapping[str, Any]) -> Any:
    """A ParallelEnv, a BatchedGame or a VectorEnv."""
    try:
        built = _call(factory, name, resolved(dict(env_config)))
    except (gymnasium.error.Error, ImportError) as error:
        raise UsageError(f"Cannot build {name}: {error}") from None
    if isinstance(built, gymnasium.Env):
        return as_parallel(built)
    if isinstance(built, AECEnv):
        module = name.partition(":")[0]
        together = getattr(built, "metadata", {}).get("is_parallelizable")
        if together and hasattr(importlib.import_module(module), "parallel_env"):
            raise UsageError(
                f"{name} returned a turn-by-turn AECEnv of a game whose agents move together. "
                f"Name its parallel form, {module}:parallel_env."
            )
        return TurnEnv(built)
    if not isinstance(built, ParallelEnv | BatchedGame | VectorEnv):
        raise UsageError(
            f"{name} returned {built!r:.80}. Return a PettingZoo environment, a Gymnasium Env or "
            "VectorEnv, or a collectgame.BatchedGame."
        )
    return built


def _call(factory: Callable[..., Any], name: str, env_config: Mapping[str, Any]) -> Any:
    """Call with `env_config`. Factories pass keywords on, so only a call shows which are wrong."""
    try:
        return factory(**{str(key): value for key, value in env_config.items()})
    except TypeError as error:
        refused = re.search(r"(?:unexpected keyword|values for) argument '(.*?)'", str(error))
        if refused and refused[1] in map(str, env_config):
            choices = _keywords(factory, name)
            hint = suggest(refused[1], choices) if choices else "Remove it or check its spelling."
            mistakes = Mistakes([f"{name} takes no setting {refused[1]!r}. {hint}"])
            others = {key: value for key, value in env_config.items() if str(key) != refused[1]}
            # Python names one keyword a call. Any other failure may come of leaving that one out.
            with suppress(Exception), mistakes.gathering():
                _call(factory, name, others).close()
            mistakes.raise_any()
        if error.__traceback__ and error.__traceback__.tb_next is None:  # The call itself failed.
            hint = "Set it in env_config." if "argument" in str(error) else ""
            raise UsageError(f"Cannot build {name}: {error}. {hint}".strip()) from None
        raise


def _keywords(factory: Callable[..., Any], name: str) -> list[str]:
    extra = []
    if spec := gymnasium.registry.get(gymnasium_id(name) or ""):
        entry = spec.entry_point
        factory = load_env_creator(entry) if isinstance(entry, str) else entry or factory
        extra = ["max_episode_steps"]
    parameters = inspect.signature(factory).parameters.values()
    return [p.name for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)] + extra
