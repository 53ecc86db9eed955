"""Playing every team with agents of every other: `rllib evaluate --cross-play`."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from typing import Any, NamedTuple

from collectgame.settings import UsageError, located
from collectgame.sides import matching, members
from rllib_models.compare import scoring_grid
from rllib_models.compare.groups import differing, group_trials
from rllib_models.compare.rows import RETURN
from rllib_models.compare.scoring_grid import Grid, Job
from rllib_models.experiment.scoring import Request, load_to_partner
from rllib_models.play.evaluation import evaluate
from rllib_models.play.partners import MixedTeam
from rllib_models.play.team import Team
from rllib_models.runs.scores_file import CrossPlay, Trial, digest
from rllib_models.storage import Where


class Tournament(NamedTuple):
    """The teams of one matrix, or of one for each of their requests."""

    jobs: list[Job]
    teams: list[Team]
    swapped: tuple[str, ...]

    @property
    def cells(self) -> int:
        return sum(len(job.requests) for job in self.jobs) * len(self.jobs)

    def play(self, on_score: Callable[[], None] = lambda: None) -> list[Trial]:
        """Each trial with its row. The cell on the diagonal is its ordinary score too."""
        trials = []
        for job, team in zip(self.jobs, self.teams, strict=True):
            scores, rows = [], []
            for request in job.requests:
                cells = {}
                for other, partner in zip(self.jobs, self.teams, strict=True):
                    partners = {} if partner is team else dict.fromkeys(self.swapped, partner)
                    with located(job.trial.title):
                        played = evaluate(team, *request.terms, partners=partners)
                    cells[other.trial.key] = scoring_grid.as_score(played, request)
                    on_score()
                scores.append(own := cells[job.trial.key])
                terms = own.model_dump(exclude={"source", "figures"})
                returns = {key: cell.figures[RETURN] for key, cell in cells.items()}
                rows.append(CrossPlay(swapped=list(self.swapped), returns=returns, **terms))
            trials.append(job.trial.with_scores(scores, rows))
        return trials


def plan(
    places: Iterable[Where], request: Request, grid: Grid, swap: Sequence[str], by_group: bool
) -> tuple[list[Tournament], list[str]]:
    """The matrices, and notes on what is left out. Mistakes show before anything plays.

    `swap` names the agents that come from the column's team. With `by_group`, only teams that
    differ in their seed alone meet.
    """
    jobs, notes = scoring_grid.plan(places, request, grid)
    job_of = {job.trial.key: job for job in jobs}
    groups, repeats = group_trials(job.trial for job in jobs)
    sets = [[job_of[trial.key] for trial in group.trials] for group in groups]
    if not by_group:
        sets = [[job for own in sets for job in own]]
    if not any(len(own) > 1 for own in sets):
        wanted = "that differ in their seed alone" if by_group else "to pair"
        refusal = f"--cross-play needs two or more teams {wanted}. Give the runs of several seeds."
        raise UsageError("\n".join([*repeats, refusal]))
    notes += repeats + [
        f"Left out {own[0].trial.title}: no other team has its settings."
        for own in sets
        if len(own) == 1
    ]
    try:
        return [_tournament(own, request, swap) for own in sets if len(own) > 1], notes
    except UsageError as error:
        if by_group or len(groups) in (1, len(jobs)):
            raise
        raise UsageError(f"{error}\nAdd --by-group to pair only the seeds of each kind.") from None


def _tournament(jobs: list[Job], request: Request, swap: Sequence[str]) -> Tournament:
    teams = [load_to_partner(job.path, request.imports) for job in jobs]
    if any(job.requests != jobs[0].requests for job in jobs):
        raise UsageError("Some of these teams have no channel, so they cannot take its settings.")
    first, *rest = (team.under(jobs[0].requests[0].overrides) for team in teams)
    swapped, stakes = _swapped(first, swap), _stakes(first)
    for job, team in zip(jobs[1:], rest, strict=True):
        if changed := differing([stakes, _stakes(team)]):
            raise UsageError(
                f"{jobs[0].trial.title} and {job.trial.title} differ in {', '.join(changed[:5])}, "
                "so the rows of a matrix would not be on one scale. Pair teams of one game, or "
                "make its settings equal with --set env_config.KEY=VALUE."
            )
        # Whether teams fit is a matter of their models, so each need only fit the first.
        MixedTeam(first, dict.fromkeys(swapped, team), explore=request.explore)
    return Tournament(jobs, teams, swapped)


def _stakes(team: Team) -> dict[str, Any]:
    """What must be equal for two teams' returns to mean the same."""
    others = team.others
    with closing(team.make_games(1)) as game:
        facts: dict[str, Any] = {
            "env": game.name,
            "agents": game.agents,
            "others": digest(others.path.read_bytes().hex()) if others else team.description.others,
        }
        facts["sides"] = list(members(game.sides, game.agents).values())
        return facts | {f"env_config.{name}": value for name, value in game.settings.items()}


def _swapped(team: Team, patterns: Sequence[str]) -> tuple[str, ...]:
    """By default the later half of the side whose return is reported."""
    if patterns:
        swapped = matching(patterns, team.agents, "--swap")
    else:
        with closing(team.make_games(1)) as game:
            side = next(iter(members(game.sides, game.agents).values()))
        swapped = tuple(team.agents[index] for index in side[(len(side) + 1) // 2 :])
    if len(team.agents) == 1:
        raise UsageError(f"{team.path} has one agent, so it has no partner to swap.")
    if not swapped:
        raise UsageError(
            f"The first side of {team.path} has one agent, and so no partner to swap. To play "
            "against other teams' agents, name them with --swap."
        )
    if swapped == team.agents:
        raise UsageError("--swap names every agent, which would mix no teams. Leave one out.")
    return swapped
