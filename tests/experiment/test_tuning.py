"""Sweeps under the real Tune. One Ray serves all of it."""

from types import SimpleNamespace

import numpy as np
import pytest
from ray.tune import Trainable

from rllib_models.experiment import recorder, search, tuning
from rllib_models.experiment.cluster import RayOptions
from rllib_models.experiment.definition import Experiment
from rllib_models.experiment.run import create_run, run_experiment
from rllib_models.experiment.scheduler import ResumableASHA
from rllib_models.experiment.search import Search
from rllib_models.experiment.trial_scores import TrialScores
from rllib_models.runs.records import RunRecord
from rllib_models.runs.results import RETURN, STEPS

pytestmark = pytest.mark.usefixtures("shared_ray")


@pytest.fixture
def sweep(tmp_path, monkeypatch):
    """Run or resume an experiment, with an algorithm that returns its `gamma` as its reward."""

    class Instant(Trainable):
        # It imports little, so that its workers start quickly.
        def setup(self, config, assignment):
            from rllib_models.runs.records import TrialRecord

            self.folder = assignment[0] / self.trial_name
            self.done = TrialRecord.read(self.folder).steps // 100

        def step(self):
            import time

            self.done += 1
            while self.config["gamma"] == 0 and self.done == 2:
                time.sleep(1)
            self.result = {"training_iteration": self.done, STEPS: 100 * self.done}
            return self.result | {"env_runners": {"episode_return_mean": self.config["gamma"]}}

        def save(self):
            from rllib_models.experiment.ray_internals import nothing_to_keep
            from rllib_models.runs.checkpoints import Checkpoint

            with Checkpoint.writing(self.folder, self.result, self.logdir) as folder:
                (folder / "state").touch()
            return nothing_to_keep()

    monkeypatch.setattr(tuning, "AlgorithmTrial", Instant)
    monkeypatch.setattr(tuning, "Assignment", SimpleNamespace(of=lambda _, run, __: [run.folder]))

    def sweep(**keys):
        keys |= {"run": "TeamDQN", "env": "CartPole-v1", "storage_path": str(tmp_path)}
        notices = []
        experiment = Experiment.parse("x", keys)
        outcome = run_experiment(experiment, RayOptions(), resume=True, on_notice=notices.append)
        return RunRecord.read(outcome.run.folder), "\n".join(notices)

    return sweep


def test_asha_stops_poor_trials_remembers_its_rungs_and_ends_at_max_t(sweep, monkeypatch):
    keys = {
        "scheduler": "ASHA",
        "scheduler_config": {"grace_period": 2, "reduction_factor": 2, "max_t": 6},
        "config": {"gamma": {"choice": [0.9, 0.1]}},
    }
    monkeypatch.setattr(
        "rllib_models.experiment.space.Space.draw", lambda _, __, n, *___: {"gamma": [0.9, 0.1][n]}
    )
    sweep(**keys)
    sweep(num_samples=2, **keys)
    run, notices = sweep(num_samples=2, **keys)
    assert "Nothing is left to train: 1 trial reached" in notices
    good, poor = run.trials.values()
    assert (good.status, len(good.results)) == ("finished", 6)
    assert (poor.status, len(poor.results)) == ("stopped early", 2)
    for trial in (good, poor):
        assert trial.result_of(trial.checkpoints()[-1]) == trial.results[-1]


def test_ashas_brackets_are_the_same_after_a_resume(tmp_path):
    keys = {"run": "PPO", "env": "CartPole-v1", "storage_path": str(tmp_path), "scheduler": "asha"}
    experiment = Experiment.parse("x", keys | {"scheduler_config": {"brackets": 3, "max_t": 64}})
    run = create_run(experiment)
    for number in range(40):
        run.add(number, {}, {}).results = [{"training_iteration": 16, RETURN: number}]
    # Each bracket's line shows the cutoff that its own trials have set.
    [brackets] = {ResumableASHA(experiment, run).debug_string() for _ in range(3)}
    assert all("16.000: None" not in line for line in brackets.splitlines()[1:])


def test_a_time_budget_ends_with_a_checkpoint_and_stays_spent(sweep):
    run, _ = sweep(config={"gamma": 0.5}, time_budget_s=0.5)
    trial = run.trials[0]
    assert trial.result_of(trial.checkpoints()[-1]) == trial.results[-1]
    assert "`time_budget_s` is spent" in sweep(config={"gamma": 0.5}, time_budget_s=0.5)[1]


def test_a_hung_trial_is_given_up_after_the_time_budget(sweep, monkeypatch):
    monkeypatch.setattr(recorder, "GRACE_SECONDS", 4)
    [trial] = sweep(config={"gamma": 0}, time_budget_s=2)[0].trials.values()
    assert trial.status == "failed" and "whether the game hangs" in trial.error
    assert len(trial.checkpoints()) == 1


def test_tensorboard_counts_steps_and_wandb_gets_the_results_offline(sweep, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    wandb = {"project": "test", "mode": "offline"}
    run, _ = sweep(config={"gamma": 0.625}, stop={"training_iteration": 3}, wandb=wandb)
    events = EventAccumulator(run.trials[0].folder.path).Reload()
    assert [event.step for event in events.Scalars(f"ray/tune/{RETURN}")] == [100, 200, 300]
    [log] = tmp_path.glob("x/2*/wandb/offline-run-*/*.wandb")
    assert b"episode_return_mean" in log.read_bytes()
    assert b"0.625" in log.read_bytes()


def test_optuna_is_told_the_mean_over_seeds_in_the_direction_of_mode(tmp_path):
    config = {"gamma": {"uniform": [0, 1]}, "seed": {"grid_search": [0, 1]}}
    keys = {"search_alg": "optuna", "mode": "min", "num_samples": 30, "storage_path": str(tmp_path)}
    experiment = Experiment.parse(
        "x", {"run": "PPO", "env": "CartPole-v1", "config": config} | keys
    )
    run = create_run(experiment)
    searcher = Search(experiment, run, [], RayOptions(), TrialScores(experiment, print))
    for number in range(60):
        trial = searcher._begin(number)
        misleading = 5 * trial.point["gamma"] * (1 if trial.point["seed"] else -1)
        trial.status = "finished"
        trial.results = [{RETURN: abs(trial.point["gamma"] - 0.7) + misleading}]
    gammas = np.array([trial.point["gamma"] for trial in run.trials.values()])
    assert (gammas[::2] == gammas[1::2]).all()
    assert np.median(abs(gammas[30:] - 0.7)) < 0.1


def test_only_as_many_trials_run_at_once_as_fit_the_memory(sweep, monkeypatch):
    monkeypatch.setattr(search, "machine_memory", lambda: 2 * 10**9)
    at_once, start = [], recorder.Recorder.on_trial_start

    def counting(self, **event):
        start(self, **event)
        at_once.append(len(self.search.live))

    monkeypatch.setattr(recorder.Recorder, "on_trial_start", counting)
    sweep(config={"gamma": 0.5}, stop={"training_iteration": 1}, num_samples=2)
    assert at_once == [1, 1]
