"""Decisions kept from real episodes, with all that is needed to make them again."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from rllib_models.explain.costs import STORY_BYTES, decision_bytes
from rllib_models.explain.intervals import UNTESTED, Interval, interval
from rllib_models.networks.channel import Steps, Tensors
from rllib_models.play.actor import Decision
from rllib_models.play.evaluation import batches
from rllib_models.play.team import Team

Arrays = dict[str, NDArray]

LONGEST_STORY = 400
STORY_SHARES = (2 / 3, 1 / 6, 1 / 6)
"""The first episodes are kept in order for the player. Where room is short, they share it so."""


class Decisions(NamedTuple):
    """The inputs and results of the passes that chose the actions. Arrays start `[decision]`."""

    episode: NDArray
    observations: NDArray
    """`[decision, agent, ...]`"""
    episode_step: NDArray
    alive: NDArray
    """`[decision, agent]`"""
    draws: Arrays
    masks: Arrays
    memory: Arrays
    preferences: list[NDArray]
    """For each agent, `[decision, action]`."""
    attention: list[NDArray | None]
    """For each agent, `[decision, head, 1 + token]`."""
    traces: Arrays
    snapshot: Arrays | None
    """The game as the team saw it, if the game can say."""

    @classmethod
    def of(cls, decision: Decision, snapshot: Arrays | None = None, first: int = 0) -> "Decisions":
        """One decision in each environment, the first of which plays episode `first`."""
        forward = decision.forward
        timed = each_array(lambda x: x[0].numpy(), [forward.steps, forward.traces])
        (observations, episode_step, alive, draws, masks), traces = timed
        memory, attention = each_array(Tensor.numpy, [forward.memory, forward.attention])
        inputs = (first + np.arange(len(alive)), observations, episode_step, alive, draws, masks)
        return cls(*inputs, memory, decision.preferences, attention, traces, snapshot)

    def legal(self, agent: int) -> NDArray:
        """`[decision, action]`"""
        shape = self.preferences[agent].shape
        return self.masks["legal"][:, agent, : shape[1]] if self.masks else np.ones(shape, bool)

    def take(self, rows: NDArray) -> "Decisions":
        """A copy of the decisions that `rows` numbers or marks."""
        return Decisions(*each_array(lambda array: array[rows], self))

    def inputs(self, rows: NDArray) -> tuple[Steps, Tensors]:
        """What the network was given for `rows`, as copies that may be edited."""
        given = [self.observations, self.episode_step, self.alive, self.draws, self.masks]
        steps = Steps(*each_array(lambda array: torch.from_numpy(array[rows])[None], given))
        return steps, each_array(lambda array: torch.from_numpy(array[rows]), self.memory)


class Sample(NamedTuple):
    decisions: Decisions
    """Drawn uniformly over the whole length of each episode."""
    figures: Arrays
    """Each `[episode]`, such as "episode_return"."""
    stories: list[Decisions]
    """The first few episodes in order: every decision, or every 2nd, 4th, ... of a long one."""
    actions: NDArray
    """`[step, env, agent, ...]`: what was done in those, and in the games that share their chance.

    It plays them again. Episode i is in environment i.
    """

    @property
    def story(self) -> Decisions:
        return self.stories[0]


class _Recording:
    """One episode's decisions, of which every other is dropped whenever there are too many."""

    def __init__(self, most: float) -> None:
        self.most, self.stride = min(LONGEST_STORY, max(2, most)), 1
        self.kept: list[Decisions] = []

    def add(self, step: int, now: Decisions, env: int) -> None:
        if step % self.stride == 0:
            self.kept.append(now.take(np.array([env])))
        if len(self.kept) > self.most:
            self.kept, self.stride = self.kept[::2], 2 * self.stride


def sample(
    team: Team,
    episodes: int = 100,
    per_episode: int = 40,
    seed: int = 0,
    epsilon: float = 0.0,
    explore: bool = False,
) -> Sample:
    """Play `episodes`, and keep up to `per_episode` decisions of each."""
    rng, first = np.random.default_rng(seed), 0
    parts, figures, actions = [], [], list[NDArray]()
    recordings = [_Recording(share * STORY_BYTES / decision_bytes(team)) for share in STORY_SHARES]
    for batch in batches(team, episodes, seed, epsilon, explore):
        size = batch.game.num_envs
        filled = np.zeros(size * per_episode, bool)
        for step, (decision, playing) in enumerate(batch):
            now = Decisions.of(decision, batch.game.snapshot(), first)
            if step == 0:
                kept = now.take(np.arange(size).repeat(per_episode))
            # Reservoir sampling, since nobody knows how long an episode will last.
            slots = np.full(size, step) if step < per_episode else rng.integers(step + 1, size=size)
            if len(envs := np.flatnonzero(playing & (slots < per_episode))):
                rows = envs * per_episode + slots[envs]
                _copy_rows(now.take(envs), kept, rows)
                filled[rows] = True
            if first == 0 and (recorded := playing[: len(recordings)]).any():
                needed = len(recorded) if batch.game.independent_streams else size
                actions.append(decision.actions[:needed])
                for env in np.flatnonzero(recorded).tolist():
                    recordings[env].add(step, now, env)
        parts.append(kept if filled.all() else kept.take(filled))
        figures.append(batch.figures)
        first += size
    drawn = parts[0] if len(parts) == 1 else Decisions(*joined(parts))
    stories = [Decisions(*joined(recording.kept)) for recording in recordings if recording.kept]
    return Sample(drawn, joined(figures), stories, np.array(actions))


def episode_means(values: NDArray, episode: NDArray) -> NDArray:
    """The mean of `values` `[n]` within each episode that has any. NaN counts as no value."""
    known = ~np.isnan(values)
    counts = np.bincount(episode[known])
    return np.bincount(episode[known], values[known])[counts > 0] / counts[counts > 0]


def over_episodes(values: NDArray, episode: NDArray, among: int = 1) -> Interval:
    """Decisions of one episode resemble each other, so only episodes count as samples."""
    means = episode_means(values, episode)
    return interval(means, among=among) if len(means) else UNTESTED


def joined(trees: Sequence[Any]) -> Any:
    """Matching arrays, concatenated."""
    return each_array(lambda *arrays: np.concatenate(arrays), *trees)


def each_array(function: Callable[..., Any], *trees: Any) -> Any:
    """Apply `function` to matching arrays in nested dicts and sequences, which become lists."""
    first = trees[0]
    if isinstance(first, dict):
        return {key: each_array(function, *(tree[key] for tree in trees)) for key in first}
    if isinstance(first, list | tuple):
        return [each_array(function, *branches) for branches in zip(*trees, strict=True)]
    return None if first is None else function(*trees)


def _copy_rows(source: Decisions, target: Decisions, rows: NDArray) -> None:
    each_array(lambda new, old: old.__setitem__(rows, new), source, target)
