"""The `AlgorithmConfig` of the team algorithms: RLlib's attributes, checked as `TeamSettings`."""

from collections.abc import Mapping
from contextlib import closing
from typing import Any, ClassVar, Self

from ray.rllib.algorithms.algorithm_config import AlgorithmConfig
from ray.rllib.core.rl_module.multi_rl_module import MultiRLModuleSpec
from ray.rllib.core.rl_module.rl_module import RLModuleSpec
from ray.rllib.models import MODEL_DEFAULTS
from ray.tune.utils import merge_dicts
from ray.util import log_once

from collectgame.batched import BatchedGame
from collectgame.credentials import refuse_literals, without_secrets
from collectgame.settings import UsageError
from rllib_models import saved
from rllib_models.learning import lineup
from rllib_models.learning.learner import Learner
from rllib_models.networks.blueprint import Blueprint
from rllib_models.networks.design import design_team
from rllib_models.training import old_keys
from rllib_models.training.learner import TeamLearner
from rllib_models.training.modules import PolicyModule
from rllib_models.training.results import result_keys
from rllib_models.training.rllib_keys import RLLIB_KEYS, refuse_what_has_no_effect
from rllib_models.training.runner import TeamRunner


class TeamConfig(AlgorithmConfig):
    """Set it up as any other: `.environment("collect_v0").training(lr=..., model={...})`."""

    algorithm: ClassVar[type[Learner]]
    default_algo_class: ClassVar[type]
    num_learners: int
    train_batch_size: int
    _model_config: Any

    def __init__(self, algo_class: type | None = None) -> None:
        super().__init__(algo_class or self.default_algo_class)
        self.exploration_config: dict[str, Any] = {}
        for name, default in self.settings_class.parse({}).model_dump(mode="json").items():
            setattr(self, name, default)
        self.env_runner_cls = TeamRunner
        # We hand weights to the runners ourselves. RLlib's way is asynchronous and may be dropped.
        self._dont_auto_sync_env_runner_states = True
        self.merge_env_runner_states = self.broadcast_env_runner_states = False
        self.sample_timeout_s = self.evaluation_sample_timeout_s = 600.0
        self.log_sys_usage = False
        self.guessed_sides: Any = None
        """For the results of a game that declares none. The algorithm sets it, for all runners."""

    @property
    def settings_class(self) -> Any:
        return self.algorithm.settings_class

    @property
    def settings(self) -> Any:
        return self.settings_class.parse(self.given_settings())

    @property
    def train_batch_size_per_learner(self) -> int:
        """There is one learner, so it is `train_batch_size` by another name."""
        return self.train_batch_size

    @train_batch_size_per_learner.setter
    def train_batch_size_per_learner(self, value: int) -> None:
        self.train_batch_size = value

    def given_settings(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self.settings_class.model_fields}

    def keys_in_effect(self) -> frozenset[str]:
        return RLLIB_KEYS.union(self.settings_class.model_fields)

    def result_keys(self) -> list[str]:
        """The slash-joined keys that a run will report."""
        with closing(self.make_games(1)) as game:
            blueprint, measures = self.design(game), self.algorithm.declared("measures")
            return result_keys(game, blueprint, measures, bool(self.evaluation_interval))

    def environment(self, *args: Any, **values: Any) -> Self:
        if isinstance(values.get("env_config"), Mapping):
            refuse_literals(values["env_config"], "env_config")
        return super().environment(*args, **values)

    def training(self, **values: Any) -> Self:
        for name in values:
            if name not in self.keys_in_effect():
                raise self._unknown(name)
        return self.update_from_dict(values)

    def update_from_dict(self, config_dict: Mapping[str, Any]) -> Self:
        """As RLlib's, but a misspelt key is refused."""
        if config_dict.keys() >= {"train_batch_size", "train_batch_size_per_learner"}:
            raise UsageError("train_batch_size_per_learner is train_batch_size here. Keep one.")
        refuse_literals(config_dict.get("env_config") or {}, "env_config")
        others = {}
        for key, value in config_dict.items():
            name = self._translate_special_keys(key, warn_deprecated=False)
            if name in (*self.settings_class.model_fields, "train_batch_size_per_learner"):
                setattr(self, name, value)
            elif name == "model":
                # `to_dict` writes the old stack's defaults under this name.
                if value != MODEL_DEFAULTS:
                    self._model_config = _laid_over(self._model_config, value)
            elif hasattr(self, name) or name.startswith("__"):
                others[key] = value
            else:
                raise self._unknown(key)
        return super().update_from_dict(others)

    def validate(self) -> None:
        if self.evaluation_duration_unit != "episodes":
            raise UsageError(
                f"evaluation_duration_unit: {self.algo_class.__name__} scores whole episodes. "
                "Remove it, and give evaluation_duration in episodes."
            )
        with closing(self.make_games(1)) as game:
            blueprint = self.design(game)
        self.algorithm.check(self.settings)
        if evaluation := self.get_evaluation_config_object():
            refuse_what_has_no_effect(self)
            self._check_sequence_length(blueprint)
            self.settings_class.parse(evaluation.given_settings(), "evaluation_config")
            with closing(evaluation.make_games(1)) as game:
                if parts := blueprint.differences(evaluation.design(game)):
                    raise UsageError(
                        f"evaluation_config changes the team's {' and '.join(parts)}. Evaluation "
                        "plays the trained networks: of the model, change only the channel."
                    )
        if self.num_learners:
            # The one learner stays in the trial's own process, GPU and all. As an actor it would
            # gain nothing, and its process group would listen on every network interface.
            self.num_learners = 0
        log_once(f"{self.algo_class.__name__}_on_new_api_stack")  # we have no other stack
        # RLlib's own check of a schedule takes only lists, and only with two points or more.
        as_rllib_likes = self.copy(copy_frozen=False)
        as_rllib_likes.lr, as_rllib_likes.policies_to_train = 0.0, None
        try:
            AlgorithmConfig.validate(as_rllib_likes)
        except ValueError as error:
            raise UsageError(str(error).split("\n")[0]) from None

    def check_sides(self) -> None:
        """This may play the game for a moment, which `validate` never does."""
        with closing(self.make_games(1)) as game:
            blueprint = self.design(game)
        lineup.check_sides(self.env, dict(self.env_config), self.settings, blueprint)

    def get_evaluation_config_object(self) -> Self | None:
        evaluation, given = super().get_evaluation_config_object(), self.evaluation_config or {}
        if evaluation and "explore" not in given:
            evaluation.explore = "epsilon" in given
        return evaluation

    def origin(self) -> dict[str, Any]:
        """What a checkpoint must share with this config to be resumed.

        From any other, only weights and counters are taken: its optimizers, replay, games and
        random streams would not fit, or would overrule the new settings.
        """
        names = {"seed", "optimizer", "num_envs_per_env_runner", "replay_buffer_config"}
        names |= {name for name in ("mixer", "policies_to_train") if getattr(self, name, None)}
        with closing(self.make_games(1)) as game:
            return self.settings.model_dump(include=names) | {
                "game": without_secrets(saved.Game.of(game).model_dump(mode="json")),
                "model": self.design(game).as_trained(),
            }

    def check_restorable(self, trained: Blueprint) -> None:
        with closing(self.make_games(1)) as game:
            blueprint = self.design(game)
        if parts := blueprint.differences(trained):
            remedy = "Use the model, head and observations of its training."
            scales, scaled = (any(a.scaled for a in b.agents) for b in (blueprint, trained))
            if scales and not scaled:
                remedy += " It needs model.scale_observations: false."
            raise UsageError(
                f"restore: the checkpoint's team differs in its {' and '.join(parts)}. {remedy}"
            )

    def _unknown(self, name: str) -> UsageError:
        """A name that RLlib has had is not taken for a misspelling of one of ours."""
        if name in old_keys.names()["config"]:
            hint = old_keys.remedy("config", name)
        else:
            hint = old_keys.hint("config", name, sorted(self.keys_in_effect()))
        return UsageError(f"{self.algo_class.__name__} has no setting {name!r}. {hint}")

    def _check_sequence_length(self, blueprint: Blueprint) -> None:
        channel, setting = blueprint.channel, self.settings.sequence_setting
        length = getattr(self.settings, setting)
        if channel is None:
            default = self.settings_class.model_fields[setting].default
            if setting == "replay_sequence_length" and length not in (1, default):
                raise UsageError(
                    f"{setting} has no effect in a team without a channel, which replays single "
                    "steps. Remove it, or give the team memory with custom_model: tarmac."
                )
            return
        delay = channel.conditions.delay
        if channel.settings.get("message") not in ("obs", "none") and delay >= length:
            raise UsageError(
                f"With delay={delay}, no message arrives within a training sequence of "
                f"{length} steps, so senders would never learn. Raise {setting}."
            )

    def make_games(self, num_envs: int) -> BatchedGame:
        if not isinstance(self.env, str):
            raise UsageError(
                f"env: {self.env!r} is not a game's name. Use collect_v0, tracking_v0, a Gymnasium "
                "id, or package.module:factory."
            )
        given = self.env, dict(self.env_config), self.settings
        return lineup.training_games(*given, num_envs, self.guessed_sides)

    def design(self, game: BatchedGame) -> Blueprint:
        settings, given = self.settings, self._rl_module_spec
        model = (given.model_config or {}).get("model") if given else self._model_config
        if model is None and given:
            raise UsageError(
                "rl_module_spec must come from rllib_models.module_spec. Or set model."
            )
        return design_team(game, model, settings.head(game), settings.share_weights)

    def get_default_learner_class(self) -> type:
        return TeamLearner

    def get_default_rl_module_spec(self) -> RLModuleSpec:
        return RLModuleSpec(PolicyModule)

    def get_multi_rl_module_spec(self, **_: Any) -> MultiRLModuleSpec:
        """One RLModule for each agent that owns weights. The game decides who they are."""
        with closing(self.make_games(1)) as game:
            blueprint = self.design(game)
            specs = {
                agent.name: RLModuleSpec(
                    PolicyModule,
                    game.observation_spaces[agent.name],
                    game.action_spaces[agent.name],
                    model_config={
                        "blueprint": blueprint.model_dump(mode="json"),
                        "agent": agent.name,
                    },
                )
                for agent in blueprint.owners
            }
        return MultiRLModuleSpec(rl_module_specs=specs)


def _laid_over(model: dict[str, Any], changes: Any) -> Any:
    """Changes to a model add to its settings, unless they name another model."""
    if not isinstance(changes, dict):
        return changes
    same = changes.get("custom_model", model.get("custom_model")) == model.get("custom_model")
    return merge_dicts(model, changes) if same else changes
