"""Evaluating whatever a run has left: a saved team, or a stock algorithm's checkpoint."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from collectgame.adapters.from_pettingzoo import AdaptedGame
from collectgame.adapters.to_pettingzoo import ParallelGame
from rllib_models import saved
from rllib_models.play.evaluation import Evaluation, evaluate
from rllib_models.play.loop import Episodes
from rllib_models.play.team import Team, load
from rllib_models.runs.checkpoints import Checkpoint
from rllib_models.runs.layout import read_json
from rllib_models.runs.locate import find_playable, is_stock
from rllib_models.storage import Where


@dataclasses.dataclass(frozen=True)
class Request:
    """The terms of an evaluation, as for `rllib_models.evaluate`."""

    episodes: int = 100
    seed: int = 0
    epsilon: float = 0.0
    explore: bool = False
    overrides: Mapping[str, Any] = dataclasses.field(default_factory=dict)
    imports: Sequence[str] = ()
    steps: int | None = None
    """End sooner, with the episode in which this many steps have been played."""


def score(
    where: Where, request: Request, on_progress: Callable[[int], None] | None = None
) -> Evaluation:
    """Evaluate the team or the stock checkpoint that a run, trial or checkpoint folder holds."""
    file = find_playable(where)
    team = None if is_stock(file) else load(file, request.imports)

    def play(episodes: int) -> Evaluation:
        terms = (episodes, request.seed, request.epsilon, request.explore, request.overrides)
        if team:
            return evaluate(team, *terms, on_progress)
        from rllib_models.experiment.stock_evaluation import evaluate_checkpoint

        return evaluate_checkpoint(Checkpoint(file.parent), request.imports, *terms, on_progress)

    if request.steps is None:
        return play(request.episodes)
    episodes = min(8, request.episodes)
    while True:
        played = play(episodes)
        lengths = played.figures["episode_len"]
        if lengths.sum() >= request.steps or episodes == request.episodes:
            break
        episodes = min(4 * episodes, request.episodes)
    count = min(episodes, int(np.searchsorted(lengths.cumsum(), request.steps)) + 1)
    figures = {name: values[:count] for name, values in played.figures.items()}
    return Evaluation(played.settings.model_copy(update={"episodes": count}), figures)


def play_live(team: Team, request: Request) -> None:
    """Play one episode in the game's own window."""
    env = team.make_env(render_mode="human")
    try:
        game = team.line_up(
            env.game if isinstance(env, ParallelGame) else AdaptedGame([env], "", {})
        )
        game.reset(request.seed)
        actor = team.make_actor(1, request.seed)
        for _ in Episodes(game, actor, request.epsilon, request.explore):
            env.render()
    finally:
        env.close()


def trained_with(where: Where) -> tuple[str, str]:
    """The algorithm and the game behind what `score` would evaluate."""
    if is_stock(file := find_playable(where)):
        params = read_json(file, "run", "env")
        return params["run"], params["env"]
    description = saved.read(file)[0]
    return description.algorithm, description.game.name
