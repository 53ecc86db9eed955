"""One agent's policy as an RLModule."""

from pathlib import Path
from typing import Any

from pyarrow.fs import FileSystem, LocalFileSystem
from ray.rllib.core.columns import Columns
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModule
from ray.rllib.core.rl_module.torch import TorchRLModule
from ray.util import log_once
from torch import Tensor, cat

from collectgame.settings import UsageError
from rllib_models.networks.blueprint import Blueprint
from rllib_models.networks.heads import PPOHead
from rllib_models.networks.team import TeamNetwork
from rllib_models.storage import Location

# RLModule's constructor builds a deprecated object of its own, and then warns our users about it.
log_once("RLModule(config=[RLModuleConfig object])")


class PolicyModule(TorchRLModule):
    """`model_config` holds the team's "blueprint" and this module's "agent"."""

    def setup(self) -> None:
        self.blueprint = self.design()
        agent = next(a for a in self.blueprint.agents if a.name == self.model_config["agent"])
        self.policy = self.blueprint.build_policy(agent)

    def design(self) -> Blueprint:
        return self.model_config["blueprint"]

    def _forward(self, batch: dict[str, Any], **_: Any) -> dict[str, Tensor]:
        if self.policy.core:
            raise UsageError(
                "A recurrent or talking agent cannot act apart from its team. "
                "Save the algorithm, and play the team that rllib_models.load opens."
            )
        head, features = self.policy.head, self.policy.encode(batch[Columns.OBS]).features
        preferences = head(features)
        if not isinstance(head, PPOHead):
            return {Columns.ACTIONS: preferences.argmax(-1), "qf_preds": preferences}
        if head.log_std is not None:
            preferences = cat([preferences, head.log_std.expand_as(preferences)], -1)
        return {Columns.ACTION_DIST_INPUTS: preferences, Columns.EMBEDDINGS: features}


def connect(
    module: MultiRLModule, blueprint: Blueprint | None = None
) -> tuple[Blueprint, TeamNetwork]:
    """The team whose weights are those of `module`. Another `blueprint` may change its channel."""
    blueprint = blueprint or next(iter(module.values())).blueprint
    return blueprint, blueprint.connect({name: own.policy for name, own in module.items()})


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
