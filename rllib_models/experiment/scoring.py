"""Evaluating a saved team, a stock algorithm's checkpoint, or a yardstick."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np

from collectgame.adapters.from_pettingzoo import AdaptedGame
from collectgame.adapters.to_pettingzoo import ParallelGame
from collectgame.settings import UsageError, checked
from rllib_models import saved
from rllib_models.learning.lineup import likely_sides
from rllib_models.learning.settings import TeamSettings
from rllib_models.play.evaluation import Evaluation, evaluate
from rllib_models.play.loop import Episodes
from rllib_models.play.partners import Partners
from rllib_models.play.team import Team, load
from rllib_models.play.yardsticks import evaluate_yardstick
from rllib_models.runs.checkpoints import Checkpoint
from rllib_models.runs.layout import read_json
from rllib_models.runs.locate import find_playable, is_stock
from rllib_models.storage import Location, Where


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
    partners: Mapping[str, str] = dataclasses.field(default_factory=dict)
    """For an agent's name or a pattern, "random" or where the team that plays it is."""

    @property
    def terms(self) -> tuple[int, int, float, bool, Mapping[str, Any]]:
        """In the order of `evaluate`'s arguments."""
        return self.episodes, self.seed, self.epsilon, self.explore, self.overrides

    def load_team(self, file: Location) -> Team | None:
        """None for a stock checkpoint."""
        if self.partners:
            return load_to_partner(file, self.imports)
        return None if is_stock(file) else load(file, self.imports)

    def load_partners(self) -> Partners:
        """Agents that are given to one team get the same object, and so can talk to each other."""
        open_once = cache(lambda file: load_to_partner(file, self.imports))
        return {
            agent: "random" if where == "random" else open_once(find_playable(where))
            for agent, where in self.partners.items()
        }


def load_to_partner(file: Location, imports: Sequence[str]) -> Team:
    if is_stock(file):
        raise UsageError(
            f"{file.parent} trained one of RLlib's default models, so it holds no saved team whose "
            "agents could be mixed with others. Train with one of our models."
        )
    return load(file, imports)


def score(
    where: Where, request: Request, on_progress: Callable[[int], None] | None = None
) -> Evaluation:
    """Evaluate the team or the stock checkpoint that a run, trial or checkpoint folder holds."""
    file = find_playable(where)
    team, partners = request.load_team(file), request.load_partners()

    def play(episodes: int) -> Evaluation:
        terms = (episodes, *request.terms[1:])
        if team:
            return evaluate(team, *terms, on_progress, partners=partners)
        from rllib_models.experiment.stock_evaluation import evaluate_checkpoint

        return evaluate_checkpoint(Checkpoint(file.parent), request.imports, *terms, on_progress)

    return _within_steps(play, request)


def score_yardstick(
    name: str, env: str, request: Request, on_progress: Callable[[int], None] | None = None
) -> Evaluation:
    """The request's overrides are the game's settings, bare or under "env_config", and "sides"."""
    config = dict(request.overrides)
    if request.explore or "channel" in config:
        raise UsageError(f"`{name}` has no policy and no channel. Leave out --explore and channel.")
    as_in_training = TeamSettings.model_fields["sides"].rebuild_annotation()
    sides = checked(config.pop("sides", None), as_in_training, "sides")
    config |= checked(config.pop("env_config", {}), dict[str, Any], "env_config")
    # A game with opponents is then reported by the same sides as in training.
    sides = sides or likely_sides(env, config)

    def play(episodes: int) -> Evaluation:
        terms = episodes, request.seed, request.epsilon
        return evaluate_yardstick(name, env, config, *terms, sides, on_progress)

    return _within_steps(play, request)


def _within_steps(play: Callable[[int], Evaluation], request: Request) -> Evaluation:
    """`play` takes a number of episodes."""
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
