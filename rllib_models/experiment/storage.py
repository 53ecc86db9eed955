"""Folders on a local disk or behind a URI, with writes that happen wholly or not at all."""

import fcntl
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

import pyarrow
from pyarrow import fs

from collectgame.settings import UsageError
from rllib_models import saved


@dataclass(frozen=True)
class Folder:
    """A folder that may not exist yet. `shown` is its path as the user would write it."""

    filesystem: fs.FileSystem
    path: str
    shown: str

    @classmethod
    def at(cls, location: str) -> Self:
        """The folder at a path or a URI."""
        if "://" not in location:
            path = Path(location).expanduser()
            return cls(fs.LocalFileSystem(), str(path.resolve()), str(path))
        try:
            filesystem, inner = fs.FileSystem.from_uri(location)
        except (pyarrow.ArrowException, OSError, ImportError) as error:
            raise UsageError(f"{location!r} cannot be opened: {error}") from None
        # The query of a URI may hold credentials.
        return cls(filesystem, inner.rstrip("/"), location.partition("?")[0].rstrip("/"))

    def __truediv__(self, name: str) -> Self:
        return type(self)(self.filesystem, f"{self.path}/{name}", f"{self.shown}/{name}")

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def parent(self) -> Self:
        return type(self)(self.filesystem, self.path.rpartition("/")[0], f"{self.shown}/..")

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, fs.LocalFileSystem)

    def names(self) -> list[str]:
        """What the folder holds, in order. Nothing, if it does not exist."""
        if self.filesystem.get_file_info(self.path).type != fs.FileType.Directory:
            return []
        entries = self.filesystem.get_file_info(fs.FileSelector(self.path))
        return sorted(entry.base_name for entry in entries)

    def read(self, name: str) -> bytes | None:
        """A file's content, or None if there is no such file."""
        if self.filesystem.get_file_info(f"{self.path}/{name}").type != fs.FileType.File:
            return None
        with self.filesystem.open_input_stream(f"{self.path}/{name}") as stream:
            return stream.readall()

    def write(self, name: str, content: bytes) -> None:
        """Create or replace a file. A reader sees the old content or the new, never a part."""
        if self.is_local:  # Arrow cannot wait for the disk, so a power cut could empty the file.
            saved.write(Path(self.path, name), content)
            return
        self.filesystem.create_dir(self.path)
        draft = f"{self.path}/.{uuid.uuid4().hex}.draft"
        with self.filesystem.open_output_stream(draft) as stream:
            stream.write(content)
        self.filesystem.move(draft, f"{self.path}/{name}")

    def delete(self) -> None:
        self.filesystem.delete_dir(self.path)

    def link(self, name: str, target: str) -> None:
        """Point the symbolic link `name` at `target`, where the storage has such links."""
        if self.is_local:
            draft = Path(self.path, f".{uuid.uuid4().hex}.draft")
            with suppress(OSError):
                draft.symlink_to(target)
                draft.replace(Path(self.path, name))

    @contextmanager
    def local_copy(self) -> Iterator[Path]:
        """The folder on this machine's disk, for the length of the block."""
        if self.is_local:
            yield Path(self.path)
            return
        with TemporaryDirectory() as copy:
            fs.copy_files(self.path, copy, source_filesystem=self.filesystem)
            yield Path(copy)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other processes out, where the storage has locks. Any exit releases the lock."""
        if not self.is_local:
            yield
            return
        descriptor = os.open(f"{self.path}/.lock", os.O_CREAT | os.O_RDWR)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise UsageError(
                    f"{self.shown} is being trained by another process. Wait for it, or leave "
                    "out --resume to start a new run."
                ) from None
            except OSError:
                pass  # Some clusters' file systems are mounted without locks.
            yield
        finally:
            os.close(descriptor)
