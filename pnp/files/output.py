"""Outputs are checked before the work, and appear under their name only when whole."""

import os
import re
import secrets
import shutil
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pnp.storage.errors import listed
from pnp.storage.formats import FOLDER, OUTPUT_FORMATS, TIFF_SUFFIXES, VOLUME_SUFFIXES, ZARR, format_of
from pnp.storage.places import is_fixed

_ZARR_METADATA = (".zattrs", ".zgroup", ".zarray", ".zmetadata")
_OWN = {FOLDER: r"slice_\d{5}\.tif", ZARR: r"\d+|\.z[a-z]+"}  # what an output that is a folder holds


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
        if real.parent.samefile(source) and path.suffix.lower() in TIFF_SUFFIXES:  # a later run would read it
            raise ValueError(f"{path} would lie among the input images; write it outside {source}.")
    if exists and not path.is_file():
        raise ValueError(f"{path} exists and is not a file; choose another name for the output.")
    if exists and not overwrite:
        raise ValueError(f"{path} exists; choose another name, or pass --overwrite.")
    if not os.access(real.parent, os.W_OK):
        raise ValueError(f"{path}: the folder {real.parent} can't be written to; choose another.")


def check_volume(path: str | Path, inputs: Iterable[str | Path], overwrite: bool, names: Collection[str] = ()) -> None:
    """`check_output` for any format. A folder is replaced only if it holds just an earlier output, or `names`."""
    path = Path(path)
    if (kind := format_of(path)) not in OUTPUT_FORMATS:
        suffixes = ", ".join(filter(None, OUTPUT_FORMATS))
        raise ValueError(f"{path}: the output's name must end in {suffixes}, or have no suffix for a folder of slices.")
    if kind not in _OWN or not path.exists():
        return check_output(path, inputs, overwrite, [path.suffix.lower()])
    if not path.is_dir():
        raise ValueError(f"{path} is a file, but this output is a folder; choose another name.")
    places = {place for each in map(Path, inputs) for place in (each.resolve(), each.parent.resolve() / each.name)}
    if any(place.is_relative_to(path.resolve()) for place in places):
        raise ValueError(f"{path} holds the input; choose another folder for the output.")
    present = {each.name for each in path.iterdir() if each.name[0] != "." or each.name in _ZARR_METADATA}
    if others := sorted(name for name in present - {*names} if not re.fullmatch(_OWN[kind], name)):
        raise ValueError(f"{path} holds other files ({listed(others)}); choose a new or empty folder.")
    if present and (kind == ZARR or any(Path(name).suffix.lower() in TIFF_SUFFIXES for name in present)):
        _check_ours(path)
    if present and not overwrite:
        raise ValueError(f"{path} exists; choose another name, or pass --overwrite.")


def _check_ours(folder: Path) -> None:
    """Other programs number their slices and levels as we do, so the names prove nothing."""
    from pnp.storage.metadata import stored_facts

    with suppress(ValueError):
        if "config" in stored_facts(folder):
            return
    raise ValueError(f"{folder} holds another program's volume, or a damaged one; remove it, or choose another name.")


@contextmanager
def staged(output: Path, scratch: Path) -> Iterator[Path]:
    """A file or an empty folder in `scratch`, on the output's disk, that takes its name if the block ends well."""
    kind, final = format_of(output), output.resolve()
    place, old = scratch / f"result{kind}", scratch / "replaced"
    for stale in (place, old):
        shutil.rmtree(stale, ignore_errors=True)
    if kind in _OWN:
        place.mkdir()
    yield place
    for path in filter(Path.is_file, [place, *place.rglob("*")]):
        _sync(path)
    if not final.is_dir():
        place.replace(final)
    elif is_fixed(final):
        old.mkdir()
        _move(final.glob("[!.]*"), old)
        _move(place.iterdir(), final)
    else:
        shutil.copymode(final, place)
        final.replace(old)
        try:
            place.replace(final)
        except BaseException:
            old.replace(final)
            raise
        _move((each for each in old.glob(".*") if each.name not in _ZARR_METADATA), final)  # the user's own


def _move(paths: Iterable[Path], folder: Path) -> None:
    for path in list(paths):
        path.replace(folder / path.name)


def _sync(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file.fileno())  # a network disk may report only now that it is full


@contextmanager
def atomic(path: str | Path) -> Iterator[Path]:
    """A hidden path beside `path`, with the same suffix. It takes the name if the block ends well, or is removed."""
    final = Path(path).resolve()
    temporary = final.with_name(f".partial-{secrets.token_hex(4)}{Path(path).suffix}")
    try:
        yield temporary
        _sync(temporary)
        temporary.replace(final)
    except OSError as error:
        if not error.errno or error.filename not in (None, temporary, str(temporary)):
            raise
        raise OSError(f"{path} was not written: {os.strerror(error.errno)}.") from error
    finally:
        temporary.unlink(missing_ok=True)
