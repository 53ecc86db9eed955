"""Checking each key of one trial by itself: that it takes effect, and that its value is allowed."""

from collections.abc import Mapping
from functools import cache
from typing import Annotated, Any, Literal

from collectgame import registry
from collectgame.settings import Mistakes, UsageError, checked
from rllib_models.experiment import renames, stock_keys
from rllib_models.experiment.renames import Renamed
from rllib_models.experiment.stock_keys import Keys
from rllib_models.networks.design import REPLACEMENTS
from rllib_models.training import old_keys, rllib_keys
from rllib_models.training.algorithms import TEAM_ALGORITHMS, team_algorithm

ALGORITHMS = (*TEAM_ALGORITHMS, *stock_keys.ALGORITHMS)
PER_MODULE = "algorithm_config_overrides_per_module"
_TEAM_MODEL: Keys = {
    "custom_model": str | None,
    "custom_model_config": stock_keys.Mapping,
    "scale_observations": bool | None,
}
_OPTIONAL = (
    "env_config",
    "model",
    "replay_buffer_config",
    "evaluation_config",
    "callbacks",
    PER_MODULE,
)
_ELSEWHERE = {
    ("SAC", "lr"): "Use actor_lr, critic_lr and alpha_lr.",
    ("APPO", "learner_queue_size"): "Use circular_buffer_num_batches.",
    ("TeamDQN", "num_atoms"): "For a distribution of returns, use run: TeamIQN.",
    ("DQN", "num_atoms"): "A team's DQN head has no atoms. Use run: TeamIQN.",
    **{(run, "mixer"): "Use run: TeamDQN." for run in ("TeamPPO", *stock_keys.ALGORITHMS)},
    **{
        (run, key): "Use run: TeamPPO or TeamDQN."
        for run in stock_keys.ALGORITHMS
        for key in ("sides", "others", "share_weights")
    },
}


def trains_team(run: str | None, settings: Mapping[str, Any]) -> bool:
    """Whether a trial trains our models, and not RLlib's default one."""
    model = settings.get("model")
    model = model if isinstance(model, dict) else {}
    # Old files that spell out the default model have `custom_model: null` among its keys.
    only_ours = "custom_model" in model and model.keys() <= _TEAM_MODEL.keys()
    if team_algorithm(run) or model.get("custom_model") or only_ours:
        return True
    return bool(settings.get("env")) and not registry.gymnasium_id(settings["env"])


def config_keys(run: str | None, team: bool) -> Keys:
    """The keys of `config` that take effect. With no `run`, those that do in any algorithm."""
    algorithm: Any = team_algorithm(run)
    return _config_keys(run, team, algorithm)


@cache
def _config_keys(run: str | None, team: bool, algorithm: Any) -> Keys:
    if run is None:
        every = [config_keys(name, team) for name in ALGORITHMS for team in (False, True)]
        return {key: stock_keys.COMMON.get(key, Any) for keys in every for key in keys}
    if algorithm is None:
        return stock_keys.config_keys(run, team)
    fields = algorithm.get_default_config().settings_class.model_fields
    own = {
        name: Annotated[field.annotation, *field.metadata, None] for name, field in fields.items()
    }
    keys = {key: stock_keys.COMMON.get(key, Any) for key in sorted(rllib_keys.RLLIB_KEYS)} | own
    del keys["framework"]
    keys["sample_timeout_s"] = keys["evaluation_sample_timeout_s"]
    return keys | {"replay_buffer_config": stock_keys.Mapping} if "epsilon" in keys else keys


class Screen:
    """Takes out of a trial's settings what asks for nothing, and, noting why, what is mistaken.

    What stays can be checked further, so one mistake does not hide the next.
    """

    def __init__(self, config: Renamed, run: str | None) -> None:
        self.config, self.run, self.mistakes = config, run, config.mistakes
        self.team = trains_team(run, config.values)
        self.keys = config_keys(run, self.team)
        if not config.values["env"]:  # It might be one that only a team can play.
            self.keys = config_keys(run, True) | self.keys

    def apply(self) -> None:
        today = self.config.values
        if isinstance(today.get("replay_buffer_config"), dict):
            self._replay(today)
        self._section(today, "", "config", self.keys | {"run": Any})
        if "model" in today:
            self._section(today["model"], "model.", "model", self._model_keys())
        evaluation = today.get("evaluation_config", {})
        self._section(evaluation, "evaluation_config.", "config", self._evaluation_keys())
        if isinstance(evaluation.get("model"), dict):
            self._section(evaluation["model"], "evaluation_config.model.", "model", _TEAM_MODEL)
        for module, given in today.get(PER_MODULE, {}).items():
            keys = stock_keys.module_keys(self.run) if self.run else self.keys
            self._section(given, f"{PER_MODULE}.{module}.", "config", keys)

    def _model_keys(self) -> Keys:
        if self.team and self.run:
            return _TEAM_MODEL
        if self.run and self.config.values.get("env"):
            return stock_keys.model_keys(self.run)
        return _any_model()

    def _evaluation_keys(self) -> Keys:
        if team_algorithm(self.run):
            return {key: kind for key, kind in self.keys.items() if key in rllib_keys.IN_EVALUATION}
        return stock_keys.evaluation_keys(self.run, self.team) if self.run else self.keys

    def _replay(self, today: dict[str, Any]) -> None:
        name = "replay_buffer_config"
        given, keys = today[name], stock_keys.PRIORITIZED_REPLAY
        if name not in self.keys:
            keys = {}
        elif team_algorithm(self.run):
            if given.get("type") == "PrioritizedEpisodeReplayBuffer":
                del given["type"]
                self.mistakes.append(
                    f"config.{self.config.as_written(f'{name}.type')}: {self.run} has no "
                    "prioritized replay. Remove it, or use run: DQN."
                )
            keys = stock_keys.UNIFORM_REPLAY | {"type": Literal["EpisodeReplayBuffer"]}
        elif given.get("type") == "EpisodeReplayBuffer":
            keys = stock_keys.UNIFORM_REPLAY
        self._section(given, f"{name}.", name, keys)

    def _section(self, values: dict[str, Any], under: str, section: str, keys: Keys) -> None:
        for key, value in list(values.items()):
            if key not in keys:
                del values[key]
                if not self._asks_for_nothing(section, under, key, value):
                    self._refuse(section, under, key, value, keys)
            elif key in _OPTIONAL and (value is None or _is_empty_callbacks(key, value)):
                del values[key]
            else:
                try:
                    if _is_numeric(typed(value, keys[key], f"config.{under}{key}")):
                        values[key] = _unquoted(value)
                except UsageError as error:
                    del values[key]
                    if not _is_word_that_holds(key, value):
                        self.mistakes += map(self.config.reworded, str(error).splitlines())

    def _asks_for_nothing(self, section: str, under: str, key: str, value: Any) -> bool:
        if key == "vf_share_layers" and value is True:
            return True  # A team's critic reads its policy's encoder, and DQN has only one.
        if section == "config" and under and key in self.keys:
            # Without an effect of its own here, it has the value that is set above.
            return value == self.config.values.get(key) or old_keys.is_empty(value)
        return old_keys.asks_for_nothing(section, key, value)

    def _refuse(self, section: str, under: str, key: str, value: Any, keys: Keys) -> None:
        where, _, name = f"config.{self.config.as_written(under + key)}".rpartition(".")
        if key == "optimization" and isinstance(value, dict):
            self._section(value, f"{under}{key}.", key, {})
            return
        problem = f"{where}: {name!r} has no effect in {self.run or 'any algorithm'}"
        remedy = _ELSEWHERE.get((self.run or "", key)) or old_keys.remedy(section, key)
        if key not in old_keys.names()[section] and key not in _in_some_effect(section):
            hint = old_keys.hint(section, key, _spellings(section, keys))
            self.mistakes.append(f"{problem}. {hint}")
        elif section == "config" and under and key in self.keys:
            beside = f"evaluation_{key}" if under == "evaluation_config." else ""
            remedy = f"Set config.{beside if beside in self.keys else key} instead, or remove it."
            self.mistakes.append(f"{where}: {name!r} has no effect in this section. {remedy}")
        elif section == "model" and self.team and key in _any_model():
            remedy = f"Use {REPLACEMENTS[key]}." if key in REPLACEMENTS else "Remove it."
            self.mistakes.append(f"{where}: {name!r} is for RLlib's default models. {remedy}")
        elif key in ("alpha", "beta") and section == "replay_buffer_config" and keys:
            self.mistakes.append(f"{problem} without prioritized replay. Remove it.")
        elif key in _in_some_effect(section) or remedy in (old_keys.CODE, old_keys.OFFLINE):
            self.mistakes.append(f"{problem}. {remedy}")
        else:
            self.mistakes.append(f"{problem}, since it is gone from RLlib. {remedy}")


def typed(value: Any, kind: Any, where: str) -> Any:
    """`value` as the type `kind`, so that 1e6 may be a count and "0.1" a number."""
    result = checked(value, kind, where)
    if isinstance(value, bool) and not isinstance(result, bool):
        raise UsageError(f"{where}: {value} is not allowed. Give a number.")
    return result


def typed_section(values: Mapping[str, Any], keys: Keys, where: str) -> dict[str, Any]:
    """Those of `values` that take effect, each as its type.

    A stored trial may hold keys that RLlib ignored as it trained, and they are ignored again.
    """
    mistakes, result = Mistakes(), {}
    section = where.rpartition(".")[2]
    for key, value in values.items():
        if key in keys:
            with mistakes.gathering():
                result[key] = typed(value, keys[key], f"{where}.{key}")
        elif key not in old_keys.names().get(section, old_keys.names()["config"]):
            mistakes.append(
                f"{where}: unknown setting {key!r}. {old_keys.hint(section, key, keys)}"
            )
    mistakes.raise_any()
    return result


def _is_numeric(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(_is_numeric, value))
    return type(value) in (int, float)


def _unquoted(value: Any) -> Any:
    """Stored as text, "0.001" would be another setting than 0.001 to all that read the run."""
    if isinstance(value, list):
        return list(map(_unquoted, value))
    if not isinstance(value, str):
        return value
    return int(value) if value.strip().isdecimal() else float(value)


def _is_empty_callbacks(key: str, value: Any) -> bool:
    """They were once a mapping from events to functions."""
    return key == "callbacks" and old_keys.is_empty(value)


def _is_word_that_holds(key: str, value: Any) -> bool:
    """Such as NoFilter, which is no filter's name."""
    return isinstance(value, str) and old_keys.holds_anyway(key, value)


@cache
def _any_model() -> Keys:
    every = [stock_keys.model_keys(run) for run in stock_keys.ALGORITHMS]
    return {key: kind for keys in (*every, _TEAM_MODEL) for key, kind in keys.items()}


def _in_some_effect(section: str) -> Keys:
    return {
        "config": config_keys(None, False),
        "model": _any_model(),
        "replay_buffer_config": stock_keys.PRIORITIZED_REPLAY,
    }.get(section, {})


def _spellings(section: str, keys: Keys) -> list[str]:
    """The names that take effect in a section, with the old ones that are translated to them."""
    start = "" if section == "config" else f"{section}."
    old = [
        old.removeprefix(start)
        for old, new in renames.CONFIG_KEYS.items()
        if old.startswith(start) and (_head(new, start) in keys or section == "optimization")
    ]
    if section == "config":
        old += [old for new, old in renames.SUPERSEDED.items() if _head(new, "") in keys]
    return [name for name in (*keys, *old) if "." not in name]


def _head(path: str, start: str) -> str:
    return path.removeprefix(start).partition(".")[0]
