"""One agent's policy as an RLModule."""

import json
from pathlib import Path
from typing import Any

from pyarrow.fs import FileSystem, LocalFileSystem
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModule
from ray.rllib.core.rl_module.torch import TorchRLModule
from ray.util import log_once
from torch import Tensor

from collectgame.settings import UsageError
from rllib_models.networks.blueprint import Blueprint, from_format_1
from rllib_models.networks.policy import Policy
from rllib_models.storage import Location

# RLModule's constructor builds a deprecated object of its own, and then warns our users about it.
log_once("RLModule(config=[RLModuleConfig object])")


class PolicyModule(TorchRLModule):
    """`model_config` holds the team's "blueprint", in JSON values, and this module's "agent"."""

    def setup(self) -> None:
        self.blueprint = self.design()
        agent = next(a for a in self.blueprint.agents if a.name == self.model_config["agent"])
        self.policy = self.blueprint.build_policy(agent)
        if self.policy.scaler and "scaling" in self.model_config:  # Our own learners set it later.
            self.policy.scaler.set(*self.model_config["scaling"])

    def design(self) -> Blueprint:
        if isinstance(given := self.model_config["blueprint"], Blueprint):  # Format 1 pickled it.
            given = from_format_1(json.loads(json.dumps(given, default=vars)))
        return Blueprint.parse(given)

    def _forward(self, batch: dict[str, Any], **_: Any) -> dict[str, Tensor]:
        if self.policy.core:
            raise UsageError(
                "A recurrent or talking agent cannot act apart from its team. "
                "Save the algorithm, and play the team that rllib_models.load opens."
            )
        observations, device = batch[Columns.OBS], next(self.policy.parameters()).device
        outputs = self.policy.head.rllib_outputs(
            self.policy.encode(observations.to(device)).features
        )
        return {name: x.to(observations.device) for name, x in outputs.items()}


def policies_of(module: MultiRLModule) -> tuple[Blueprint, dict[str, Policy]]:
    blueprint = next(iter(module.values())).blueprint
    return blueprint, {agent.name: module[agent.name].policy for agent in blueprint.owners}


def policy_weights(state: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """From a MultiRLModule's state, each policy's own state dict."""
    return {
        agent: {k.removeprefix("policy."): v for k, v in own.items() if k.startswith("policy.")}
        for agent, own in state.items()
    }


def location(path: Any, filesystem: FileSystem | None) -> Location:
    """The place that RLlib's `path` and `filesystem` name."""
    if filesystem is None or isinstance(filesystem, LocalFileSystem):
        return Location.at(path)
    return Location(Path(path).as_posix(), filesystem, str(path))
