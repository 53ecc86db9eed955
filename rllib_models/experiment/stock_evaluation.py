"""Evaluating RLlib's default models on Gymnasium games. It starts no Ray.

The checkpoint may be a stranger's, so it runs no code: its pickles are read as arrays and plain
values, and of its settings only those are used that shape the network and its play.
"""

import io
import math
import pickle
from collections.abc import Callable, Collection, Mapping
from typing import Any

import gymnasium
import numpy as np
import tree
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner

from collectgame.registry import gymnasium_id
from collectgame.settings import UsageError
from rllib_models.experiment import ray_internals
from rllib_models.experiment.trial_config import algorithm_config
from rllib_models.play.evaluation import Evaluation, EvaluationSettings
from rllib_models.play.loop import LONGEST_EPISODE, NEVER_ENDS, not_finite
from rllib_models.play.team import check_allowed
from rllib_models.runs.checkpoints import Checkpoint
from rllib_models.runs.layout import MODULES, STOCK_FILE, DamagedError, read_json

_SHAPE_PLAY = """
    run env env_config model hiddens dueling num_atoms v_min v_max epsilon twin_q
    observation_filter normalize_actions clip_actions
""".split()  # noqa: SIM905
_FILTER = "env_to_module_connector/MeanStdFilter/state.pkl"


class _ArrayUnpickler(pickle.Unpickler):
    allowed = (
        ("collections", "OrderedDict"),
        ("numpy", "dtype"),
        ("numpy", "ndarray"),
        ("numpy._core.numeric", "_frombuffer"),
        ("numpy._core.multiarray", "_reconstruct"),
        ("numpy._core.multiarray", "scalar"),
    )

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in self.allowed:
            raise UsageError(f"would run {module}.{name}, and only arrays are read. Do not use it.")
        return super().find_class(module, name)


def evaluate_checkpoint(
    checkpoint: Checkpoint,
    imports: Collection[str],
    episodes: int,
    seed: int,
    epsilon: float,
    explore: bool,
    overrides: Mapping[str, Any],
    on_progress: Callable[[int], None] | None = None,
) -> Evaluation:
    """As `rllib_models.evaluate`, through RLlib's own runner and connectors."""
    terms = EvaluationSettings.parse(
        {"episodes": episodes, "seed": seed, "epsilon": epsilon, "explore": explore}
    )
    if epsilon or overrides.keys() - {"env_config"}:
        raise UsageError(
            "A stock checkpoint takes --explore and env_config, but no epsilon or channel."
        )
    params = _settings(checkpoint, imports)
    params["env_config"] = params.get("env_config", {}) | overrides.get("env_config", {})
    if unlimited := gymnasium.spec(gymnasium_id(params["env"]) or "").max_episode_steps is None:
        params["env_config"].setdefault("max_episode_steps", LONGEST_EPISODE)
    params |= {"seed": seed, "num_envs_per_env_runner": 1, "num_gpus_per_env_runner": 0}
    runner = SingleAgentEnvRunner(config=algorithm_config(params))
    try:
        # The learner's weights are the newest: a runner's may be one update behind.
        runner.module.set_state(_arrays(checkpoint, f"{MODULES}/default_policy/module_state.pkl"))
        for normalizer in ray_internals.frozen_filters(runner):
            apart = (checkpoint.folder / _FILTER).is_file()  # where there was no local runner
            normalizer.set_state(_arrays(checkpoint, _FILTER if apart else f"env_runner/{_FILTER}"))
        played = []
        for done, own_seed in enumerate(np.random.SeedSequence(seed).generate_state(episodes), 1):
            ray_internals.reseed(runner, int(own_seed))
            [episode] = runner.sample(num_episodes=1, explore=explore)
            if unlimited and len(episode) == LONGEST_EPISODE:
                raise UsageError(NEVER_ENDS)
            if not math.isfinite(episode.get_return()):
                raise not_finite("The return", params["env"], len(episode))
            if not all(np.isfinite(x).all() for x in tree.flatten(episode.get_observations())):
                raise not_finite("An observation", params["env"], len(episode))
            played.append((episode.get_return(), len(episode)))
            if on_progress:
                on_progress(done)
    finally:
        runner.stop()
    returns, lengths = np.array(played, float).T
    return Evaluation(terms, {"episode_return": returns, "episode_len": lengths})


def _settings(checkpoint: Checkpoint, imports: Collection[str]) -> dict[str, Any]:
    file = checkpoint.folder / STOCK_FILE
    checkpoint.read(STOCK_FILE)
    stored = read_json(file, "run", "env")
    check_allowed(str(stored["env"]), imports, file)
    if "custom_model" in str(stored.get("model")):
        raise DamagedError.of(file)
    if not gymnasium_id(str(stored["env"])):
        raise UsageError(
            f"{file} needs {stored['env']}. Add --import for the module that registers it."
        )
    return {key: stored[key] for key in _SHAPE_PLAY if key in stored}


def _arrays(checkpoint: Checkpoint, name: str) -> Any:
    content = checkpoint.read(name)
    try:
        return _ArrayUnpickler(io.BytesIO(content)).load()
    except UsageError as error:
        raise UsageError(f"{checkpoint.folder / name} {error}") from None
    except (pickle.UnpicklingError, EOFError, ValueError, TypeError):
        raise DamagedError.of(checkpoint.folder / name) from None
