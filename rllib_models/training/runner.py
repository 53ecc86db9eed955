"""The EnvRunner of the team algorithms: a batch of games in, arrays out."""

from collections.abc import Collection
from contextlib import closing
from typing import Any

import numpy as np
import ray
from ray.rllib.env.env_runner import EnvRunner
from ray.rllib.utils.checkpoints import Checkpointable

from rllib_models.actor import Actor
from rllib_models.evaluation import AT_ONCE, Episodes
from rllib_models.runs.results import STEPS
from rllib_models.training.modules import connect
from rllib_models.training.play import Fragment, Play, record_rollout, record_transitions
from rllib_models.training.results import episodes_in, log_counters, log_episodes
from rllib_models.training.settings import PPOSettings, value_at
from rllib_models.training.threads import configure_torch


class TeamRunner(EnvRunner, Checkpointable):
    def __init__(self, *, config: Any, worker_index: int = 0, **kwargs: Any) -> None:
        super().__init__(config=config, worker_index=worker_index, **kwargs)
        if worker_index:
            configure_torch(config.num_cpus_per_env_runner)
        self.settings = config.settings
        self.origin = config.origin()
        self.steps = 0
        """Played by all runners together, as far as this one has been told."""
        self._play: Play | None = None
        self.use_module(config.get_multi_rl_module_spec().build())

    def use_module(self, module: Any) -> None:
        self.module = module
        self.blueprint, self.network = connect(module)
        self.agents = [agent.name for agent in self.blueprint.agents]

    @property
    def play(self) -> Play:
        """The games in progress. They start when first needed, which may be never."""
        if self._play is None:
            game = self.config.make_games(self.settings.num_envs_per_env_runner)
            self.blueprint.check_fits(game)
            seed = self._fresh_seed(0)
            self._play = Play(game, Actor(self.blueprint, self.network, game.num_envs, seed), seed)
        return self._play

    def collect(self) -> Fragment:
        """Play on for one fragment."""
        length = self.settings.rollout_fragment_length
        epsilon, sample = self._exploration(self.settings)
        if isinstance(self.settings, PPOSettings):
            return self.play.fragment(record_rollout(self.play, length, sample), length)
        return self.play.fragment(record_transitions(self.play, length, epsilon), length)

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
        state: dict[str, Any] = {STEPS: self.steps}
        if self._check_component("rl_module", components, not_components):
            state["rl_module"] = self.module.get_state()
        seeded = self.settings.seed is not None  # or all copies of a checkpoint would play alike
        if seeded and self._play and self._check_component("play", components, not_components):
            state["play"] = (self._identity, self.origin, self._play.get_state())
        return state

    def set_state(self, state: dict[str, Any]) -> None:
        if (weights := state.get("rl_module")) is not None:
            self.module.set_state(
                ray.get(weights) if isinstance(weights, ray.ObjectRef) else weights
            )
        self.steps = state.get(STEPS, self.steps)
        # RLlib revives a runner with the local one's state. Those games are not its own.
        identity, origin, games = state.get("play", (None, None, None))
        if (identity, origin) == (self._identity, self.origin) and games:
            self.play.set_state(games)

    def get_ctor_args_and_kwargs(self) -> tuple[tuple, dict[str, Any]]:
        return (), {"config": self.config, "worker_index": self.worker_index}

    def stop(self) -> None:
        if self._play:
            self._play.game.close()

    @property
    def _identity(self) -> tuple[int, int]:
        return self.worker_index, int(self.config.in_evaluation)

    def _fresh_seed(self, purpose: int) -> int:
        """It differs by runner, and by step, so that a revived runner repeats no episode."""
        key = (*self._identity, self.steps, purpose)
        sequence = np.random.SeedSequence(self.settings.seed, spawn_key=key)
        return int(sequence.generate_state(1, np.uint64)[0])

    def _exploration(self, settings: Any) -> tuple[float, bool]:
        if isinstance(settings, PPOSettings):
            return 0.0, settings.explore
        return settings.explore * value_at(settings.epsilon, self.steps), False

    def _evaluate(self, first: int, episodes: int) -> Fragment:
        """Whole episodes, in games of their own, so that those of training are not disturbed."""
        config = self.config.get_evaluation_config_object() or self.config
        seed = self._fresh_seed(1 + first)
        with closing(config.make_games(episodes)) as game:
            game.reset(seed)
            actor = Actor(*connect(self.module, config.design(game)), episodes, seed)
            batch = Episodes(game, actor, *self._exploration(config.settings))
            decisions = np.sum([game.alive()[turn.playing].sum(0) for turn in batch], axis=0)
        return Fragment(None, int(batch.figures["episode_len"].sum()), decisions, [batch.figures])
