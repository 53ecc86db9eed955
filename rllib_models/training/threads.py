"""Keeping torch and NumPy to the CPUs that a process has declared."""

import torch
from threadpoolctl import threadpool_limits


def configure_torch(cpus: float) -> None:
    torch.set_num_threads(max(1, int(cpus)))
    # The fused passes multiply matrices too small to share out.
    threadpool_limits(1, "blas")
    # Adam's second moments decay into denormals, on which arithmetic is many times slower.
    torch.set_flush_denormal(True)
    # Seeding RLlib turns on torch's deterministic mode, which would pre-fill every new tensor.
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
