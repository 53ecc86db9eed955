"""The EnvRunner of the team algorithms: a batch of games in, arrays out."""

from collections.abc import Collection
from contextlib import closing
from typing import Any

import numpy as np
import ray
from ray.rllib.env.env_runner import EnvRunner
from ray.rllib.utils.checkpoints import Checkpointable

from rllib_models.learning.recording import Fragment
from rllib_models.learning.sampler import Sampler
from rllib_models.learning.threads import configure_torch
from rllib_models.networks.policy import pack_policies
from rllib_models.networks.team import TeamNetwork
from rllib_models.play.actor import Actor
from rllib_models.play.evaluation import AT_ONCE
from rllib_models.play.loop import Episodes
from rllib_models.runs.results import STEPS
from rllib_models.training.modules import policies_of
from rllib_models.training.results import episodes_in, log_counters, log_episodes


class TeamRunner(EnvRunner, Checkpointable):
    def __init__(self, *, config: Any, worker_index: int = 0, **kwargs: Any) -> None:
        super().__init__(config=config, worker_index=worker_index, **kwargs)
        if worker_index:
            configure_torch(config.num_cpus_per_env_runner)
        self.origin = config.origin()
        self.module = config.get_multi_rl_module_spec().build()
        blueprint, policies = policies_of(self.module)
        pack_policies(policies.values())
        self.agents = [agent.name for agent in blueprint.agents]
        network, identity = blueprint.connect(policies), (worker_index, int(config.in_evaluation))
        self.sampler = Sampler(
            config.algorithm, config.settings, config.make_games, blueprint, network, identity
        )

    def share(self, module: Any, network: TeamNetwork) -> None:
        """Play with the weights of a learner in this process, and keep no copy."""
        self.module, self.sampler.network = module, network

    def sample(self, *, num_episodes: int = 1, **_: Any) -> list[Fragment]:
        """RLlib's way in, by which it evaluates. What is played here shows in `get_metrics`."""
        firsts = range(0, num_episodes, AT_ONCE)
        work = [self._evaluate(first, min(AT_ONCE, num_episodes - first)) for first in firsts]
        log_counters(self.metrics, (), self.agents, work)
        log_episodes(self.metrics, (), self.agents, episodes_in(work))
        return work

    def get_metrics(self) -> dict[str, Any]:
        return self.metrics.reduce()

    def get_spaces(self) -> dict[str, Any]:
        return {name: (m.observation_space, m.action_space) for name, m in self.module.items()}

    def assert_healthy(self) -> None:
        assert self.module

    def get_state(
        self,
        components: str | Collection[str] | None = None,
        *,
        not_components: str | Collection[str] | None = None,
        **_: Any,
    ) -> dict[str, Any]:
        state: dict[str, Any] = {STEPS: self.sampler.steps}
        if self._check_component("rl_module", components, not_components):
            state["rl_module"] = self.module.get_state()
        # Without a seed, each copy of a checkpoint must go its own way.
        resumes = self.sampler.started and self.sampler.settings.seed is not None
        if resumes and self._check_component("play", components, not_components):
            state["play"] = (self.sampler.identity, self.origin, self.sampler.play.get_state())
        return state

    def set_state(self, state: dict[str, Any]) -> None:
        if (weights := state.get("rl_module")) is not None:
            self.module.set_state(
                ray.get(weights) if isinstance(weights, ray.ObjectRef) else weights
            )
        self.sampler.steps = state.get(STEPS, self.sampler.steps)
        # RLlib revives a runner with the local one's state. Those games are not its own.
        identity, origin, games = state.get("play", (None, None, None))
        if (identity, origin) == (self.sampler.identity, self.origin) and games:
            self.sampler.play.set_state(games)

    def get_ctor_args_and_kwargs(self) -> tuple[tuple, dict[str, Any]]:
        return (), {"config": self.config, "worker_index": self.worker_index}

    def stop(self) -> None:
        if self.sampler.started:
            self.sampler.play.game.close()

    def _evaluate(self, first: int, episodes: int) -> Fragment:
        """Whole episodes, in games of their own, so that those of training are not disturbed."""
        config = self.config.get_evaluation_config_object() or self.config
        seed = self.sampler.fresh_seed(1 + first)
        with closing(config.make_games(episodes)) as game:
            game.reset(seed)
            blueprint = config.design(game)
            actor = Actor(blueprint, blueprint.connect(policies_of(self.module)[1]), episodes, seed)
            batch = Episodes(game, actor, *config.settings.exploration(self.sampler.steps))
            decisions = np.sum([game.alive()[turn.playing].sum(0) for turn in batch], axis=0)
        return Fragment(None, int(batch.figures["episode_len"].sum()), decisions, [batch.figures])
