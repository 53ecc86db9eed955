"""The same episodes under several channels, played as one batch.

A small batch costs almost as much as a large one, so this is several times faster than in turn.
"""

from collections.abc import Callable, Sequence
from contextlib import closing

import numpy as np
import torch
from numpy.typing import NDArray

from collectgame.batched import BatchedGame, Mask, Outcome
from rllib_models.explain.decisions import Decisions, each_array, joined
from rllib_models.explain.listening import draw_donors, replace_messages, senders
from rllib_models.networks.channel import Steps, Tensors
from rllib_models.networks.team import TeamPass
from rllib_models.play.actor import Actor
from rllib_models.play.loop import Episodes
from rllib_models.play.team import Team


def play_side_by_side(
    variants: Sequence[Team],
    shuffle_from: Decisions | None,
    episodes: int,
    seed: int,
    epsilon: float,
    explore: bool,
    on_progress: Callable[[float], None],
) -> NDArray:
    """Returns `[variant, episode]` of teams that differ only in noise and dropout.

    With `shuffle_from`, the last variant hears from the others only messages of those decisions.
    """
    with closing(_Games([team.make_games(episodes) for team in variants])) as games:
        games.reset(seed)
        batch = Episodes(
            games, _Listeners(variants, episodes, seed, shuffle_from), epsilon, explore
        )
        for turn in batch:
            on_progress(1 - turn.playing.mean())
    return batch.figures["episode_return"].reshape(len(variants), episodes)


class _Games(BatchedGame):
    """Equal batches of one game, seeded alike and laid end to end."""

    def __init__(self, parts: Sequence[BatchedGame]) -> None:
        self.parts, self.num_envs = parts, len(parts) * parts[0].num_envs
        for name in (
            "name",
            "agents",
            "sides",
            "measures",
            "measured",
            "action_spaces",
            "summarize",
        ):
            setattr(self, name, getattr(parts[0], name))

    def restart(self, which: Mask) -> None:
        for part, own in zip(self.parts, np.split(which, len(self.parts)), strict=True):
            part.restart(own)

    def observe(self) -> NDArray:
        return joined([part.observe() for part in self.parts])

    def alive(self) -> Mask:
        return joined([part.alive() for part in self.parts])

    def positions(self) -> NDArray | None:
        return joined([part.positions() for part in self.parts])

    def legal(self) -> Mask | None:
        return joined([part.legal() for part in self.parts])

    def close(self) -> None:
        for part in self.parts:
            part.close()

    def seed(self, seeds: NDArray[np.uint64]) -> None:
        for part in self.parts:
            part.start(seeds[: part.num_envs])

    def play(self, actions: NDArray) -> Outcome:
        pairs = zip(self.parts, np.split(actions, len(self.parts)), strict=True)
        return Outcome(*joined([part.advance(own)._replace(infos={}) for part, own in pairs]))

    def _completed(self, outcome: Outcome) -> Outcome:
        return outcome


class _Listeners(Actor):
    """Each variant draws its own channel, from the same stream as the others.

    Replacing a message replaces it for its sender too. So under shuffling each receiver gets a copy
    of the team in which it alone is intact, and only its part of that copy is read.
    """

    def __init__(
        self, variants: Sequence[Team], size: int, seed: int, source: Decisions | None
    ) -> None:
        team, agents = variants[0], len(variants[0].agents)
        super().__init__(team.blueprint, team.network, len(variants) * size, seed)
        self.parts = [variant.make_actor(size, [seed, 0]) for variant in variants]
        self.source = source
        if source:
            self.sent = senders(team, source)
            plain, shuffled = np.split(np.arange(self.num_envs), [self.num_envs - size])
            self.envs = np.concatenate([plain, np.tile(shuffled, agents)])
            self.reads = [np.concatenate([plain, shuffled + a * size]) for a in range(agents)]
            others = ~np.eye(agents, dtype=bool).repeat(size, 0)
            self.replaced = np.pad(others, ((len(plain), 0), (0, 0)))
            self.memory = self.network.initial_memory(len(self.envs))

    def steps(
        self,
        observations: NDArray,
        alive: NDArray,
        positions: NDArray | None,
        legal: NDArray | None = None,
    ) -> Steps:
        count = len(self.parts)
        places = [None] * count if positions is None else np.split(positions, count)
        pairs = zip(self.parts, places, strict=True)
        drawn = [part.network.draw(part.num_envs, part.channel, own) for part, own in pairs]
        # A variant without noise draws none.
        blanks = {name: torch.zeros_like(draw) for own in drawn for name, draw in own.items()}
        draws = {name: torch.cat([(blanks | own)[name] for own in drawn])[None] for name in blanks}
        return super().steps(observations, alive, positions, legal)._replace(draws=draws)

    def draw(self, sampler: Callable, *shape: int) -> NDArray:
        """All variants explore alike, or luck would show as an effect of the channel."""
        return joined([self.parts[0].draw(sampler, *shape)] * len(self.parts))

    def forward(self, steps: Steps, memory: Tensors | None = None) -> TeamPass:
        if not self.source:
            return super().forward(steps, memory)
        copied = Steps(*each_array(lambda x: x[:, self.envs], steps))
        donors = draw_donors(self.sent, self.num_envs, self.channel)[self.envs]
        return super().forward(replace_messages(copied, self.replaced, self.source, donors), memory)

    def preferences(self, forward: TeamPass) -> list[NDArray]:
        every = super().preferences(forward)
        return (
            [x[rows] for x, rows in zip(every, self.reads, strict=True)] if self.source else every
        )
