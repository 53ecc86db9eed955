"""Every algorithm's update away from the CPU. Nothing here needs Ray."""

import pytest
import torch
import tree
from torch.utils._python_dispatch import TorchDispatchMode

from tests import variants
from tests.training.local import LocalTraining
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
    "PPO": ("TeamPPO", *LOCAL, {}),
    "PPO, continuous": ("TeamPPO", "tracking_v0", CAMERAS | {"actions": "continuous"}, {}),
    "TarMAC": ("TeamPPO", "tracking_v0", CAMERAS, TALKING),
    "CommNet": ("TeamPPO", *LOCAL, model("CommNet")),
    "relay": ("TeamPPO", "CartPole-v1", {}, model("relay", noise=0.1)),
}


def build(case, device):
    settings = SHORT | {"critic": "state"} if "continuous" in case else SHORT
    return LocalTraining(*CASES[case], device, **settings if CASES[case][0] == "TeamPPO" else EARLY)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="There is no GPU.")
@pytest.mark.parametrize("case", CASES)
def test_an_update_on_a_gpu_is_the_cpus(case, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    cpu, gpu = build(case, "cpu"), build(case, "cuda")
    before = cpu.weights()
    cpu.train(1), gpu.train(1)
    assert gpu.weights().is_cuda
    assert (gpu.weights().cpu() - cpu.weights()).norm() < 0.05 * (cpu.weights() - before).norm()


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
