"""The same episodes with one agent at a time acting at random, muted, or shuffled."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from collectgame.batched import BatchedGame, Outcome
from collectgame.wrappers import GameWrapper
from rllib_models.explain.decisions import Arrays, Decisions, each_array
from rllib_models.explain.messages import draw_donors, messages_in, replace_messages, senders
from rllib_models.explain.side_by_side import SideBySide
from rllib_models.networks.channel import Steps, Tensors
from rllib_models.networks.team import TeamPass
from rllib_models.play.team import Team

RANDOM, MUTED, SHUFFLED = "random", "muted", "shuffled"


class Handicap(NamedTuple):
    name: str
    agent: int


def play_hampered(
    team: Team,
    handicaps: Sequence[Handicap],
    source: Decisions,
    episodes: int,
    seed: int,
    epsilon: float,
    explore: bool,
    on_progress: Callable[[float], None],
) -> Arrays:
    """The episodes' figures, each `[1 + handicap, episode]`. The intact team comes first.

    Shuffled messages come from `source`.
    """
    games = [team.make_games(episodes)]
    for name, agent in handicaps:
        game = team.make_games(episodes)
        games.append(_OneAtRandom(game, agent) if name == RANDOM else game)
    muted, shuffled = np.zeros((2, len(games), len(team.agents)), bool)
    for variant, (name, agent) in enumerate(handicaps, 1):
        muted[variant, agent], shuffled[variant, agent] = name == MUTED, name == SHUFFLED
    actor = Hampered([team] * len(games), episodes, seed, source, muted, shuffled)
    return actor.play(games, epsilon, explore, on_progress)


class _OneAtRandom(GameWrapper):
    """One agent's actions give way to random legal ones. It still sees, and it still talks."""

    def __init__(self, game: BatchedGame, agent: int) -> None:
        super().__init__(game)
        self.agent = agent

    def start(self, seeds: NDArray[np.uint64] | None) -> None:
        super().start(seeds)
        self.rng = self.rng.spawn(1)[0]  # The game within has a generator of the same seeds.

    def play(self, actions: NDArray) -> Outcome:
        mixed = actions.copy()
        mixed[:, self.agent] = self.action_format.random(self.rng, self.legal())[:, self.agent]
        return self.game.advance(mixed)


class Hampered(SideBySide):
    """Mutes or shuffles the senders marked `[variant, agent]`, and spares what each tells itself.

    Replacing a message replaces it for its sender too. So each shuffled sender acts from a further
    copy of the team, in which its own message is intact and the others' are those of the first.
    Shuffled messages come from `source`.
    """

    def __init__(
        self,
        variants: Sequence[Team],
        size: int,
        seed: int,
        source: Decisions,
        muted: NDArray,
        shuffled: NDArray,
    ) -> None:
        super().__init__(variants, size, seed)
        team = variants[0]
        others = ~np.eye(len(team.agents), dtype=bool)
        self.lost = muted.repeat(size, 0)[:, None] & others
        self.shuffled, self.source = shuffled.repeat(size, 0), source
        self.copied, self.spared = np.nonzero(self.shuffled)
        """For each further copy, its environment and the sender that acts from it."""
        self.replaced = others[self.spared]
        if len(self.copied):
            self.sent, self.copies = senders(team, source), team.make_actor(len(self.copied))

    def steps(self, *given: Any, **named: Any) -> Steps:
        steps = super().steps(*given, **named)
        if self.lost.any():
            steps.draws["links"][0].numpy()[self.lost] = False
        return steps

    def forward(self, steps: Steps, memory: Tensors | None = None) -> TeamPass:
        if not len(self.copied):
            return super().forward(steps, memory)
        donors = draw_donors(self.sent, self.num_envs, self.channel)
        others = messages_in(self.source.traces, donors)
        first = super().forward(replace_messages(steps, self.shuffled, others), memory)

        traces = {name: x[0].numpy() for name, x in first.traces.items()}
        arrived = messages_in(traces, self.copied[:, None])
        copy = Steps(*each_array(lambda x: x[:, self.copied], steps))
        second = self.copies.forward(replace_messages(copy, self.replaced, arrived))
        self.copies.memory, self.of_copies = second.next_memory, self.copies.preferences(second)
        return first

    def preferences(self, forward: TeamPass) -> list[NDArray]:
        every = [own.copy() for own in super().preferences(forward)]
        for agent in np.unique(self.spared):
            own = self.spared == agent
            every[agent][self.copied[own]] = self.of_copies[agent][own]
        return every
