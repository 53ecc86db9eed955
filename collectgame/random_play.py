"""A short random play, from which a game's scales and sides can be told."""

import json
from collections.abc import Mapping
from contextlib import closing
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from collectgame.batched import BatchedGame
from collectgame.forms import GameForms
from collectgame.registry import gymnasium_id, import_object, make_games

STEPS = 300
PATIENT_STEPS = 1200
"""Where sides are to be guessed, play goes on this long for an ending and for rewards that vary."""
FEWEST_STARTS = 12
"""What an episode draws once, such as a goal, shows its range only over several."""
LARGEST_STATE = 2048
"""In entries. A larger state is not looked at."""
SEED = 1_234_567
ENTRIES = 2**28
"""Of all observations together. A game of large pictures is played for fewer steps."""


class RandomPlay(NamedTuple):
    agents: tuple[str, ...]
    forms: GameForms
    observations: NDArray
    """`[(low, mean, high), agent, entry]`, and NaN for an agent that never acted."""
    states: NDArray
    """`[(low, mean, high), entry]`"""
    rewards: NDArray
    """`[step, agent]`"""
    returns: NDArray
    """`[episode, agent]`, of the episodes that ended."""
    infos: tuple[str, ...]
    """The names of the numbers that were reported."""
    steady: bool
    """Whether all agents began together, and none sat out or came back."""


def random_play(env: str, env_config: Mapping[str, Any]) -> RandomPlay:
    """It is seeded, and played once in each process."""
    # A notebook may define the factory anew under the same name.
    factory = import_object(env) if ":" in env and not gymnasium_id(env) else None
    return _played(env, json.dumps(dict(env_config)), factory)


def pooled(observations: NDArray) -> NDArray:
    """From `RandomPlay.observations` of some agents, `[(low, mean, high), entry]` of them all."""
    low, mean, high = observations
    means = np.nansum(mean, 0) / np.maximum(np.isfinite(mean).sum(0), 1)
    return np.nan_to_num([np.fmin.reduce(low), means, np.fmax.reduce(high)])


def small_state_size(game: BatchedGame) -> int:
    size = game.state_space.low.size if game.state_space is not None else 0
    return size if size <= LARGEST_STATE else 0


@lru_cache(maxsize=8)
def _played(env: str, env_config: str, factory: object) -> RandomPlay:
    with closing(make_games(env, json.loads(env_config), 1)) as game:
        return _play(game)


class _Extent:
    """The lowest, mean and highest of the finite values at each place of some arrays."""

    def __init__(self, *shape: int) -> None:
        self.low, self.high = np.full((2, *shape), np.nan, np.float32)
        self.total, self.count = np.zeros(shape), np.zeros(shape, np.int32)

    def add(self, values: NDArray, counted: Any = True) -> None:
        counted = counted & np.isfinite(values)
        np.fmin(self.low, values, out=self.low, where=counted)
        np.fmax(self.high, values, out=self.high, where=counted)
        np.add(self.total, values, out=self.total, where=counted)
        self.count += counted

    def result(self) -> NDArray:
        return np.array(
            [self.low, self.total / np.where(self.count, self.count, np.nan), self.high]
        )


def _play(game: BatchedGame) -> RandomPlay:
    rng, agents, size = np.random.default_rng(SEED), len(game.agents), game.reset(SEED).size
    observations, states = _Extent(agents, size // agents), _Extent(small_state_size(game))
    rewards, returns, infos = list[NDArray](), list[NDArray](), dict[str, None]()
    start, steady, due = 0, True, np.ones(agents, bool)
    longest = PATIENT_STEPS if agents > 1 and not game.sides else STEPS
    for step in range(min(longest, max(20, ENTRIES // size))):
        if step and step % STEPS == 0 and returns and np.ptp(rewards, axis=0).any():
            break
        alive = game.alive()[0]
        observations.add(game.observe().reshape(agents, -1), alive[:, None])
        if states.count.size:
            states.add(game.state().ravel())
        outcome = game.advance(game.action_format.random(rng, game.legal()))
        if outcome.skipped is not None and outcome.skipped[0]:
            continue
        infos |= dict.fromkeys(outcome.infos)
        steady &= bool((alive == due).all())
        due = alive & ~(outcome.terminated[0] | outcome.truncated[0])
        rewards.append(np.nan_to_num(outcome.rewards[0].astype(float), posinf=0, neginf=0))
        if outcome.finished[0]:
            returns.append(np.sum(rewards[start:], 0))
            start, due = len(rewards), np.ones_like(due)
            game.restart(outcome.finished)
    for start in range(len(returns), FEWEST_STARTS):
        observations.add(game.reset(SEED + 1 + start).reshape(agents, -1), game.alive()[0, :, None])
    seen = observations.result(), np.nan_to_num(states.result())
    paid = np.array(rewards), np.reshape(returns, (-1, agents))
    return RandomPlay(game.agents, game.forms, *seen, *paid, tuple(infos), steady)
