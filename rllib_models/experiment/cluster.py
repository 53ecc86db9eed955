"""Starting a Ray that keeps to this machine, or joining the user's cluster.

A bare `ray.init()` listens on the machine's outward address and asks cloud metadata services who
hosts it, even with usage statistics off. Importing this module does not import Ray.
"""

import logging
import os
import secrets
import site
import socket
import sys
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from collectgame.settings import UsageError
from rllib_models.experiment import ray_internals
from rllib_models.experiment.janitor import janitor

_GUARD = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Despite its name: listen on loopback only.
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_AUTO_CONNECT": "0",
}
_guarded = False


def guard_environment() -> None:
    """From now on, keep any Ray started here on loopback, and never start one implicitly.

    It may be called before or after Ray is imported. Do not call it before joining a cluster.
    """
    global _guarded
    _guarded = True
    os.environ.update(_GUARD)
    os.environ.setdefault("RAY_AUTH_MODE", "token")
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    if "ray" in sys.modules:
        ray_internals.reread_guard()


@contextmanager
def local_ray(
    num_cpus: int | None = None,
    num_gpus: int | None = None,
    object_store_memory: int | None = None,
    *,
    runtime_env: Mapping[str, Any] | None = None,
    log_to_driver: bool = True,
) -> Iterator[None]:
    """Run a private Ray for the length of a `with` block.

    It contacts nothing beyond loopback, and leaves no process or file behind, even after a kill.
    """
    _refuse_second_start()
    _refuse_missing_gpus(num_gpus, "num_gpus")
    guard_environment()
    import ray

    from rllib_models.experiment.loopback import worker_hook

    runtime_env = dict(runtime_env or {})
    runtime_env["env_vars"] = {"HOME": str(Path.home()), **runtime_env.get("env_vars", {})}
    hook = "worker_process_setup_hook"
    runtime_env[hook] = worker_hook(then=runtime_env.get(hook))
    with janitor(_room_for_sockets()) as scratch:
        try:
            # In groups of their own, Ray's processes are spared a SIGTERM to ours, as `timeout`
            # sends it. They must live until the trials are saved.
            with quiet_home(Path(scratch.folder)), ray_internals.own_process_groups(scratch.watch):
                ray.init(
                    address="local",
                    num_cpus=num_cpus,
                    num_gpus=num_gpus,
                    object_store_memory=object_store_memory,
                    runtime_env=runtime_env,
                    include_dashboard=False,
                    log_to_driver=log_to_driver,
                    logging_level=logging.INFO if log_to_driver else logging.ERROR,
                    **ray_internals.private_start(scratch.folder),
                )
            yield
        finally:
            ray.shutdown(wait_for_processes=True)


@contextmanager
def joined_ray(
    address: str, *, runtime_env: Mapping[str, Any] | None = None, log_to_driver: bool = True
) -> Iterator[None]:
    """Join the cluster at `address` ("auto" or "host:port") for the length of a `with` block."""
    if address == "local" or "://" in address:
        raise UsageError(
            f"The address {address!r} cannot be joined. Run on a node of the cluster, or through "
            "`ray job submit`, and give 'auto' or the head's host:port. Give none for a local run."
        )
    _refuse_second_start()
    import ray

    try:
        ray.init(
            address=address,
            runtime_env=dict(runtime_env or {}),
            log_to_driver=log_to_driver,
            logging_level=logging.INFO if log_to_driver else logging.ERROR,
        )
    except (ConnectionError, ray.exceptions.AuthenticationError) as error:
        raise UsageError(f"The Ray cluster at {address!r} cannot be joined: {error}") from None
    try:
        yield
    finally:
        ray.shutdown()


@dataclass(frozen=True)
class RayOptions:
    """The Ray that the command uses: the cluster at `address`, or else a local one."""

    address: str | None = None
    num_cpus: int | None = None
    num_gpus: int | None = None
    object_store_memory: int | None = None
    log_to_driver: bool = False

    def __post_init__(self) -> None:
        sizes = (self.num_cpus, self.num_gpus, self.object_store_memory)
        if self.address is not None and sizes != (None, None, None):
            raise UsageError(
                "--ray-num-cpus, --ray-num-gpus and --ray-object-store-memory size a local Ray. "
                "Leave them out with --ray-address."
            )
        _refuse_missing_gpus(self.num_gpus, "--ray-num-gpus")

    def local_resources(self) -> dict[str, float]:
        """What a local Ray offers. It may count more CPUs than there are, but not more GPUs."""
        import torch

        return {
            "CPU": ray_internals.num_cpus() if self.num_cpus is None else self.num_cpus,
            "GPU": torch.cuda.device_count() if self.num_gpus is None else self.num_gpus,
        }

    def check_reachable(self) -> None:
        """Refuse what `connect` would, before a run's folder is made.

        Ray would go on trying for minutes an address where nothing listens.
        """
        _refuse_second_start()
        if self.address is not None and _guarded:
            raise UsageError(
                "This process has kept Ray to loopback for a local run, so it cannot join a "
                "cluster. Start Python again."
            )
        if self.address is None or self.address == "auto" or "://" in self.address:
            return
        host, _, port = self.address.rpartition(":")
        try:
            socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
        except (OSError, ValueError, OverflowError) as error:
            raise UsageError(
                f"No Ray cluster answers at {self.address!r} ({error}). Give the head's host:port, "
                "or 'auto' on a node of the cluster."
            ) from None

    def connect(self, runtime_env: Mapping[str, Any]) -> AbstractContextManager[None]:
        shared: dict[str, Any] = {"runtime_env": runtime_env, "log_to_driver": self.log_to_driver}
        if self.address is not None:
            return joined_ray(self.address, **shared)
        return local_ray(self.num_cpus, self.num_gpus, self.object_store_memory, **shared)


@contextmanager
def quiet_home(folder: Path) -> Iterator[None]:
    """Give Ray's processes started in this block a home that stops their metadata requests.

    They look for the file some time after they start, so `folder` must outlive them.
    """
    (folder / "ray_bootstrap_config.yaml").write_text("{}\n")
    # Packages installed with `pip install --user` must still be found.
    changes = {"HOME": str(folder), "PYTHONUSERBASE": site.getuserbase()}
    before = {name: os.environ[name] for name in changes if name in os.environ}
    os.environ.update(changes)
    try:
        yield
    finally:
        for name in changes:
            del os.environ[name]
        os.environ.update(before)


def _room_for_sockets() -> str:
    """Where Ray's files go. Its sockets lie 76 bytes deeper, and their paths may have 103."""
    usual = os.environ.get("RAY_TMPDIR") or tempfile.gettempdir()
    return usual if len(os.fsencode(usual)) <= 27 else "/tmp"


def _refuse_missing_gpus(wanted: int | None, name: str) -> None:
    """Ray would offer them all the same, and a trial would then train on the CPU or fail."""
    if wanted:
        import torch

        if wanted > (present := torch.cuda.device_count()):
            raise UsageError(
                f"{name} is {wanted}, but this machine has {present} GPU{'s' * (present != 1)} "
                "that torch can use. Lower it, or leave it out."
            )


def _refuse_second_start() -> None:
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        raise UsageError(
            "Ray is already running in this process. Do this outside any `with local_ray()`, and "
            "after ray.shutdown() if you have called ray.init()."
        )
