"""Keeping torch and NumPy to the CPUs that a process has declared."""

import ctypes
import platform

import torch
from threadpoolctl import threadpool_limits

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3


def configure_torch(cpus: float) -> None:
    torch.set_num_threads(max(1, int(cpus)))
    threadpool_limits(1, "blas")
    # Adam's second moments decay into denormals, on which arithmetic is many times slower.
    torch.set_flush_denormal(True)
    if platform.libc_ver()[0] == "glibc":
        # By default large tensors go back to the system, and every update faults them in again.
        for option, size in {M_MMAP_THRESHOLD: 2**25, M_TRIM_THRESHOLD: 2**28}.items():
            ctypes.CDLL(None).mallopt(option, size)
    # Seeding RLlib turns on torch's deterministic mode, which would pre-fill every new tensor.
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
