"""Compiling kernels with Numba, and keeping them between runs without ever running a stale one.

Numba's own cache notices a change to a kernel's file, but not to the kernels and constants that it
uses from others. It refuses to start where nothing can be written, and its index is spoiled when
two processes add to it at once.
"""

import hashlib
import inspect
import pickle
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numba
from numba.core import serialize
from numba.core.caching import FunctionCache


def compiler(sources: Path, **options: Any) -> Callable[..., Any]:
    """A decorator like `njit(**options)`, whose results are kept while `sources` is unchanged.

    That folder must hold all that a kernel uses from outside its own file. It is read now, with
    the code itself, since a later edit would not be what this process compiles.
    """
    digest = hashlib.sha256(numba.__version__.encode())
    for file in sorted(sources.rglob("[!.]*.py")):
        digest.update(hashlib.sha256(file.read_bytes()).digest())

    def compile_lazily(function: Callable) -> Any:
        kernel: Any = numba.njit(**options)(function)
        version = hashlib.sha256(digest.digest() + Path(inspect.getfile(function)).read_bytes())
        # With nowhere to write, each process compiles for itself.
        with suppress(RuntimeError):
            kernel._cache = _Cache(function, version.hexdigest()[:16])
        return kernel

    return compile_lazily


class _Cache(FunctionCache):
    """In the folder that Numba chooses: beside the source, or else in the user's cache."""

    def __init__(self, function: Callable, version: str) -> None:
        super().__init__(function)
        name = f"{function.__module__}.{function.__name__}"
        self._cache_file = _Files(Path(self.cache_path), name, version)


class _Files:
    """A file for each of a kernel's signatures, named after it, so that no index is needed."""

    def __init__(self, folder: Path, name: str, version: str) -> None:
        self.folder, self.name, self.version = folder, name, version

    def load(self, key: Any) -> Any:
        with suppress(OSError):
            content = self._file(key).read_bytes()
            # Damaged machine code would crash every start. It is compiled again, and replaced.
            if hashlib.sha256(content[32:]).digest() == content[:32]:
                return pickle.loads(content[32:])
        return None

    def save(self, key: Any, compiled: Any) -> None:
        content, draft = serialize.dumps(compiled), self.folder / f".{uuid.uuid4().hex}.draft"
        with suppress(OSError):  # On a full disk, the kernel runs all the same.
            try:
                draft.write_bytes(hashlib.sha256(content).digest() + content)
                draft.replace(self._file(key))
            finally:
                draft.unlink(missing_ok=True)
            self.flush(but=self.version)

    def flush(self, but: str | None = None) -> None:
        for file in self.folder.glob(f"{self.name}-*.kernel"):
            if file.name.split("-")[1] != but:
                file.unlink(missing_ok=True)

    def _file(self, key: Any) -> Path:
        """`key` holds the types of the arguments, the processor's features, and the bytecode."""
        signature = hashlib.sha256(repr(key).encode()).hexdigest()[:16]
        return self.folder / f"{self.name}-{self.version}-{signature}.kernel"


kernel = compiler(Path(__file__).parent)
inlined_kernel = compiler(Path(__file__).parent, inline="always")
