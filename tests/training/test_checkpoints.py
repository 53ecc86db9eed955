"""What a checkpoint holds, and that those of release 4de2160 go on as they would have."""

import pickle
import tarfile
from pathlib import Path

import lz4.frame
import numpy as np
import pytest
from ray.rllib.algorithms import Algorithm
from ray.rllib.core.rl_module import RLModule

import rllib_models
from collectgame import collect_v0
from collectgame.settings import UsageError
from rllib_models import saved
from rllib_models.runs.checkpoints import Checkpoint
from rllib_models.storage import Location
from rllib_models.training import migration
from rllib_models.training.algorithms import team_algorithm
from tests.training.test_on_ray import COLLECT, KINDS, SMALL, flat, learned, ray_running  # noqa: F401


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """Each folder holds a checkpoint, and the team that the release made of it an iteration on."""
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(Path(__file__).parents[1] / "formats/1-checkpoints.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    return folder


@pytest.mark.parametrize("name", ["iqn", "own-encoder", "tarmac", "relay"])
def test_a_checkpoint_of_the_release_goes_on_as_it_did_then(release, name):
    algorithm = Algorithm.from_checkpoint(str(release / name / "checkpoint"))
    before = flat(saved.read(release / name / "checkpoint/team.safetensors")[1])
    assert algorithm.train()["num_env_steps_sampled_lifetime"] == 96
    (now := release / name / "now.safetensors").write_bytes(algorithm.team_file())
    algorithm.stop()
    (_, ours, counts), (_, theirs, their_counts) = map(saved.read, (now, now.with_stem("next")))
    assert np.array_equal(flat(counts), flat(their_counts))
    error, moved = (np.linalg.norm(x - flat(theirs)) for x in (flat(ours), before))
    assert error < 0.01 * moved


def test_a_module_of_the_release_opens_by_itself(release):
    modules = release / "iqn/checkpoint/learner_group/learner/rl_module"
    module, team = (
        RLModule.from_checkpoint(modules / "agent_1"),
        rllib_models.load(modules.parents[2]),
    )
    assert (module.policy.encoder.positions == team.policy("agent_1").encoder.positions).all()


class OnlyArrays(pickle.Unpickler):
    def find_class(self, module, name):
        assert module.split(".")[0] in ("numpy", "collections", "builtins"), (module, name)
        return super().find_class(module, name)


@pytest.mark.parametrize(("run", "settings"), [*KINDS[1:], ("tests.variants:Decaying", COLLECT)])
def test_a_checkpoints_state_is_arrays_and_plain_values(tmp_path, run, settings):
    algorithm = team_algorithm(run)(config=SMALL | settings)
    algorithm.train()
    algorithm.save_to_path(tmp_path)
    states = {}
    for file in tmp_path.rglob("*state.pkl"):
        with file.open("rb") as stream:
            states[file.name] = OnlyArrays(stream).load()
    assert len(states) == 3 and states["algorithm_state.pkl"]["format"] == 2

    resumed = Algorithm.from_checkpoint(str(tmp_path))
    for each in (algorithm, resumed):
        each.train()
    assert np.array_equal(learned(resumed), learned(algorithm))
    assert getattr(resumed.learner, "updates", 0) == getattr(algorithm.learner, "updates", 0)

    (tmp_path / "algorithm_state.pkl").write_bytes(pickle.dumps({"format": 3}))
    Checkpoint(Location.at(tmp_path)).seal({})
    with pytest.raises(UsageError, match=r"format 3.*Upgrade"):
        resumed.restore_from_path(tmp_path)
    for each in (algorithm, resumed):
        each.stop()


def test_a_replay_of_floats_behind_a_factory_is_packed_as_it_is_migrated(trainer):
    learner = trainer("TeamDQN", "collectgame.collect_v0:parallel_env", {"view": "local"}).learner
    seen = collect_v0.batched_env(3, view="local").reset(0)
    floats = seen.reshape(3, 4, -1).astype(np.float32)
    stored = (100_000, *floats.shape[1:]), floats.dtype, lz4.frame.compress(floats)
    learner.replay.load_state_dict(migration._replay({"observations": stored}, learner))
    assert np.array_equal(
        learner.packer.unpack(learner.replay.observations[:3], "cpu").float(), seen
    )
