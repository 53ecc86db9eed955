"""Keeping remote learners on loopback.

They start a torch process group, whose store listens on every network interface unless it is
handed a socket.
"""

import os
import socket
from collections.abc import Callable
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

from wrapt import register_post_import_hook

Hook = Callable[[], None]


def worker_hook(then: Hook | str | None) -> Hook:
    """A `worker_process_setup_hook` that confines torch, and `then` runs the user's own."""

    def prepare_local_worker() -> None:
        loopback = socket.if_indextoname(1)
        os.environ.update(GLOO_SOCKET_IFNAME=loopback, NCCL_SOCKET_IFNAME=loopback)
        # A worker that has no use for torch is spared the seconds that importing it takes.
        register_post_import_hook(_confine_stores, "torch.distributed.rendezvous")
        if then:
            (resolve_name(then) if isinstance(then, str) else then)()

    return prepare_local_worker


def _confine_stores(rendezvous: ModuleType) -> None:
    def confined(**options: Any) -> Any:
        if options.get("is_master"):
            options["master_listen_fd"] = socket.create_server(
                ("127.0.0.1", options["port"])
            ).detach()
        return store(**options)

    store = rendezvous.TCPStore
    rendezvous.TCPStore = confined  # type: ignore[attr-defined]
