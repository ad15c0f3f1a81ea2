"""How the vector kernels are compiled and cached, and the memory that they like best."""

import hashlib
import logging
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np
from numba import njit
from numba.core.caching import FunctionCache, IndexDataCacheFile, NullCache

CACHE_LINE = 16  # float32 samples

# Without the runtime there is no reference counting in the loops; the kernels allocate nothing.
_compile: Any = partial(njit, error_model="numpy", _nrt=False)
inline = _compile(forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True)


def kernel(function: Callable[..., Any]) -> Any:
    """Compile on first use, to run without the GIL. The function and what it calls must allocate nothing."""
    return cached(_compile(nogil=True)(function))


def cached(compiled: Any) -> Any:
    """Keep a numba function's code on disk until a file in its folder, or in this one, changes.

    numba's own `cache=True` watches only the function's file, and would keep code inlined from an older release.
    """
    try:
        compiled._cache = _FolderCache(compiled.py_func)
    except RuntimeError:  # neither the package's folder nor the user's cache can be written
        compiled._cache = _NoCache()
    return compiled


class _FolderCache(FunctionCache):
    def __init__(self, function: Any) -> None:
        super().__init__(function)
        self.digests = tuple(_digest(Path(file).parent) for file in (function.__code__.co_filename, __file__))
        self._cache_file.__class__ = _KeyedFiles

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        return (*super()._index_key(signature, codegen), self.digests)

    def load_overload(self, signature: Any, context: Any) -> Any:
        found = super().load_overload(signature, context)
        if found is None:
            _announce("They are kept for later runs.")
        return found

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(OSError):  # a full disk costs only the next run's time
            super().save_overload(signature, compiled)


class _KeyedFiles(IndexDataCacheFile):
    """numba numbers its files, so two processes that compile at once can leave one's code under the other's key."""

    def save(self, key: Any, data: Any) -> None:
        name = self._data_name(int(hashlib.sha256(repr(key).encode()).hexdigest()[:16], 16))
        self._save_data(name, data)
        self._save_index(self._load_index() | {key: name})  # an entry that a race loses is only compiled again


class _NoCache(NullCache):
    def load_overload(self, signature: Any, context: Any) -> None:
        _announce("To keep them for later runs, set NUMBA_CACHE_DIR to a folder that you can write to.")


@cache
def _announce(outlook: str) -> None:
    """Once in a process, on stderr unless the program has set up logging."""
    logging.getLogger("pnp").warning("Compiling kernels for this processor, which takes some seconds. %s", outlook)


@cache
def _digest(folder: Path) -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(folder.glob("[!.]*.py")))).hexdigest()


def aligned(allocate: Callable[..., Any], count: int) -> Any:
    """A flat float32 array that starts on a cache line, from `np.zeros` or `np.empty`."""
    spare = allocate(count + CACHE_LINE, np.float32)
    return spare[-spare.ctypes.data // 4 % CACHE_LINE :][:count]
