"""How much memory this process may use, and how to write an amount of it."""

from collections.abc import Iterator
from pathlib import Path, PurePosixPath

import psutil

_LIMIT_FILES = {"cgroup2": "memory.max", "cgroup": "memory.limit_in_bytes"}


def machine_memory(root: Path = Path("/")) -> int:
    """In bytes: the machine's memory, or the lowest limit of a control group around this process.

    `root` is the folder that holds /proc and /sys.
    """
    return min([psutil.virtual_memory().total, *_cgroup_limits(root)])


def format_bytes(amount: int) -> str:
    """Such as "250 MB" or "13.2 GB"."""
    for unit, size in (("PB", 10**15), ("TB", 10**12), ("GB", 10**9)):
        if amount >= size:
            whole, tenths = divmod((10 * amount + size // 2) // size, 10)
            return f"{whole:,}.{tenths} {unit}"
    return f"{round(amount / 10**6)} MB"


def _cgroup_limits(root: Path) -> Iterator[int]:
    """Slurm limits a job's group and runs the process in a group below it, so all are read."""
    groups = {}
    for line in _lines(root / "proc/self/cgroup"):
        _, controllers, group = line.split(":", 2)
        if not controllers or "memory" in controllers.split(","):
            groups["cgroup" if controllers else "cgroup2"] = PurePosixPath(group)
    for line in _lines(root / "proc/self/mountinfo"):
        mount, _, filesystem = line.partition(" - ")
        if (own := groups.get(kind := filesystem.partition(" ")[0])) is None:
            continue
        # A container mounts only its own part of the tree, whose top is then the mount point.
        top, mount_point = mount.split()[3:5]
        inside = own.relative_to(top) if own.is_relative_to(top) else PurePosixPath()
        for folder in (inside, *inside.parents):
            file = root / mount_point.lstrip("/") / folder / _LIMIT_FILES[kind]
            yield from (int(limit) for limit in _lines(file) if limit.isdigit())


def _lines(file: Path) -> list[str]:
    try:
        return file.read_text(errors="replace").splitlines()
    except OSError:  # There is no such limit, or the system is not Linux.
        return []
