"""Fresh episodes for a comparison in which training has not given every trial a score."""

from collections.abc import Sequence

from collectgame.settings import UsageError
from rllib_models.runs.scores_file import Trial
from rllib_models.runs.summaries import newest_playable, read_trial
from rllib_models.storage import Location


def scored_alike(places: Sequence[Location]) -> tuple[list[Trial], list[str]]:
    """The trial at each place, and notes on how they were scored.

    If one has a team but no score, all that have not been evaluated are, on the terms that are
    the defaults of `rllib evaluate`. Scores from training would not be comparable with its own.
    """
    trials = {place: read_trial(place) for place in places}
    sources = ((t.id, score.source) for t in trials.values() for score in t.scores)
    evaluated = {identity for identity, source in sources if source == "evaluation"}
    others = [place for place, trial in trials.items() if trial.id not in evaluated]
    unscored = [trials[p] for p in others if not trials[p].scores and newest_playable(p)]
    if not unscored:
        return list(trials.values()), []

    # These bring torch, which most comparisons do without.
    from rllib_models.compare.scoring_grid import plan
    from rllib_models.experiment.scoring import Request

    cause = f"{unscored[0].title} has no comparable score from its training"
    playable = [place for place in others if newest_playable(place)]
    try:
        played = [job.play() for job in plan(playable, Request(), {})[0]]
    except UsageError as error:
        if not any(trial.scores for trial in trials.values()):
            raise UsageError(f"{cause}. Score it with `rllib evaluate --out`. {error}") from None
        return list(trials.values()), [f"{cause}. Score all with `rllib evaluate --out`."]
    kept = [trial for place, trial in trials.items() if place not in playable]
    return [*kept, *played], [f"{cause}, so the teams played fresh episodes."]
