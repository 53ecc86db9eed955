"""Turning one trial's old settings into today's, where that takes more than a new name."""

from collections.abc import Mapping
from typing import Any

from collectgame.settings import Mistakes, UsageError, checked
from rllib_models.experiment import renames
from rllib_models.experiment.renames import Renamed
from rllib_models.training import old_keys

_EPSILON_GREEDY = {"initial_epsilon": 1.0, "final_epsilon": 0.02, "epsilon_timesteps": 10_000}
_BUFFERS = {
    f"{team}{kind}{episode}ReplayBuffer".lower(): f"{kind}EpisodeReplayBuffer"
    for team in ("", "MultiAgent")
    for kind in ("", "Prioritized")
    for episode in ("", "Episode")
}
_TYPE = "replay_buffer_config.type"


def translated(settings: Mapping[str, Any], run: str | None, mistakes: Mistakes) -> Renamed:
    """One trial's settings under today's names. `run` is None if it is not known."""
    config = Renamed(settings, "config.", mistakes)
    today = config.values
    for under in ("", "evaluation_config."):
        config.move_all(renames.CONFIG_KEYS, under)
        _exploration(config, run, under)
    for key in ("lr", "entropy_coeff"):
        # As in the old RLlib, a schedule overrules the constant.
        if today.get(f"{key}_schedule") is not None:
            today.pop(key, None)
            config.move(f"{key}_schedule", key)
    _replay(config, run)
    _totals(config, run)
    return config


def _totals(config: Renamed, run: str | None) -> None:
    """The old keys that count for all learners together."""
    today, learners = config.values, config.values.get("num_learners")
    learners = learners if isinstance(learners, int) and learners > 1 else 1
    gpus = "num_gpus_per_learner"
    if learners > 1 and config.as_written(gpus) == "num_gpus" and today.pop(gpus):
        config.mistakes.append(f"config.num_gpus is a total. Set {gpus} in its place.")
    total, each = "train_batch_size", "train_batch_size_per_learner"
    if total in today and each in today:
        config.mistakes.append(f"config.{each} overrules {total}. Keep one.")
        del today[total]
    if run == "SAC" and total in today:  # It presets the other key, which would overrule this one.
        config.move(total, each)
        if learners > 1 and isinstance(today[each], int | float):
            today[each] //= learners


def _replay(config: Renamed, run: str | None) -> None:
    today = config.values
    flag = "prioritized_replay"
    if today.get(flag) is not None and (run is None or run.endswith(("QN", "SAC"))):
        with config.mistakes.gathering():
            prioritized = checked(today.pop(flag), bool, f"config.{flag}")
            if renames.has(today, _TYPE):
                raise UsageError(f"config.{flag} and config.{_TYPE} are both set. Keep one.")
            today[flag] = "PrioritizedReplayBuffer" if prioritized else "ReplayBuffer"
            config.move(flag, _TYPE)
    if isinstance(kind := renames.get(today, _TYPE), str):
        renames.put(today, _TYPE, _BUFFERS.get(kind.rpartition(".")[2].lower(), kind))


def _exploration(config: Renamed, run: str | None, under: str) -> None:
    path, epsilon = f"{under}exploration_config", f"{under}epsilon"
    if not isinstance(given := renames.get(config.values, path), dict):
        return
    renames.take(config.values, path)
    where, greedy = config.where + path, run is None or run.endswith("QN")
    own = "EpsilonGreedy" if greedy else "StochasticSampling"
    remedy = (
        "Use `epsilon`, a schedule such as [[0, 1.0], [10000, 0.05]]."
        if greedy
        else f"{run} samples its actions. Remove it."
    )
    kind = str(given.get("type") or own).rpartition(".")[2]
    if kind.lower() != own.lower():
        if run or kind.lower() != "stochasticsampling":
            config.mistakes.append(f"{where}.type: {kind!r} is gone from RLlib. {remedy}")
        return
    known = ["type", *(_EPSILON_GREEDY if greedy else ())]
    for key, value in given.items():
        if key in known or old_keys.asks_for_nothing("exploration_config", key, value):
            continue
        if key in old_keys.names()["exploration_config"]:
            config.mistakes.append(f"{where}: {key!r} is gone from RLlib. {remedy}")
        else:
            hint = old_keys.hint("exploration_config", key, known)
            config.mistakes.append(f"{where}: unknown setting {key!r}. {hint}")
    given = {key: value for key, value in given.items() if key in known and value is not None}
    if not greedy or not given:
        return
    if renames.has(config.values, epsilon):
        config.mistakes.append(f"{where} and {config.where}{epsilon} are both set. Keep one.")
        return
    first, last, steps = (given.get(key, usual) for key, usual in _EPSILON_GREEDY.items())
    renames.put(config.values, epsilon, [[0, first], [steps, last]])
    config.written |= {
        epsilon: path,
        f"{epsilon}.0.1": f"{path}.initial_epsilon",
        f"{epsilon}.1.0": f"{path}.epsilon_timesteps",
        f"{epsilon}.1.1": f"{path}.final_epsilon",
    }
