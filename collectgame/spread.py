"""simple_spread of the multi-particle environments: agents cover landmarks without colliding."""

import numpy as np
from gymnasium.spaces import Box, Discrete
from numpy.typing import NDArray

from collectgame import BatchedGame, Entity, Layout, Outcome

MOVES = {"stay": 0, "left": -1, "right": 1, "down": -1j, "up": 1j}
RADIUS, SOFTNESS, STIFFNESS, THRUST, DAMPING, DT = 0.15, 1e-3, 100, 5, 0.25, 0.1


class Spread(BatchedGame):
    """Points of the plane are complex numbers, and each array of them is `[env, agent]`."""

    def __init__(self, num_envs: int, n: int = 3, max_cycles: int = 25) -> None:
        self.num_envs, self.max_cycles = num_envs, max_cycles
        self.agents = tuple(f"agent_{i}" for i in range(n))
        self.sides = {"team": self.agents}
        self.observation_spaces = dict.fromkeys(self.agents, Box(-np.inf, np.inf, (6 * n,)))
        self.action_spaces = dict.fromkeys(self.agents, Discrete(len(MOVES)))
        self.places, self.speeds, self.landmarks = np.zeros((3, num_envs, n), complex)
        self.others = np.array([[j for j in range(n) if j != i] for i in range(n)], int)
        self.thrusts = THRUST * np.array(list(MOVES.values()))

    def restart(self, which: NDArray) -> None:
        x, y = self.rng.uniform(-1, 1, (2, 2, which.sum(), len(self.agents)))
        self.places[which], self.landmarks[which] = x + 1j * y
        self.speeds[which] = 0

    def observe(self) -> NDArray:
        own = self.places[..., None]
        others = self.places[:, self.others] - own
        silence = np.zeros_like(others)  # The original has room for speech, and nobody speaks.
        parts = [self.speeds[..., None], own, self.landmarks[:, None] - own, others, silence]
        return np.concatenate(parts, -1, dtype=np.complex64).view(np.float32)

    def play(self, actions: NDArray) -> Outcome:
        away = self.places[..., None] - self.places[:, self.others]
        overlap = SOFTNESS * np.logaddexp(0, (2 * RADIUS - abs(away)) / SOFTNESS)
        force = self.thrusts[actions] + STIFFNESS * (np.sign(away) * overlap).sum(-1)
        self.places += DT * self.speeds
        self.speeds = (1 - DAMPING) * self.speeds + DT * force

        collisions = (abs(self.places[..., None] - self.places[:, self.others]) < 2 * RADIUS).sum(
            -1
        )
        uncovered = abs(self.places[..., None] - self.landmarks[:, None]).min(1).sum(-1)
        return Outcome(rewards=-(collisions + uncovered[:, None]) / 2)

    def positions(self) -> NDArray:
        return np.stack([self.places.real, self.places.imag], -1)

    def layout(self, agent: str) -> Layout:
        landmarks = {f"landmark_{i}": "landmark" for i in range(len(self.agents))}
        others = {other: "agent" for other in self.agents if other != agent}
        kinds = {"velocity": "velocity", "position": "position"} | landmarks | others
        entities = tuple(
            Entity(name=name, kind=kind, start=2 * i, stop=2 * i + 2)
            for i, (name, kind) in enumerate(kinds.items())
        )
        return Layout(entities=entities, actions=tuple(MOVES))
