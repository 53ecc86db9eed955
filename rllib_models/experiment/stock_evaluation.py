"""Evaluating RLlib's default models on Gymnasium games. It unpickles, and starts no Ray."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
from ray.rllib.connectors.env_to_module import MeanStdFilter
from ray.rllib.env.single_agent_env_runner import SingleAgentEnvRunner

from collectgame.settings import UsageError
from rllib_models.evaluation import LONGEST_EPISODE, NEVER_ENDS, Evaluation, Terms
from rllib_models.experiment.scoring import STOCK_MARK
from rllib_models.experiment.trial_config import algorithm_config


def evaluate_checkpoint(
    checkpoint: Path,
    episodes: int,
    seed: int,
    epsilon: float,
    explore: bool,
    overrides: Mapping[str, Any],
    on_progress: Callable[[int], None] | None = None,
) -> Evaluation:
    """As `rllib_models.evaluate`, through RLlib's own runner and connectors."""
    terms = Terms.parse(
        {"episodes": episodes, "seed": seed, "epsilon": epsilon, "explore": explore}
    )
    if epsilon or overrides.keys() - {"env_config"}:
        raise UsageError(
            "A stock checkpoint takes --explore and env_config, but no epsilon or channel."
        )
    params = json.loads((checkpoint / STOCK_MARK).read_bytes())
    params.pop("callbacks", None)  # They serve training, and their module may be out of reach.
    params["env_config"] = params.get("env_config", {}) | overrides.get("env_config", {})
    if unlimited := gymnasium.spec(params["env"]).max_episode_steps is None:
        params["env_config"].setdefault("max_episode_steps", LONGEST_EPISODE)
    params |= {"seed": seed, "num_envs_per_env_runner": 1, "num_gpus_per_env_runner": 0}
    runner = SingleAgentEnvRunner(config=algorithm_config(params))
    try:
        runner.restore_from_path(checkpoint.resolve() / "env_runner")
        # The learner's weights are the newest: a runner's may be one update behind.
        runner.module.restore_from_path(
            checkpoint.resolve() / "learner_group/learner/rl_module/default_policy"
        )
        for normalizer in runner._env_to_module.connectors:
            if isinstance(normalizer, MeanStdFilter):
                normalizer._update_stats = False
        played = []
        for done, own_seed in enumerate(np.random.SeedSequence(seed).generate_state(episodes), 1):
            # Each call resets the game with the runner's seed, so it would replay one episode.
            runner._seed, runner._needs_initial_reset = int(own_seed), True
            [episode] = runner.sample(num_episodes=1, explore=explore)
            if unlimited and len(episode) == LONGEST_EPISODE:
                raise UsageError(NEVER_ENDS)
            played.append((episode.get_return(), len(episode)))
            if on_progress:
                on_progress(done)
    finally:
        runner.stop()
    returns, lengths = np.array(played, float).T
    return Evaluation(terms, {"episode_return": returns, "episode_len": lengths})
