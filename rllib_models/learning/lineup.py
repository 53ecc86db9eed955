"""The sides of a training, who trains, and refusing a run that rests on a guess about either."""

from collections.abc import Mapping
from contextlib import closing
from functools import lru_cache
from sys import modules
from typing import Any

from collectgame.batched import BatchedGame
from collectgame.opponents import Guess, guess_sides
from collectgame.random_play import random_play
from collectgame.registry import make_games
from collectgame.settings import UsageError, located
from collectgame.sides import Sides, matching, resolve, side_numbers
from rllib_models import saved
from rllib_models.learning.settings import TeamSettings
from rllib_models.networks.blueprint import Blueprint
from rllib_models.play.others import WithOthers
from rllib_models.play.team import Team
from rllib_models.runs.locate import find_team


def training_games(
    env: str,
    env_config: Mapping[str, Any],
    settings: TeamSettings,
    num_envs: int,
    guessed: Sides | None = None,
) -> BatchedGame:
    """The games as those who train see them."""
    game = make_games(env, env_config, num_envs)
    if sides := settings.sides or guessed:
        game.sides = resolve(sides, game.agents)
    if settings.policies_to_train is None:
        return game
    named = settings.sides or (None if guessed else game.sides)
    groups = resolve(named, game.agents) if named else {}
    patterns = [agent for name in settings.policies_to_train for agent in groups.get(name, [name])]
    try:
        trained = matching(patterns, game.agents, "policies_to_train")
    except UsageError as error:
        hint = f"The sides are: {', '.join(groups)}." if groups else "To name a side, set `sides`."
        raise UsageError(f"{error} {hint}") from None
    if trained == game.agents:
        if settings.others != "random":
            raise UsageError(
                "others has no effect, since every agent trains. Remove it, or name fewer in "
                "policies_to_train."
            )
        return game
    with located("others"):
        team = others_team(settings)
        return WithOthers(game, trained, team.player() if team else None)


def others_team(settings: TeamSettings) -> Team | None:
    if settings.others == "random":
        return None
    file = find_team(settings.others)
    return _opened(saved.Embedded(file.read_bytes(), str(file)))


@lru_cache(maxsize=2)
def _opened(file: saved.Embedded) -> Team:
    # The file chooses no import: its modules must be among those that the experiment names.
    needed = [name.partition(":")[0] for name in saved.read(file)[0].model.imported]
    for module in set(needed) - modules.keys():
        raise UsageError(f"{file} needs {module}. If you trust it, list it under `imports`.")
    return Team(file, needed)


def likely_sides(env: str, env_config: Mapping[str, Any], declared: Any = None) -> Sides | None:
    """The sides by which to report a game that declares none, if it seems to have opponents."""
    guess = None if declared else _guess(env, env_config)
    return guess.sides if guess and guess.likely else None


def check_sides(
    env: str, env_config: Mapping[str, Any], settings: TeamSettings, blueprint: Blueprint
) -> None:
    """Refuse to let anything pass between agents who may be opponents."""
    channel = blueprint.channel and blueprint.build_policy(blueprint.agents[0]).core
    names = [agent.name for agent in blueprint.agents]
    alike = [[a.name for a in blueprint.agents if a.kind == own.kind] for own in blueprint.owners]
    joined = {
        "exchange messages": [names] if channel and channel.message_size else [],
        "have their values mixed": [names] if getattr(settings, "mixer", None) else [],
        "share weights": alike if settings.share_weights else [],
    }
    groups = [(how, group) for how, each in joined.items() for group in each if len(group) > 1]
    if settings.sides or not (groups or settings.policies_to_train):
        return
    if not (guess := _guess(env, env_config)):
        return
    everyone = random_play(env, env_config).agents
    if not guess.likely and (others := [agent for agent in everyone if agent not in names]):
        groups.append(("have their returns added up", [names[0], *others]))
    side_of = dict(zip(everyone, side_numbers(guess.sides, everyone), strict=True))
    for how, (first, *rest) in groups:
        for other in (agent for agent in rest if side_of[agent] != side_of[first]):
            raise UsageError(
                f"config: {first} and {other} would {how}, but they may be opponents: "
                f"{guess.reason}. If they are, add to config `{guess.line()}`. If all are one "
                "team, add `sides: one`."
            )


def _guess(env: str, env_config: Mapping[str, Any]) -> Guess | None:
    with closing(make_games(env, env_config, 1)) as game:
        if game.sides or len(game.agents) == 1:
            return None
    return guess_sides(random_play(env, env_config))
