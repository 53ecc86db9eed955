import json
import os
import tarfile
from contextlib import nullcontext
from pathlib import Path
from unittest import mock

import numpy as np
import pytest

from rllib_models.experiment.cluster import RayOptions, local_ray

TINY = {
    "seed": 0,
    "env_config": {"view": "local", "window": 3, "max_cycles": 5},
    "model": {"custom_model": "mlp", "custom_model_config": {"hiddens": [4]}},
    "hiddens": [4],
    "num_envs_per_env_runner": 5,
    "train_batch_size": 16,
    "min_sample_timesteps_per_iteration": 40,
    "num_steps_sampled_before_learning_starts": 20,
    "replay_buffer_config": {"capacity": 200},
}


@pytest.fixture(scope="module")
def shared_ray(tmp_path_factory):
    """One Ray for a whole file. The command uses it in place of starting its own."""
    home = str(tmp_path_factory.mktemp("home"))
    with (
        mock.patch.dict(os.environ, HOME=home, WANDB_ERROR_REPORTING="false"),
        mock.patch("ray.tune.trainable.trainable.DEFAULT_STORAGE_PATH", home),
        mock.patch.object(RayOptions, "connect", lambda *_: nullcontext()),
        mock.patch.object(RayOptions, "check_reachable", lambda _: None),
        local_ray(num_cpus=2),
    ):
        yield


@pytest.fixture
def start_trial(shared_ray):
    """The real trainable of a trial's folder, in this process and not yet built."""
    from ray import tune

    from rllib_models.experiment.trainable import AlgorithmTrial, Assignment

    started = []

    def start_trial(folder, params, *assignment):
        class Named(AlgorithmTrial):
            trial_name = folder.name

        bound = tune.with_parameters(Named, assignment=Assignment(folder.parent, *assignment))
        started.append(bound(json.loads(json.dumps(params))))
        return started[-1]

    yield start_trial
    for trial in started:
        trial.stop()


@pytest.fixture
def in_process(start_trial, monkeypatch):
    """Tune's part is done by a loop, which saves the seconds that each worker takes to start.

    Returns the trainables as they are made, each with the weights that it had before training.
    """
    from ray.tune.utils import flatten_dict

    from rllib_models.experiment import run
    from rllib_models.experiment.recorder import Recorder
    from rllib_models.experiment.trainable import Assignment

    trained = []

    def run_trials(search, start, *others):
        recorder = Recorder(search.experiment, search.run, search, *others)
        search.spec = {"run": "PPO", "storage": storage(search.run.folder.name)}
        assignment = Assignment.of(search.experiment, search.run, start)
        while trial := search.next_trial():
            folder = search.run.trials[trial.number].folder
            own = start_trial(folder, trial.config, *assignment[1:])
            own.build()
            weights = flatten_dict(own.algorithm.learner_group.get_weights())
            own.first_weights = {name: np.array(array) for name, array in weights.items()}
            trained.append(own)
            recorder.on_trial_start(trial)
            result = {"done": False}
            while not result["done"]:
                result = dict(own.train())
                result["done"] = search.experiment.reached_stop(result)
                recorder.on_trial_result(trial, result)
                if result["should_checkpoint"]:
                    own.save()
                    recorder.on_trial_save(trial)
            recorder.on_trial_complete(trial)
            search.on_trial_complete(trial.trial_id)

    def storage(name):
        from ray.train._internal.storage import StorageContext

        return StorageContext(os.environ["HOME"], name)

    monkeypatch.setattr(run, "run_trials", run_trials)
    return trained


@pytest.fixture
def train(rllib, tmp_path):
    """Write a tiny experiment with some changes, and give it to `rllib train --resume`."""

    def train(iterations, *flags, config=None, base=TINY, **keys):
        values = {"run": "TeamDQN", "env": "collect_v0", "config": base | (config or {})}
        values |= {"stop": {"training_iteration": iterations}} | keys
        (tmp_path / "x.yaml").write_text(json.dumps({"x": values}))
        return rllib("train", "file", "x.yaml", "--resume", *flags)

    return train


@pytest.fixture
def release(tmp_path):
    """The runs and scores files that version 0.1.0 made of the experiments.yaml beside them."""
    with tarfile.open(Path(__file__).parents[1] / "formats/1-runs.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
