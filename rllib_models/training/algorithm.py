"""Our training loop as an RLlib algorithm, with its runners, results and checkpoints."""

import math
import time
from collections import deque
from collections.abc import Collection
from contextlib import closing, nullcontext
from typing import Any

import ray
from ray.rllib.algorithms.algorithm import Algorithm

from collectgame.padding import own_part
from rllib_models import saved
from rllib_models.learning import lineup
from rllib_models.learning.learner import Learner
from rllib_models.learning.milestones import Milestones
from rllib_models.learning.recording import Fragment
from rllib_models.learning.state import FORMAT, restore, state_of
from rllib_models.learning.threads import configure_torch
from rllib_models.learning.training import Training
from rllib_models.runs.checkpoints import Checkpoint
from rllib_models.runs.layout import HISTORY, TEAM_FILE
from rllib_models.runs.results import ITERATION, STEPS
from rllib_models.training.migration import in_todays_format, todays_config
from rllib_models.training.modules import location, policy_weights
from rllib_models.training.results import Episode, episodes_in, log_counters, log_episodes


class TeamAlgorithm(Algorithm):
    name: str
    config_class: Any
    config: Any
    deadline = math.inf
    """On `time.monotonic`'s clock. An iteration that is still going then is cut short."""

    def __init__(self, config: Any = None, *args: Any, **kwargs: Any) -> None:
        super().__init__(todays_config(config), *args, **kwargs)

    @classmethod
    def get_default_config(cls) -> Any:
        return cls.config_class()

    def setup(self, config: Any) -> None:
        learner_cpus = 0 if config.num_cpus_per_learner == "auto" else config.num_cpus_per_learner
        configure_torch(max(config.num_cpus_for_main_process, learner_cpus))
        self.settings = config.settings
        config.check_sides()
        guessed = lineup.likely_sides(config.env, dict(config.env_config), self.settings.sides)
        for frozen in (config, self.config):
            vars(frozen)["guessed_sides"] = guessed
        super().setup(config)
        (found,) = self.learner_group.foreach_learner(lambda learner: learner)
        self.module, self.origin = found.get().module, found.get().origin
        self.learner: Learner = found.get().learner
        if not config.num_gpus_per_learner:
            self.env_runner.share(self.module, self.learner.network)
        self.blueprint = self.learner.blueprint
        self.loop = Training(self.learner, self._collect, self._hand_out_weights)
        with closing(config.make_games(1)) as game:
            game.reset(0)
            self.game, self.forms = saved.Game.of(game), game.forms
        team = lineup.others_team(self.settings)
        self.others = saved.as_others(team.path) if team else b""
        self.recent: deque[Episode] = deque(maxlen=config.metrics_num_episodes_for_smoothing)
        self.milestones = Milestones()
        self.milestones.offer(0, self.team_file)
        self._hand_out_weights()

    def step(self) -> dict[str, Any]:
        config = self.config
        try:
            return super().step()
        finally:
            self.config = config  # An iteration that is cut short has put another in its place.

    def training_step(self) -> None:
        trained = self.learner.trained
        work = self.loop.run(self.settings.min_sample_timesteps_per_iteration, self.deadline)
        if time.monotonic() > self.deadline:
            # RLlib repeats this step until the iteration is as long as its config says.
            self.config = self.config.copy(copy_frozen=False)
            self.config.reporting(min_sample_timesteps_per_iteration=0, min_time_s_per_iteration=0)
        self.milestones.offer(self.loop.steps, self.team_file)
        self._log(work, self.learner.trained - trained)

    def team_file(self) -> bytes:
        """The team as it now stands, in the form that `rllib_models.load` opens."""
        others: Any = "team" if self.others else "random"
        description = saved.Description(
            game=self.game,
            model=self.blueprint,
            algorithm=self.name,
            settings=self.settings.model_dump(mode="json", exclude={"others"}),
            seed=self.settings.seed,
            steps_trained=self.loop.steps,
            forms=self.forms,
            sides=self.settings.sides or self.config.guessed_sides,
            others=others if len(self.forms.agents) > len(self.blueprint.agents) else None,
        )
        counts = {
            agent.name: own_part(self.loop.counts[index][None], agent.shape)[0]
            for index, agent in enumerate(self.blueprint.agents)
        }
        weights = policy_weights(self.learner_group.get_weights())
        return saved.encode(description, weights, counts, self.others)

    def get_module(self, module_id: str = "default_policy") -> Any:
        """An agent's RLModule, whether its weights are its own or shared.

        It is the learner's. Beside a GPU the runner has a copy, in which an edit would be lost.
        """
        owners = {agent.name: agent.policy for agent in self.blueprint.agents}
        return self.module.get(owners.get(module_id, module_id))

    def save_to_path(self, path: Any = None, *, filesystem: Any = None, **kwargs: Any) -> str:
        if path is not None:
            path, filesystem = (given := location(path, filesystem)).path, given.filesystem
        written = super().save_to_path(path, filesystem=filesystem, **kwargs)
        folder = location(written, filesystem)
        for steps, content in self.milestones.teams.items():
            (folder / HISTORY / f"team_{steps:012}.safetensors").write_bytes(content)
        (folder / TEAM_FILE).write_bytes(self.team_file())
        Checkpoint(folder).seal({STEPS: self.loop.steps, ITERATION: self.iteration})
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
            progress = state_of(self, ("recent", "milestones"))
            progress |= state_of(self.loop, ("steps", "counts"))
            state |= {"format": FORMAT, "origin": self.origin, "progress": progress}
        return state

    def set_state(self, state: dict[str, Any]) -> None:
        super().set_state(state)
        for name, value in state.get("progress", {}).items():
            restore(self.loop if hasattr(self.loop, name) else self, {name: value})
        if state.get("origin", self.origin) != self.origin:
            self.recent.clear()
        self._hand_out_weights()

    def restore_from_path(self, path: Any, *args: Any, **kwargs: Any) -> None:
        # RLlib would skip in silence the parts that are missing, and weights of other names.
        checkpoint = Checkpoint(location(path, kwargs.get("filesystem")))
        if whole := not kwargs.get("component"):
            checkpoint.verify()
        if team := checkpoint.team():
            self.config.check_restorable(saved.read(team)[0].model)
        place = checkpoint.folder
        with in_todays_format(place, self.learner) if whole else nullcontext(place) as folder:
            super().restore_from_path(
                folder.path, *args, **kwargs | {"filesystem": folder.filesystem}
            )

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
                lambda runner: runner.sampler.collect(),
                local_env_runner=False,
                timeout_seconds=self.config.sample_timeout_s,
            )
        return fragments or [self.env_runner.sampler.collect()]

    def _hand_out_weights(self, group: Any = None) -> None:
        """It waits for every runner, so none can play on with old weights."""
        group = group or self.env_runner_group
        state: dict[str, Any] = {STEPS: self.loop.steps}
        remote = group.num_healthy_remote_workers()
        if remote or group.local_env_runner.module is not self.module:
            state["rl_module"] = self.learner_group.get_weights()
        group.local_env_runner.set_state(state)
        if remote:
            shared = ray.put(state)
            group.foreach_env_runner(
                lambda runner: runner.set_state(ray.get(shared)),
                local_env_runner=False,
                timeout_seconds=self.config.sample_timeout_s,
            )

    def _log(self, work: list[Fragment], trained: int) -> None:
        agents = [agent.name for agent in self.blueprint.agents]
        self.recent.extend(episodes_in(work))
        log_counters(self.metrics, ("env_runners",), agents, work)
        log_episodes(self.metrics, ("env_runners",), agents, self.recent)
        for key, mean in self.learner.report().items():
            self.metrics.log_value(("learners", *key), mean, reduce="mean")
        total = ("learners", "__all_modules__", "num_env_steps_trained_lifetime")
        self.metrics.log_value(total, trained, reduce="lifetime_sum")
