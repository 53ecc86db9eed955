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
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

from collectgame.settings import UsageError

_GUARD = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # Despite its name: listen on loopback only.
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_AUTO_CONNECT": "0",
}


def guard_environment() -> None:
    """From now on, keep any Ray started here on loopback, and never start one implicitly.

    It may be called before or after Ray is imported. Do not call it before joining a cluster.
    """
    os.environ.update(_GUARD)
    os.environ.setdefault("RAY_AUTH_MODE", "token")
    os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    if "ray" in sys.modules:
        # Ray read these variables as it was imported, so tell it again.
        from ray._private import auto_init_hook, ray_constants
        from ray._private.authentication_test_utils import reset_auth_token_state

        ray_constants.ENABLE_RAY_CLUSTER = False
        auto_init_hook.enable_auto_connect = False
        if not sys.modules["ray"].is_initialized():
            reset_auth_token_state()


@contextmanager
def local_ray(
    num_cpus: int | None = None,
    num_gpus: int | None = None,
    object_store_memory: int | None = None,
    *,
    runtime_env: Mapping[str, Any] | None = None,
    log_to_driver: bool = True,
) -> Iterator[None]:
    """Run a private Ray for the length of a `with` block. It contacts nothing beyond loopback."""
    _refuse_second_start()
    guard_environment()
    import ray

    runtime_env = dict(runtime_env or {})
    runtime_env["env_vars"] = {"HOME": str(Path.home()), **runtime_env.get("env_vars", {})}
    with tempfile.TemporaryDirectory(prefix="ray-home-") as home:
        try:
            with quiet_home(Path(home)), _own_process_groups():
                ray.init(
                    address="local",
                    num_cpus=num_cpus,
                    num_gpus=num_gpus,
                    object_store_memory=object_store_memory,
                    runtime_env=runtime_env,
                    include_dashboard=False,
                    log_to_driver=log_to_driver,
                    logging_level=logging.INFO if log_to_driver else logging.ERROR,
                    # Workers started ahead of time lack the runtime_env, so none would be used.
                    _system_config={"prestart_worker_first_driver": False},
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

    def local_resources(self) -> dict[str, float]:
        """What a local Ray offers. It may count more CPUs than there are, but not more GPUs."""
        import torch
        from ray._private.utils import get_num_cpus

        gpus = torch.cuda.device_count()
        return {
            "CPU": get_num_cpus() if self.num_cpus is None else self.num_cpus,
            "GPU": gpus if self.num_gpus is None else min(gpus, self.num_gpus),
        }

    def check_reachable(self) -> None:
        """Refuse an address where nothing listens, which Ray would go on trying for minutes."""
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


@contextmanager
def _own_process_groups() -> Iterator[None]:
    """Keep Ray's processes out of reach of a SIGTERM to our group, as `timeout` sends it.

    They must live until the trials are saved. On Linux they still die with this process.
    """
    from ray._private import services, utils

    popen = services.ConsolePopen
    apart = partial(popen, process_group=0) if utils.detect_fate_sharing_support() else popen
    with mock.patch.object(services, "ConsolePopen", apart):
        yield


def _refuse_second_start() -> None:
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        raise UsageError(
            "Ray is already running in this process. Remove the earlier ray.init(), or call "
            "ray.shutdown() first."
        )
