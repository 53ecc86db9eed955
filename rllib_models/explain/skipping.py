"""How an analysis says that it does not apply to a team."""

from collectgame.collect.game import CollectGame
from collectgame.settings import UsageError
from rllib_models.play.team import Team


class NotApplicable(UsageError):
    """The team or its game lacks what an analysis needs. A report lists the reason and goes on."""


def collect_game(team: Team, otherwise: str) -> CollectGame:
    """One copy of the team's game, for an analysis that needs collect_v0."""
    game = team.make_games(1)
    if not isinstance(game, CollectGame):
        game.close()
        raise NotApplicable(otherwise)
    return game
