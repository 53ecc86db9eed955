"""The interface of an algorithm: how it plays, and how it learns from what was played."""

import inspect
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from collectgame.batched import BatchedGame
from rllib_models.learning.optimizer import TeamOptimizer
from rllib_models.learning.recording import Recording
from rllib_models.learning.rmsprop import FusedRMSprop
from rllib_models.learning.settings import TeamSettings, value_at
from rllib_models.learning.state import restore, state_of
from rllib_models.networks.blueprint import Blueprint
from rllib_models.networks.calibration import scalings
from rllib_models.networks.losses import agent_means
from rllib_models.networks.policy import Policy
from rllib_models.networks.promises import users_classes
from rllib_models.networks.team import TeamPass


class DivergedError(ArithmeticError):
    """A loss or gradient is no longer finite. Trying again would only repeat it."""


class Learner:
    """Subclass it, or one of its subclasses, and name the class under `run`."""

    settings_class: ClassVar[type[TeamSettings]]
    """Its fields are the keys of `config`, and their values are in `self.settings`."""
    measures: tuple[str, ...] = ("total_loss",)
    """What it passes to `note`, to be reported as `learners/AGENT/NAME`."""
    resumed: tuple[str, ...] = ("optimizer", "trained")
    """The attributes that change with training."""
    streams: tuple[str, ...] = ("rng",)
    """The same for its random streams, which a checkpoint keeps only if there is a seed."""

    def __init__(
        self, settings: Any, blueprint: Blueprint, policies: Mapping[str, Policy], game: BatchedGame
    ) -> None:
        """`policies` holds those of the agents that own one. `game` is open only for this call."""
        self.settings, self.blueprint, self.policies = settings, blueprint, policies
        for owner, scaling in scalings(blueprint, game).items():
            policies[owner].scaler.set(*scaling)  # type: ignore[union-attr]
        self.optimizer = TeamOptimizer(policies, self.make_optimizer, self.other_parameters())
        self.network, self.users = blueprint.connect(policies), blueprint.users
        self.overrides = self.users_methods()
        """The methods that are a user's own."""
        # An update of the user's own may do anything to weights and gradients, at any moment.
        self.network.keeps_stacks = self.overrides <= {
            "__init__",
            "loss",
            "targets",
            "predict",
            "errors",
            "make_optimizer",
        }
        self.device = next(self.network.parameters()).device
        self.rng = np.random.default_rng(settings.seed)
        self.trained = 0
        """Steps that have been learned from, with repeats."""
        self._notes: dict[str, NDArray] = defaultdict(lambda: np.zeros((2, len(blueprint.agents))))

    @classmethod
    def declared(cls, kind: str) -> list[str]:
        """All its `measures`, `resumed` or `streams`: a subclass names only those that it adds."""
        return list(
            dict.fromkeys(x for base in cls.__mro__[::-1] for x in vars(base).get(kind, ()))
        )

    @classmethod
    def users_methods(cls) -> set[str]:
        return {n for c in users_classes(cls) for n, x in vars(c).items() if inspect.isfunction(x)}

    @classmethod
    def check(cls, settings: Any) -> None:
        """Raise a `UsageError` for settings that it cannot honour."""

    @staticmethod
    def record(play: Recording, length: int, epsilon: float, sample: bool) -> Any:
        """Play `length` steps of every game on a runner, and return what `learn` needs of them."""
        raise NotImplementedError

    def learn(self, experience: Sequence[Any], steps: int) -> None:
        """Take in what the runners recorded. `steps` have been played, these included."""
        raise NotImplementedError

    def other_parameters(self) -> list[Tensor]:
        """What is trained beside the policies. `make_optimizer` gets them last."""
        return []

    def make_optimizer(self, parameters: list[Tensor]) -> torch.optim.Optimizer:
        """For all policies' parameters. Its first group's learning rate then follows `lr`."""
        fused = all(x.is_floating_point() and not x.is_meta for x in parameters)
        if self.settings.optimizer == "rmsprop":
            return (FusedRMSprop if fused else torch.optim.RMSprop)(parameters)
        return torch.optim.Adam(parameters, fused=fused)

    def apply_gradients(self, losses: Sequence[float | None], steps: int) -> None:
        """One step of each policy along its agents' mean gradient, which is clipped on its own.

        The gradients hold the sum of the agents' `losses`. An agent with no samples has None.
        """
        if self.overrides:
            self.begin()
        else:
            self.optimizer.attach()
        scales, limit = [], self.settings.grad_clip or math.inf
        for (owner, users), norm in zip(self.users.items(), self.optimizer.norms(), strict=True):
            own = [loss for user in users if (loss := losses[user]) is not None]
            if own and not math.isfinite(sum(own) + norm):
                raise DivergedError(
                    f"The loss or gradient of {owner} stopped being finite after {steps:,} steps. "
                    "Lower lr, and check that the game's rewards and observations are finite."
                )
            scales.append(1 / max(len(own), norm / limit) if own else None)
        self.optimizer.step(value_at(self.settings.lr, steps), scales)

    def note(self, agents: Any = slice(None), counts: Any = 1, **measures: Any) -> None:
        """Add to each measure's mean one number for each of `agents` that `counts`."""
        for name, values in measures.items():
            self._notes[name][0, agents] += (
                values.tolist() if isinstance(values, Tensor) else values
            )
            self._notes[name][1, agents] += counts

    def note_channel(self, forward: TeamPass) -> None:
        """The `measures` of the team's channel, over the steps in which each agent acted."""
        if forward.exchange and (channel := self.network.policies[0].core):
            alive, trace = forward.steps.alive, forward.exchange.trace
            self.note(**{name: agent_means(trace(name), alive) for name in channel.measures})

    def report(self) -> dict[tuple[str, str], float]:
        """By agent and name, the mean of each measure since the last report."""
        means = {
            (agent.name, name): total / count
            for name, noted in self._notes.items()
            for agent, total, count in zip(self.blueprint.agents, *noted.tolist(), strict=True)
            if count
        }
        self._notes.clear()
        return means

    def begin(self) -> None:
        """Take up the policies as they now stand. Callbacks may have changed them."""
        self.optimizer.attach()
        self.network.notice_edits()

    def adopt_weights(self) -> None:
        """The weights have come from a checkpoint whose other state does not fit this run."""

    def get_state(self) -> dict[str, Any]:
        # Without a seed, each copy of a checkpoint must go its own way.
        seeded = self.settings.seed is not None
        names = self.declared("resumed") + (self.declared("streams") if seeded else [])
        state: dict[str, Any] = {"attributes": state_of(self, names)}
        if seeded:
            state["torch_rng"] = torch.get_rng_state().numpy()
        if seeded and self.device.type == "cuda":  # A GPU draws from a stream of its own.
            state["cuda_rng"] = torch.cuda.get_rng_state(self.device).numpy()
        return state

    def set_state(self, state: Mapping[str, Any]) -> None:
        restore(self, state["attributes"])
        if "torch_rng" in state:
            torch.set_rng_state(torch.tensor(state["torch_rng"]))
        if "cuda_rng" in state and self.device.type == "cuda":
            torch.cuda.set_rng_state(torch.tensor(state["cuda_rng"]), self.device)
