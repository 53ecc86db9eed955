"""What the team learners share: an optimizer for each agent, and state that resumes exactly."""

import copy
import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import torch
from ray.rllib.core.learner.torch.torch_learner import TorchLearner

from collectgame.credentials import without_secrets
from rllib_models.fused.optimizers import flatten, step
from rllib_models.networks.blueprint import ENCODERS, Blueprint
from rllib_models.training.modules import connect
from rllib_models.training.settings import value_at


class DivergedError(ArithmeticError):
    """A loss or gradient is no longer finite. Trying again would only repeat it."""


class TeamLearner(TorchLearner):
    """`learn` runs many updates in one call: each `Learner.update` costs more than ours take."""

    resumed: tuple[str, ...] = ("trained",)
    """The attributes that a checkpoint keeps, beside weights, optimizers and random streams."""
    streams: tuple[str, ...] = ("rng",)
    """Its random streams, which a checkpoint keeps only if there is a seed."""

    @classmethod
    def measures(cls, blueprint: Blueprint) -> tuple[str, ...]:
        """What is reported for each agent."""
        return ("total_loss",)

    def learn(self, experience: Sequence[Any], steps: int) -> None:
        """Take in what the runners brought. `steps` have been played, these included."""
        raise NotImplementedError

    def compute_loss_for_module(self, **_: Any) -> torch.Tensor:
        raise TypeError(
            "A team learner takes arrays through learn(), not episodes through update()."
        )

    def build(self) -> None:
        self.settings = self.config.settings
        super().build()
        self.blueprint, self.network = connect(self.module)
        self.origin = self.config.origin()
        self.rng = np.random.default_rng(self.settings.seed)
        self.trained = 0
        self._notes: dict[tuple[str, str], list[float]] = defaultdict(list)
        self._reported = 0

    def configure_optimizers_for_module(self, module_id: str, config: Any = None) -> None:
        params = [p for p in self.module[module_id].parameters() if p.requires_grad]
        # A user's encoder might move its weights, as cuDNN's recurrent layers do.
        if self.module[module_id].blueprint.encoder in (*ENCODERS, None):
            params = [flatten(params)]
        optimizer: torch.optim.Optimizer
        if self.settings.optimizer == "adam":
            optimizer = torch.optim.Adam(params, fused=True)
        else:
            optimizer = torch.optim.RMSprop(params, foreach=True)
        self.register_optimizer(module_id=module_id, optimizer=optimizer, params=params)

    def descend(self, owner: str, loss: float, steps: int, terms: int = 1) -> None:
        """One step of `owner`'s policy, whose gradients hold the sum over `terms` losses."""
        optimizer = self.get_optimizer(owner)
        group = optimizer.param_groups[0]
        group["lr"] = value_at(self.settings.lr, steps)
        gradients = [p.grad.ravel() for p in group["params"] if p.grad is not None]
        norm = math.sqrt(sum(torch.dot(g, g).item() for g in gradients))
        if not math.isfinite(loss + norm):
            raise DivergedError(
                f"The loss or gradient of {owner} stopped being finite after {steps:,} steps. "
                "Lower lr, and check that the game's rewards and observations are finite."
            )
        step(optimizer, 1 / max(terms, norm / (self.settings.grad_clip or math.inf)))

    def note(self, agent: str, **measures: float) -> None:
        for name, value in measures.items():
            self._notes[agent, name].append(value)

    def report(self) -> tuple[dict[tuple[str, str], float], int]:
        """The mean of each measure, and the number of steps trained on, since the last report."""
        means = {key: float(np.mean(values)) for key, values in self._notes.items()}
        trained, self._reported = self.trained - self._reported, self.trained
        self._notes.clear()
        return means, trained

    def get_state(
        self,
        components: str | Collection[str] | None = None,
        *,
        not_components: str | Collection[str] | None = None,
        **kwargs: Any,
    ) -> dict[str, Any]:
        state = super().get_state(components, not_components=not_components, **kwargs)
        if self._check_component("progress", components, not_components):
            state["progress"] = {name: getattr(self, name) for name in self.resumed}
            state["origin"] = self.origin
            # Without a seed, each copy of a checkpoint must go its own way.
            if self.settings.seed is not None:
                state["progress"] |= {name: getattr(self, name) for name in self.streams}
                state["torch_rng"] = torch.get_rng_state()  # users' encoders may draw from it
        return state

    def set_state(self, state: dict[str, Any]) -> None:
        if "origin" in state:
            state["origin"] = without_secrets(state["origin"])  # Format 1 may hold them.
        if state.get("origin", self.origin) != self.origin:
            state = {key: value for key, value in state.items() if key == "rl_module"}
        super().set_state(state)
        if "progress" in state:
            self.__dict__.update(copy.deepcopy(state["progress"]))
            self._reported = self.trained
        if "torch_rng" in state:
            torch.set_rng_state(state["torch_rng"])
