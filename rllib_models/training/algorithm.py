"""The training loop that TeamDQN, TeamIQN and TeamPPO share."""

import copy
import math
import time
from collections import deque
from collections.abc import Collection
from contextlib import closing
from typing import Any

import numpy as np
import ray
from ray.rllib.algorithms.algorithm import Algorithm

from collectgame.padding import own_part
from rllib_models import saved
from rllib_models.runs.checkpoints import Checkpoint
from rllib_models.runs.layout import HISTORY, TEAM_FILE
from rllib_models.runs.results import ITERATION, STEPS
from rllib_models.training.learner import TeamLearner
from rllib_models.training.milestones import Milestones
from rllib_models.training.modules import location, policy_weights
from rllib_models.training.play import Fragment
from rllib_models.training.results import Episode, episodes_in, log_counters, log_episodes
from rllib_models.training.threads import configure_torch


class TeamAlgorithm(Algorithm):
    """Runners play, the learner learns, and so on in turn: one seed gives one result."""

    name: str
    config: Any
    deadline = math.inf
    """On `time.monotonic`'s clock. An iteration that is still going then is cut short."""
    _resumed = ("steps", "recent", "counts", "milestones")

    def setup(self, config: Any) -> None:
        learner_cpus = 0 if config.num_cpus_per_learner == "auto" else config.num_cpus_per_learner
        configure_torch(max(config.num_cpus_for_main_process, learner_cpus))
        self.settings = config.settings
        self.steps = 0
        super().setup(config)
        (found,) = self.learner_group.foreach_learner(lambda learner: learner)
        self.learner: TeamLearner = found.get()
        if not config.num_gpus_per_learner:  # then the local runner needs no copy of the weights
            self.env_runner.use_module(self.learner.module)
        self.blueprint = self.env_runner.blueprint
        with closing(config.make_games(1)) as game:
            self.game = saved.Game.of(game)
        self.recent: deque[Episode] = deque(maxlen=config.metrics_num_episodes_for_smoothing)
        entries = max(np.prod(agent.shape, dtype=int) for agent in self.blueprint.agents)
        self.counts = np.zeros((len(self.blueprint.agents), entries), np.int64)
        self.milestones = Milestones()
        self.milestones.offer(0, self.team_file)
        self._hand_out_weights(self.env_runner_group)

    def steps_per_update(self) -> int:
        """The least that the runners bring in before the learner is called."""
        return 1

    def step(self) -> dict[str, Any]:
        config = self.config
        try:
            return super().step()
        finally:
            self.config = config  # An iteration that is cut short has put another in its place.

    def training_step(self) -> None:
        goal, work = self.steps + self.settings.min_sample_timesteps_per_iteration, []
        while self.steps < goal:
            fragments: list[Fragment] = []
            while sum(fragment.steps for fragment in fragments) < self.steps_per_update():
                fragments += self._collect()
            self.learner.learn([fragment.experience for fragment in fragments], self.steps)
            self._hand_out_weights(self.env_runner_group)
            for fragment in fragments:
                self.counts += fragment.counts
                work.append(fragment._replace(experience=None, counts=0))
            if time.monotonic() > self.deadline:
                # RLlib repeats this step until the iteration is as long as its config says.
                self.config = self.config.copy(copy_frozen=False)
                self.config.reporting(
                    min_sample_timesteps_per_iteration=0, min_time_s_per_iteration=0
                )
                break
        self.milestones.offer(self.steps, self.team_file)
        self._log(work)

    def team_file(self) -> bytes:
        """The team as it now stands, in the form that `rllib_models.load` opens."""
        description = saved.Description(
            game=self.game,
            model=self.blueprint,
            algorithm=self.name,
            settings=self.settings.model_dump(mode="json"),
            seed=self.settings.seed,
            steps_trained=self.steps,
        )
        counts = {
            agent.name: own_part(self.counts[index][None], agent.shape)[0]
            for index, agent in enumerate(self.blueprint.agents)
        }
        return saved.encode(description, policy_weights(self.learner_group.get_weights()), counts)

    def get_module(self, module_id: str = "default_policy") -> Any:
        """An agent's RLModule, whether its weights are its own or shared."""
        owners = {agent.name: agent.policy for agent in self.blueprint.agents}
        return super().get_module(owners.get(module_id, module_id))

    def save_to_path(self, path: Any = None, *, filesystem: Any = None, **kwargs: Any) -> str:
        if path is not None:
            path, filesystem = (given := location(path, filesystem)).path, given.filesystem
        written = super().save_to_path(path, filesystem=filesystem, **kwargs)
        folder = location(written, filesystem)
        for steps, content in self.milestones.teams.items():
            (folder / HISTORY / f"team_{steps:012}.safetensors").write_bytes(content)
        (folder / TEAM_FILE).write_bytes(self.team_file())
        Checkpoint(folder).seal({STEPS: self.steps, ITERATION: self.iteration})
        return written

    def get_state(
        self,
        components: str | Collection[str] | None = None,
        *,
        not_components: str | Collection[str] | None = None,
        **kwargs: Any,
    ) -> dict[str, Any]:
        state = super().get_state(components, not_components=not_components, **kwargs)
        if self._check_component("progress", components, not_components):
            state["origin"] = self.learner.origin
            state["progress"] = copy.deepcopy({name: getattr(self, name) for name in self._resumed})
        return state

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        self.__dict__.update(copy.deepcopy(state.get("progress", {})))
        self.recent = deque(self.recent, self.settings.metrics_num_episodes_for_smoothing)
        if state.get("origin", self.learner.origin) != self.learner.origin:
            self.recent.clear()
        self._hand_out_weights(self.env_runner_group)

    def restore_from_path(self, path: Any, *args: Any, **kwargs: Any) -> None:
        # RLlib would skip in silence the parts that are missing, and weights of other names.
        checkpoint = Checkpoint(location(path, kwargs.get("filesystem")))
        if not kwargs.get("component"):
            checkpoint.verify()
        if team := checkpoint.team():
            self.config.check_restorable(saved.read(team)[0].model)
        kwargs["filesystem"] = checkpoint.folder.filesystem
        super().restore_from_path(checkpoint.folder.path, *args, **kwargs)

    def _create_local_replay_buffer_if_necessary(self, config: Any) -> None:
        """Replay lives in the learner, beside the updates that read it."""

    def _before_evaluate(self) -> None:
        if self.eval_env_runner_group:
            self._hand_out_weights(self.eval_env_runner_group)

    def _collect(self) -> list[Fragment]:
        """One fragment from each remote runner, or from the local one while there are none."""
        group, fragments = self.env_runner_group, []
        if group.num_healthy_remote_workers():
            fragments = group.foreach_env_runner(
                lambda runner: runner.collect(),
                local_env_runner=False,
                timeout_seconds=self.config.sample_timeout_s,
            )
        fragments = fragments or [self.env_runner.collect()]
        self.steps += sum(fragment.steps for fragment in fragments)
        return fragments

    def _hand_out_weights(self, group: Any) -> None:
        """It waits for every runner, so none can play on with old weights."""
        state: dict[str, Any] = {STEPS: self.steps}
        remote = group.num_healthy_remote_workers()
        if remote or group.local_env_runner.module is not self.learner.module:
            state["rl_module"] = self.learner_group.get_weights()
        group.local_env_runner.set_state(state)
        if remote:
            shared = ray.put(state)
            group.foreach_env_runner(
                lambda runner: runner.set_state(ray.get(shared)),
                local_env_runner=False,
                timeout_seconds=self.config.sample_timeout_s,
            )

    def _log(self, work: list[Fragment]) -> None:
        agents = [agent.name for agent in self.blueprint.agents]
        self.recent.extend(episodes_in(work))
        log_counters(self.metrics, ("env_runners",), agents, work)
        log_episodes(self.metrics, ("env_runners",), agents, self.recent)
        means, trained = self.learner.report()
        for key, mean in means.items():
            self.metrics.log_value(("learners", *key), mean, reduce="mean")
        total = ("learners", "__all_modules__", "num_env_steps_trained_lifetime")
        self.metrics.log_value(total, trained, reduce="lifetime_sum")
