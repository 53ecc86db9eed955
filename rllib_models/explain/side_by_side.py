"""The same episodes under several variants of a team, played as one batch.

A small batch costs almost as much as a large one, so this is several times faster than in turn.
"""

from collections.abc import Callable, Sequence
from contextlib import closing

import numpy as np
import torch
from numpy.typing import NDArray

from collectgame.batched import BatchedGame, Mask, Outcome
from rllib_models.explain.decisions import Arrays, joined
from rllib_models.networks.channel import Steps
from rllib_models.play.actor import Actor
from rllib_models.play.loop import Episodes
from rllib_models.play.team import Team


class SideBySide(Actor):
    """Plays `size` episodes for each of some teams that differ only in noise and dropout.

    Each draws its own channel, from the same stream as the others.
    """

    def __init__(self, variants: Sequence[Team], size: int, seed: int) -> None:
        super().__init__(variants[0].blueprint, variants[0].network, len(variants) * size, seed)
        self.parts = [variant.make_actor(size, [seed, 0]) for variant in variants]
        self.seed = seed

    def play(
        self,
        games: Sequence[BatchedGame],
        epsilon: float = 0.0,
        explore: bool = False,
        on_progress: Callable[[float], None] = lambda share: None,
    ) -> Arrays:
        """Play and close `games`, one for each variant. Figures are `[variant, episode, ...]`."""
        with closing(_Games(games)) as together:
            together.reset(self.seed)
            for turn in (batch := Episodes(together, self, epsilon, explore)):
                on_progress(1 - turn.playing.mean())
        return {name: np.stack(np.split(x, len(games))) for name, x in batch.figures.items()}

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
        # A variant without noise draws none, which puts the streams out of step for the faults.
        blanks = {name: torch.zeros_like(draw) for own in drawn for name, draw in own.items()}
        shared = {name: draw for name, draw in drawn[0].items() if name == "faults"}
        whole = [blanks | own | shared for own in drawn]
        draws = {name: torch.cat([own[name] for own in whole])[None] for name in blanks}
        return super().steps(observations, alive, positions, legal)._replace(draws=draws)

    def draw(self, sampler: Callable, *shape: int) -> NDArray:
        """All variants explore alike, or luck would show as an effect of the variant."""
        return joined([self.parts[0].draw(sampler, *shape)] * len(self.parts))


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
