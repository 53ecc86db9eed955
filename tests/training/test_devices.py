"""Every algorithm's update away from the CPU. Nothing here needs Ray."""

from itertools import permutations

import pytest
import torch
import tree
from torch.utils._python_dispatch import TorchDispatchMode

from rllib_models.learning.state import restore, state_of
from tests import variants
from tests.training.local import LocalTraining
from tests.training.test_learning import PPO, Q
from tests.training.test_variants import EARLY, SHORT, model

LOCAL = ("collect_v0", {"view": "local"})
CAMERAS = {"scenario": "2v2-0", "max_cycles": 9}
TALKING = model("tarmac", encoder="eda3", noise=0.1, dropout=0.2, delay=1, rounds=2)
CASES = {
    "DQN": ("TeamDQN", *LOCAL, {}),
    "IQN over a CNN": ("TeamIQN", *LOCAL, model("cnn")),
    "DQN, two blocks": ("TeamDQN", *LOCAL, model("eda3", depth=2, patch_size=2)),
    "Munchausen": (variants.Munchausen, "tracking_v0", CAMERAS, {}),
    "DQN, TarMAC": ("TeamDQN", "tracking_v0", CAMERAS, TALKING),
    "DQN, centred": ("TeamDQN", "collect_v0", {"view": "relative"}, model("eda3", centred=True)),
    "DQN, dropout": ("TeamDQN", *LOCAL, model("Edited", edit="dropout")),
    "DQN, mixed": ("TeamDQN", *LOCAL, {}),
    "IQN, RMSprop, shared": ("TeamIQN", *LOCAL, {}),
    "PPO": ("TeamPPO", *LOCAL, {}),
    "PPO, continuous": ("TeamPPO", "tracking_v0", CAMERAS | {"actions": "continuous"}, {}),
    "TarMAC": ("TeamPPO", "tracking_v0", CAMERAS, TALKING),
    "CommNet": ("TeamPPO", *LOCAL, model("CommNet")),
    "relay": ("TeamPPO", "CartPole-v1", {}, model("relay", noise=0.1)),
}
PORTABLE = [case for case in CASES if case != "DQN, dropout"]
"""Each device has its own random stream, so only these cases make the same update on both."""
SETTINGS = {
    "DQN, mixed": {"mixer": "qmix"},
    "IQN, RMSprop, shared": {"optimizer": "rmsprop", "share_weights": True},
    "PPO, continuous": {"critic": "state"},
}
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no GPU.")


def build(case, device):
    usual = SHORT if CASES[case][0] == "TeamPPO" else EARLY
    return LocalTraining(*CASES[case], device, **usual | SETTINGS.get(case, {}))


@needs_gpu
@pytest.mark.parametrize("case", PORTABLE)
def test_an_update_on_a_gpu_is_the_cpus(case, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    cpu, gpu = build(case, "cpu"), build(case, "cuda")
    before = cpu.weights()
    cpu.train(1), gpu.train(1)
    assert gpu.weights().is_cuda
    assert (gpu.weights().cpu() - cpu.weights()).norm() < 0.05 * (cpu.weights() - before).norm()


@needs_gpu
@pytest.mark.parametrize("case", CASES)
def test_one_seed_gives_the_same_weights_on_a_gpu(case):
    first, second = (build(case, "cuda").train(200).weights() for _ in range(2))
    assert torch.equal(first, second)


@needs_gpu
@pytest.mark.parametrize(
    "case, saved_on, resumed_on",
    [(case, "cuda", "cuda") for case in CASES]
    + [(case, *pair) for case in PORTABLE for pair in permutations(["cpu", "cuda"])],
)
def test_a_learners_state_resumes_on_either_device(case, saved_on, resumed_on, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    team = build(case, saved_on).train(100)
    experience = [team.sampler.collect().experience]
    saved, before = state_of(team.learner, ["network"]), team.weights().cpu()
    state = team.learner.get_state()
    team.learner.learn(experience, 200)

    resumed = build(case, resumed_on)
    restore(resumed.learner, saved)
    resumed.learner.set_state(state)
    resumed.learner.begin()
    resumed.learner.learn(experience, 200)
    straight = team.weights().cpu()
    allowed = 0 if saved_on == resumed_on else 0.05 * (straight - before).norm()
    assert not torch.equal(straight, before)
    assert (resumed.weights().cpu() - straight).norm() <= allowed


@needs_gpu
@pytest.mark.parametrize("run, settings", [("TeamDQN", Q), ("TeamIQN", Q), ("TeamPPO", PPO)])
def test_agents_learn_opposite_rules_on_a_gpu(run, settings):
    assert LocalTraining(run, "Mirror", device="cuda", **settings).train(1500).score() == 8


class OneDevice(TorchDispatchMode):
    """As strict as a GPU, where some of the meta device's operations are not."""

    operations = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        given = [x for x in tree.flatten([args, kwargs]) if isinstance(x, torch.Tensor)]
        devices = {x.device.type for x in given if x.ndim}
        assert len(devices) < 2, f"{function} mixes devices."
        self.operations += "meta" in devices
        return function(*args, **(kwargs or {}))


@pytest.mark.parametrize("case", CASES)
def test_an_update_keeps_every_tensor_on_the_learners_device(case, monkeypatch):
    team, read = build(case, "meta"), torch.Tensor.tolist
    experience = team.sampler.collect().experience
    monkeypatch.setattr(
        torch.Tensor, "tolist", lambda x: read(torch.ones(x.shape) if x.is_meta else x)
    )
    with OneDevice() as mode:
        team.learner.learn([experience], 0)
    assert team.learner.trained and mode.operations > 100
    assert all(p.grad.is_meta for p in team.learner.network.parameters() if p.requires_grad)
