"""The training loop. Runners play, the learner learns, and so on in turn: one seed, one result."""

import math
import time
from collections.abc import Callable

import numpy as np

from rllib_models.learning.learner import Learner
from rllib_models.learning.recording import Fragment


class Training:
    def __init__(
        self, learner: Learner, collect: Callable[[], list[Fragment]], hand_out: Callable[[], None]
    ) -> None:
        """`collect` asks the runners for fragments. `hand_out` gives them the weights and steps."""
        self.learner, self.collect, self.hand_out = learner, collect, hand_out
        agents = learner.blueprint.agents
        self.steps = 0
        self.counts = np.zeros((len(agents), max(math.prod(a.shape) for a in agents)), np.int64)
        """`[agent, entry]`: how often each entry of the observations was not 0."""

    def run(self, steps: int, deadline: float = math.inf) -> list[Fragment]:
        """Train for at least `steps` more, or until `time.monotonic` passes `deadline`.

        Returns the fragments that were played, without their bulk.
        """
        goal, work = self.steps + steps, []
        self.learner.begin()
        while self.steps < goal:
            fragments: list[Fragment] = []
            due = self.steps + self.learner.settings.steps_per_update
            while self.steps < due:
                fragments += (fresh := self.collect())
                self.steps += sum(fragment.steps for fragment in fresh)
            self.learner.learn([fragment.experience for fragment in fragments], self.steps)
            self.hand_out()
            for fragment in fragments:
                self.counts += fragment.counts
                work.append(fragment._replace(experience=None, counts=0))
            if time.monotonic() > deadline:
                break
        return work
