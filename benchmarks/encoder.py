"""eDA3's forward and backward pass beside a textbook one's: `python -m benchmarks.encoder`.

On one thread, for 256 observations from random play. Times are medians of CPU time.
"""

import numpy as np
import torch

from benchmarks.collect_game import per_cpu_second
from collectgame import collect_v0
from rllib_models import Encoder
from rllib_models.learning.threads import configure_torch
from rllib_models.networks.eda3 import EDA3
from tests.networks.textbook import Textbook

BATCH = 256


def passes_per_second(encoder: Encoder, observations: torch.Tensor) -> float:
    def run() -> None:
        for _ in range(10):
            encoder(observations).features.square().sum().backward()

    return per_cpu_second(run, 10)


def main() -> None:
    configure_torch(1)
    for view in ("relative", "local"):
        games, rng = collect_v0.batched_env(BATCH, view=view), np.random.default_rng(0)
        games.reset(seed=0)
        for _ in range(150):
            seen, *_ = games.step(rng.integers(4, size=games.action_shape))
        observations, layout = torch.from_numpy(seen[:, 0].copy()), games.layout("agent_0")
        shape, size = observations.shape[1:], layout.patch_size
        ours = EDA3(shape, patch_size=size, background=layout.background)
        fast = passes_per_second(ours, observations)
        slow = passes_per_second(Textbook(shape, patch_size=size), observations.float())
        print(f"{view}: {1000 / fast:.1f} ms against {1000 / slow:.1f} ms, {fast / slow:.1f} times")


if __name__ == "__main__":
    main()
