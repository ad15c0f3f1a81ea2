"""Outputs are checked before the work, and appear under their name only when whole."""

import os
import secrets
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from pnp.storage.formats import VOLUME_SUFFIXES

_NEVER_FRAMES = (".h5", ".hdf5", ".npy", ".png", ".toml")  # a later run on the folder will not take these for input


def check_output(
    path: str | Path, inputs: Iterable[str | Path], overwrite: bool, suffixes: Collection[str] = VOLUME_SUFFIXES
) -> None:
    """Refuse an output that would destroy something or could not be written. `inputs` are files and folders."""
    path = Path(path)
    if path.suffix.lower() not in suffixes:
        raise ValueError(f"{path}: the output's name must end in {', '.join(suffixes)}.")
    if not path.parent.is_dir():
        raise ValueError(f"{path}: the folder {path.parent} does not exist; create it first.")
    exists, real = path.exists(), path.resolve()
    for source in filter(Path.exists, map(Path, inputs)):
        if exists and path.samefile(source):
            raise ValueError(f"{path} is an input; choose another name for the output.")
        if real.parent.samefile(source) and path.suffix.lower() not in _NEVER_FRAMES:
            raise ValueError(f"{path} would lie among the input images; write it outside {source}.")
    if exists and not path.is_file():
        raise ValueError(f"{path} exists and is not a file; choose another name for the output.")
    if exists and not overwrite:
        raise ValueError(f"{path} exists; choose another name, or pass --overwrite.")
    if not os.access(real.parent, os.W_OK):
        raise ValueError(f"{path}: the folder {real.parent} can't be written to; choose another.")


@contextmanager
def atomic(path: str | Path) -> Iterator[Path]:
    """A hidden path beside `path`, with the same suffix. It takes the name if the block ends well, or is removed."""
    final = Path(path).resolve()
    temporary = final.with_name(f".partial-{secrets.token_hex(4)}{Path(path).suffix}")
    try:
        yield temporary
        with temporary.open("r+b") as file:
            os.fsync(file.fileno())  # a network disk may report only now that it is full
        temporary.replace(final)
    except OSError as error:
        if not error.errno or error.filename not in (None, temporary, str(temporary)):
            raise
        raise OSError(f"{path} was not written: {os.strerror(error.errno)}.") from error
    finally:
        temporary.unlink(missing_ok=True)
