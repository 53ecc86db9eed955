"""Files and folders on a local disk or behind a URI, written wholly or not at all."""

import dataclasses
import errno
import fcntl
import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import IO, Self
from urllib.parse import parse_qsl, urlencode

import pyarrow
from pyarrow import fs

from collectgame.credentials import without_logins
from collectgame.settings import UsageError

Where = str | os.PathLike[str]
"""A path, or a URI that PyArrow opens."""

_HARMLESS_OPTIONS = ("endpoint_override", "scheme", "region")
_REMEDIES = {
    errno.ENOSPC: "Free some space there.",
    errno.EDQUOT: "Free some space there.",
    errno.EROFS: "Use a place that can be written.",
    errno.EACCES: "Check its permissions.",
}


class StorageError(UsageError):
    """The storage has failed, as when a disk is full. Trying again would not help."""

    why = ""

    @classmethod
    def of(cls, what: str, error: Exception) -> Self:
        """`error` is the system's own, or an earlier `StorageError` about another place."""
        if not (reason := getattr(error, "why", "")):
            number = getattr(error, "errno", None)
            cause = os.strerror(number) if number else without_logins(str(error)).strip(" .\n")
            reason = f"{cause}. {_REMEDIES.get(number or 0, '')}".strip()
        made = cls(f"{what}: {reason}")
        made.why = reason
        return made


@dataclasses.dataclass(frozen=True, order=True)
class Location:
    """A file or folder that may not exist yet. Its methods are named after `pathlib`'s."""

    path: str
    """Within the file system. It is absolute on a local disk."""
    filesystem: fs.FileSystem = dataclasses.field(compare=False, repr=False)
    shown: str = dataclasses.field(compare=False)
    """As the user would write it, without the login or the options of a URI."""
    options: str = dataclasses.field(compare=False, default="")
    """Those options of a URI that say where its server is, from the "?" on."""

    @classmethod
    def at(cls, where: Where) -> Self:
        if isinstance(where, cls):
            return where
        if "://" not in (text := os.fspath(where)):
            path = Path(text).expanduser()
            return cls(os.path.abspath(path), fs.LocalFileSystem(), str(path))  # noqa: PTH100
        shown, _, query = without_logins(text).replace("***@", "").partition("?")
        try:
            filesystem, inner = fs.FileSystem.from_uri(text)
        except (pyarrow.ArrowException, OSError, ImportError, ValueError) as error:
            # The library's message quotes parts of the URI, which a bad login may have garbled.
            has_login = without_logins(text) != text
            reason = "Check its form, and write / in a key as %2F." if has_login else error
            raise UsageError(f"{shown} cannot be opened. {reason}") from None
        kept = urlencode([p for p in parse_qsl(query) if p[0] in _HARMLESS_OPTIONS], safe=":/")
        return cls(inner.rstrip("/"), filesystem, shown.rstrip("/"), kept and f"?{kept}")

    def __str__(self) -> str:
        return self.shown

    def __fspath__(self) -> str:
        if not self.is_local:
            raise TypeError(f"{self} is not on this machine.")
        return self.path

    def __truediv__(self, name: str) -> Self:
        shown = name if self.shown == "." else f"{self.shown.rstrip('/')}/{name}"
        return dataclasses.replace(self, path=f"{self.path.rstrip('/')}/{name}", shown=shown)

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def parent(self) -> Self:
        """The root, and a bucket, are their own parents."""
        above, slash, _ = self.path.rpartition("/")
        if not slash:
            return self
        before, slash, last = self.shown.rpartition("/")
        shown = (before or slash or ".") if last == self.name else above or "/"
        return dataclasses.replace(self, path=above or "/", shown=shown)

    @property
    def is_local(self) -> bool:
        return isinstance(self.filesystem, fs.LocalFileSystem)

    def resolve(self) -> Self:
        """The same place, with any symbolic links on the way to it followed."""
        real = os.path.realpath(self.path) if self.is_local else self.path
        return dataclasses.replace(self, path=real)

    def is_dir(self) -> bool:
        return self._type() == fs.FileType.Directory

    def is_file(self) -> bool:
        return self._type() == fs.FileType.File

    def exists(self) -> bool:
        return self._type() != fs.FileType.NotFound

    def names(self) -> list[str]:
        """What the folder holds, in order. Nothing, if it is no folder."""
        return sorted(entry.base_name for entry in self._entries(recursive=False))

    def iterdir(self) -> list[Self]:
        """What the folder holds, in order, but for hidden names."""
        return [self / name for name in self.names() if not name.startswith(".")]

    def sizes(self) -> dict[str, int]:
        """The size of every file below the folder, by its relative path."""
        files = (entry for entry in self._entries(recursive=True) if entry.is_file)
        return dict(sorted((file.path[len(self.path) + 1 :], file.size) for file in files))

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        with self.failing("read"), self.filesystem.open_input_file(self.path) as stream:
            yield stream

    def read_bytes(self) -> bytes:
        with self.open() as stream:
            return stream.read()

    def write_bytes(self, content: bytes) -> None:
        """Create or replace the file. A reader sees the old content or the new, never a part."""
        draft = (self.parent / f".{uuid.uuid4().hex}.draft").path
        with self.failing("written"):
            self.filesystem.create_dir(self.parent.path)
            try:
                with self.filesystem.open_output_stream(draft) as stream:
                    stream.write(content)
                if self.is_local:
                    _flush(Path(draft))
                self.filesystem.move(draft, self.path)
            except BaseException:
                with suppress(OSError):
                    self.filesystem.delete_file(draft)
                raise

    def overwrite(self, content: bytes) -> None:
        """Replace the content in place: readers keep their file, and no free space is needed."""
        if not (self.is_local and self.is_file()):
            self.write_bytes(content)
            return
        with self.failing("written"), Path(self).open("r+b") as file:
            file.write(content)
            file.truncate()

    def delete(self) -> None:
        """Remove the file, or the folder with all that it holds, if it is there."""
        with self.failing("removed"):
            if self.is_dir():
                self.filesystem.delete_dir(self.path)
            elif self.exists():
                self.filesystem.delete_file(self.path)

    @contextmanager
    def downloaded(self, scratch: Where | None = None) -> Iterator[Path]:
        """The folder on this machine's disk, for the length of the block."""
        if self.is_local:
            yield Path(self)
            return
        with TemporaryDirectory(dir=scratch) as copy:
            with self.failing("read"):
                fs.copy_files(self.path, copy, source_filesystem=self.filesystem)
            yield Path(copy)

    @contextmanager
    def uploading(self, scratch: Where | None = None) -> Iterator[Path]:
        """A folder on this machine's disk. What the block writes there is here when it ends."""
        with self.failing("written"):
            if self.is_local:
                yield Path(self)
                for name in self.sizes():
                    _flush(Path(self, name))
                return
            with TemporaryDirectory(dir=scratch) as copy:
                yield Path(copy)
                fs.copy_files(copy, self.path, destination_filesystem=self.filesystem)

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Keep other processes out, where the storage has locks. Any exit releases the lock."""
        if not self.is_local:
            yield
            return
        with self.failing("written"):
            descriptor = os.open(f"{self.path}/.lock", os.O_CREAT | os.O_RDWR, 0o666)
        try:
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise UsageError(
                    f"{self} is being trained by another process. Wait for it, or leave out "
                    "--resume to start a new run."
                ) from None
            except OSError:
                pass  # Some clusters' file systems are mounted without locks.
            yield
        finally:
            os.close(descriptor)

    @contextmanager
    def failing(self, done: str) -> Iterator[None]:
        """Turn the block's `OSError` into a message that this place cannot be `done`."""
        try:
            yield
        except OSError as error:
            raise StorageError.of(f"{self} cannot be {done}", error) from None

    def _type(self) -> fs.FileType:
        with self.failing("read"):
            return self.filesystem.get_file_info(self.path).type

    def _entries(self, recursive: bool) -> list[fs.FileInfo]:
        if not self.is_dir():
            return []
        with self.failing("read"):
            return self.filesystem.get_file_info(fs.FileSelector(self.path, True, recursive))


def prepare_folder(folder: Path) -> Path:
    """Make sure that files can be written in `folder`, before the work that they are to hold."""
    path = folder.expanduser()
    if path.parts and path.parts[0].endswith(":"):
        raise UsageError(f"{path.parts[0]}//… is a URI. Write to a folder on this machine.")
    try:
        path.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=path).close()
    except OSError as error:
        raise UsageError(f"Cannot write into {folder}: {error.strerror}.") from None
    return path


def _flush(path: Path) -> None:
    """Wait for the disk, or a power cut could leave the file empty."""
    with path.open("rb") as file:
        os.fsync(file.fileno())
