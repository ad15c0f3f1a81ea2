"""The folder in which a run keeps its unfinished work."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import filelock
import numpy as np
from numpy.typing import DTypeLike

from pnp import __version__
from pnp.storage.errors import listed
from pnp.storage.formats import FORMAT_VERSION
from pnp.storage.places import is_fixed
from pnp.streaming.disk import DiskArray
from pnp.streaming.memory import size_text

JOURNAL, LOCK = "journal.json", "lock"


@dataclass
class Workspace:
    """Scratch arrays, and in `done` how far the run has come. With an `identity`, a later run can take it up."""

    folder: Path
    identity: dict[str, Any] | None = None  # all that the result depends on
    done: dict[str, Any] = field(default_factory=dict)
    files: dict[str, dict[str, int]] = field(default_factory=dict)  # for each entry of `done`, its files' sizes

    def array(self, name: str, shape: tuple[int, ...], dtype: DTypeLike = "<f4") -> DiskArray:
        """The array of that name, as far as it was written before."""
        array = DiskArray(self.folder / name, tuple(shape), np.dtype(dtype))
        array.path.touch()
        self.reserve(array.nbytes, array.path)
        return array

    def reserve(self, needed: int, *begun: Path) -> None:
        """Refuse work whose files will not fit on the disk. Those that are `begun` hold some of it already."""
        needed -= sum(512 * getattr(path.stat(), "st_blocks", 0) for path in begun)  # Windows does not count them
        if needed > (free := shutil.disk_usage(self.folder).free):
            raise OSError(
                f"The run needs {size_text(needed)} in {self.folder.parent}, which has {size_text(free)} free."
            )

    def record(self, written: list[DiskArray], **progress: Any) -> None:
        """Note progress, once the arrays that hold it are safe."""
        sizes = {each.path.name: each.path.stat().st_size for each in written}
        files = self.files | dict.fromkeys(progress, sizes)
        if self.identity is not None:
            for array in written:
                array.sync()
            journal = {"identity": self.identity, "done": self.done | progress, "files": files}
            replace_file(self.folder / JOURNAL, json.dumps(journal).encode())
        self.done, self.files = self.done | progress, files

    def journal(self) -> dict[str, Any]:
        """What an earlier run recorded. Empty if that, or a file that it relies on, was deleted or cut short."""
        with suppress(FileNotFoundError, json.JSONDecodeError):
            journal = json.loads((self.folder / JOURNAL).read_bytes())
            sizes = [each for files in journal.get("files", {}).values() for each in files.items()]
            if all((self.folder / name).stat().st_size >= size for name, size in sizes):
                return dict(journal)
        return {}

    def take_up(self) -> None:
        """Go on from the journal if it is this run's, or else empty the folder."""
        self.folder.mkdir(exist_ok=True)
        if (journal := self.journal()) and journal["identity"] == self.identity:
            self.done, self.files = journal["done"], journal["files"]
            return
        self.end()
        for stale in self.folder.iterdir():
            if stale.is_dir():
                shutil.rmtree(stale)
            elif stale.name != LOCK:
                stale.unlink()

    def end(self) -> None:
        """From here on there is nothing to resume."""
        (self.folder / JOURNAL).unlink(missing_ok=True)


def replace_file(path: Path, content: bytes) -> None:
    """After a kill, `path` holds the old content or the new."""
    with (following := path.with_suffix(".next")).open("wb") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    following.replace(path)


def stamps(paths: Iterable[str | Path | None]) -> str:
    """A digest that changes with the name, the size or the time of any of these that is a file."""
    files = [Path(path) for path in paths if path and Path(path).is_file()]
    facts = [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in files]
    return hashlib.sha256(repr(facts).encode()).hexdigest()


@contextmanager
def resumable(output: Path, identity: dict[str, Any], overwrite: bool) -> Iterator[Workspace]:
    """The workspace of `output`. It outlasts the block only if it holds recorded work and was not ended."""
    final = output.resolve()
    folder = (final if is_fixed(final) else final.parent) / f".{final.name}.partial"
    folder.mkdir(exist_ok=True)
    try:
        lock = filelock.FileLock(folder / LOCK).acquire(blocking=False)
    except filelock.Timeout:
        raise ValueError(f"Another run is writing {output}; wait for it, or choose another name.") from None
    with lock:
        space = Workspace(folder, now := json.loads(json.dumps(identity | {"version": [__version__, FORMAT_VERSION]})))
        before = space.journal().get("identity", now)
        if before != now and not overwrite:
            changed = sorted(key for key in before | now if before.get(key) != now.get(key))
            raise ValueError(
                f"An unfinished run of {output} can't be resumed, because these changed: {listed(changed)}. "
                "Restore them, or pass --overwrite to start again."
            )
        space.take_up()
        try:
            yield space
        except OSError as error:
            if not error.errno or (error.filename and not Path(error.filename).is_relative_to(folder)):
                raise
            way_out = " The same command resumes it." if (folder / JOURNAL).exists() else ""
            raise OSError(f"{output} was not written: {os.strerror(error.errno)}.{way_out}") from error
        finally:
            if not (folder / JOURNAL).exists():
                shutil.rmtree(folder, ignore_errors=True)
