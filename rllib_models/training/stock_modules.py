"""Our policies behind the interfaces that RLlib's own DQN and PPO ask of an RLModule."""

from typing import Any

from gymnasium.spaces import Discrete
from ray.rllib.algorithms.dqn.torch.default_dqn_torch_rl_module import DefaultDQNTorchRLModule
from ray.rllib.core.columns import Columns
from ray.rllib.core.learner.utils import make_target_network
from ray.rllib.core.rl_module.apis import QNetAPI, TargetNetworkAPI, ValueFunctionAPI
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModule
from ray.rllib.utils.schedules.scheduler import Scheduler
from torch import Tensor

from collectgame.settings import UsageError
from rllib_models import saved
from rllib_models.networks.blueprint import Blueprint
from rllib_models.runs.layout import MODULES, TEAM_FILE
from rllib_models.training.modules import PolicyModule, location, policy_weights


class StockModule(PolicyModule):
    """One spec serves both algorithms: DQN shows itself by adding "epsilon" to the model config."""

    def __new__(cls, *_: Any, **kwargs: Any) -> "StockModule":
        if cls is StockModule:
            cls = StockDQNModule if "epsilon" in kwargs["model_config"] else StockPPOModule
        return super().__new__(cls)


class StockPPOModule(StockModule, ValueFunctionAPI):
    def compute_values(self, batch: dict[str, Any], embeddings: Tensor | None = None) -> Tensor:
        if embeddings is None:
            embeddings = self.policy.encode(batch[Columns.OBS]).features
        return self.policy.head.critic(embeddings)  # type: ignore[operator]


class StockDQNModule(StockModule, QNetAPI, TargetNetworkAPI):
    # RLlib's own passes, which call `compute_q_values` and `forward_target`.
    _forward_exploration = DefaultDQNTorchRLModule._forward_exploration
    _forward_train = DefaultDQNTorchRLModule._forward_train
    num_atoms = 1

    def setup(self) -> None:
        if self.model_config["num_atoms"] > 1 or not isinstance(self.action_space, Discrete):
            raise UsageError(
                "Under DQN our models need discrete actions and num_atoms: 1. For a distribution "
                "of returns use TeamIQN, and for continuous actions PPO."
            )
        super().setup()
        self.uses_double_q = self.model_config["double_q"]
        self.epsilon_schedule = Scheduler(self.model_config["epsilon"], framework="torch")

    def design(self) -> Blueprint:
        blueprint, dqn = super().design(), {"kind": "dqn", "dueling": self.model_config["dueling"]}
        return blueprint.model_copy(update={"head": blueprint.head.model_copy(update=dqn)})

    def compute_q_values(self, batch: dict[str, Any]) -> dict[str, Tensor]:
        return {"qf_preds": self.policy(batch[Columns.OBS])}

    def make_target_networks(self) -> None:
        self.target = make_target_network(self.policy)

    def get_target_network_pairs(self) -> list[tuple[Any, Any]]:
        return [(self.policy, self.target)]

    def forward_target(self, batch: dict[str, Any]) -> dict[str, Tensor]:
        return {"qf_preds": self.target(batch[Columns.OBS])}


class StockTeam(MultiRLModule):
    """Adds a saved team to every checkpoint. `model_config` holds the "game"."""

    seed: int | None = None
    steps_trained: int | None = None
    """RLlib tells a module neither. `note_progress` does."""

    def setup(self) -> None:
        specs = self.rl_module_specs.items()
        if strangers := [name for name, s in specs if not issubclass(s.module_class, StockModule)]:
            raise UsageError(
                f"The policy {strangers[0]!r} is not an agent of the game. Name one policy after "
                "each agent: multi_agent(policies=env.possible_agents, policy_mapping_fn=lambda "
                "agent, *_, **__: agent). To share weights, use a Team algorithm's share_weights."
            )
        super().setup()

    def save_to_path(self, path: Any = None, *, filesystem: Any = None, **kwargs: Any) -> str:
        folder = super().save_to_path(path, filesystem=filesystem, **kwargs)
        # A learner on another node saves into a scratch folder. Its team stays beside the modules.
        root = location(folder.removesuffix(f"/{MODULES}"), filesystem)
        blueprint = next(iter(self.values())).blueprint
        description = saved.Description(
            game=self.model_config["game"],
            model=blueprint,
            algorithm=blueprint.head.kind.upper(),
            seed=self.seed,
            steps_trained=self.steps_trained,
            forms=self.model_config.get("forms"),
            sides=self.model_config.get("sides"),
        )
        content = saved.encode(description, policy_weights(self.get_state()), {})
        (root / TEAM_FILE).write_bytes(content)
        return folder


def note_progress(*, algorithm: Any, result: dict[str, Any], **_: Any) -> None:
    """An `on_train_result` callback, so that the saved team knows its seed and its steps."""
    progress = {
        "seed": algorithm.config.seed,
        "steps_trained": int(result["num_env_steps_sampled_lifetime"]),
    }
    algorithm.learner_group.foreach_learner(lambda learner: vars(learner.module).update(progress))
