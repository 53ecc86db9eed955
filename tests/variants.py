"""Models and algorithms as a researcher would vary them."""

import itertools
import re
from pathlib import Path

import numpy as np
import torch
from torch import nn

from rllib_models import CNN, EDA3, MLP, Channel, DQNLearner, Encoder, Encoding, TarMAC
from rllib_models.networks.eda3 import Block

_PAGE = (Path(__file__).parents[1] / "docs/your-own.md").read_text("utf-8")
for _example in re.findall(r"```python\n# (?:commnet|munchausen)\.py\n(.*?)```", _PAGE, re.S):
    exec(_example)  # It defines CommNet and Munchausen.


class Same(EDA3):
    pass


class SameCNN(CNN):
    pass


class SameTarMAC(TarMAC):
    pass


class SameDQN(DQNLearner):
    pass


class Narrow(EDA3):
    def __init__(self, shape):
        super().__init__(shape, width=16)


class Halving(Block):
    def _attend(self, *given):
        values, attention = super()._attend(*given)
        return values / 2, attention


class Edited(EDA3):
    def __init__(self, shape, edit, **settings):
        super().__init__(shape, **settings)
        block = self.blocks[0]
        match edit:
            case "relu":
                block.mlp[2] = nn.ReLU()
            case "dropout":
                block.mlp.append(nn.Dropout(0.9))
            case "key" | "value" | "query":
                setattr(block, edit, nn.Sequential(getattr(block, edit), nn.Tanh()))
            case "norm":
                block.norm = nn.RMSNorm(self.width)
            case "embedder":
                self.embedder = nn.Sequential(self.embedder, nn.Tanh())
            case "input":
                self.embedder = nn.Sequential(nn.Tanh(), self.embedder)
            case "attention":
                block.__class__ = Halving
            case "hook":
                block.value.register_forward_hook(lambda module, inputs, output: output.relu())


class Noise(nn.Module):
    def forward(self, x):
        return x + 0.1 * torch.randn_like(x)


def _edit_layers(encoder, layers, edit):
    """`layers` begins with one that has weights, and then an activation."""
    number = next(_built)
    match edit:
        case "shared":
            layers[0] = shared.setdefault(type(encoder), layers[0])
        case "slope":
            layers[1] = nn.LeakyReLU(np.float32(number % 4 / 4))
        case "in place":
            layers[1] = nn.SELU(inplace=True)
        case "kept":
            layers[0].register_forward_hook(lambda module, x, y: setattr(module, "last", y))
        case "noise":
            layers.append(Noise())
        case "names":
            encoder.blocks, encoder.identity = 2, nn.Identity()
        case "channels last":
            layers.append(nn.Dropout(0)).to(memory_format=torch.channels_last)


_built, shared = itertools.count(), {}


class EditedCNN(CNN):
    def __init__(self, shape, edit):
        super().__init__(shape)
        _edit_layers(self, self.convolutions, edit)


class EditedMLP(MLP):
    def __init__(self, shape, edit):
        super().__init__(shape)
        _edit_layers(self, self.layers, edit)


class Hooking(DQNLearner):
    """In every second update, its loss hooks a layer and then removes the hook."""

    def __init__(self, *given):
        super().__init__(*given)
        self.calls = []

    def loss(self, online, target, batch):
        seen = []
        layers = [policy.head.advantage.out for policy in online.policies if len(self.calls) % 2]
        hooks = [layer.register_forward_hook(lambda *_: seen.append(1)) for layer in layers]
        found = super().loss(online, target, batch)
        for hook in hooks:
            hook.remove()
        self.calls.append(len(seen))
        return found


class Doubled(EDA3):
    def forward(self, observations):
        features, attention = super().forward(observations * 2.0)
        return Encoding(features, attention)


class BrokenPromise(EDA3):
    stackable = True

    def forward(self, observations):
        features, attention = super().forward(observations)
        return Encoding(features.softmax(1), attention)


class Eavesdropper(Channel):
    def __init__(self, features, observation_size, sends):
        super().__init__()
        self.width, self.message_size = features, features * sends

    def forward(self, features, state, exchange):
        if self.message_size:
            return features + exchange.send(features).mean(1), state
        return features + features.mean(0), state


class Decaying(DQNLearner):
    """With no gradient at all, so that only the decay moves the weights."""

    resumed = ("updates",)
    updates = 0

    def make_optimizer(self, parameters):
        return torch.optim.AdamW(parameters, weight_decay=10)

    def loss(self, online, target, batch):
        self.updates += 1
        losses, values = super().loss(online, target, batch)
        return 0 * losses, values


class Scaled(Channel):
    """With parameters of its own, and layers that take keywords and tuples."""

    def __init__(self, features, observation_size, fault=None):
        super().__init__()
        self.width = self.message_size = features
        self.fault, self.state_size = fault, 2 * features
        self.sharpness, self.shift = (
            nn.Parameter(torch.ones(())),
            nn.Parameter(torch.ones(features)),
        )
        self.layers = nn.ModuleDict({"cell": nn.LSTMCell(features, features)})
        self.register_buffer("mean", torch.zeros(features))

    def forward(self, features, state, exchange):
        h, c = self.layers["cell"](features, hx=state.chunk(2, -1))
        messages = exchange.send(h + self.shift)
        match self.fault:
            case "bypass":
                messages = h.transpose(0, 1)
            case "buffer":
                self.mean.lerp_(h.detach().mean(1, keepdim=True), 0.1)
            case "attribute":
                self.last = h
        weights = exchange.attend(torch.einsum("ren,esn->res", h, messages) * self.sharpness)
        return torch.einsum("res,esn->ren", weights, messages), torch.cat([h, c], -1)


class AsWideAsItsInput(Encoder):
    def __init__(self, shape):
        super().__init__()
        self.width = shape[0]

    def forward(self, observations):
        return Encoding(observations)


class Noisy(AsWideAsItsInput):
    def forward(self, observations):
        return Encoding(observations + torch.randn_like(observations))


class Finer(EDA3):
    class Settings(EDA3.settings_class):
        patch_size: int = 3

    settings_class = Settings
