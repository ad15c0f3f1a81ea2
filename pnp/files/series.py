"""Numbered image files, sorted into series whose names differ only in their numbers."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from pnp.files.fits import read_fits
from pnp.files.found import Found
from pnp.files.frames import LazyFrames, picked
from pnp.files.png import read_pngs
from pnp.files.raw import read_raw
from pnp.files.tiffs import read_tiffs
from pnp.storage.errors import listed
from pnp.storage.formats import TIFF_SUFFIXES

# By their suffixes. A folder's scan is in the first format that has a series, since previews lie beside the data.
IMAGE_READERS: dict[tuple[str, ...], Callable[[Sequence[Path], Found], LazyFrames]] = {
    TIFF_SUFFIXES: lambda paths, _: read_tiffs(paths),
    (".fits", ".fit", ".fts"): read_fits,
    (".raw", ".bin"): read_raw,
    (".png",): read_pngs,
}
_NUMBER = re.compile(r"((?:(?<![^_ /])-)?[0-9]+(?:\.[0-9]+)?)")  # a hyphen is a minus only after a separator


@dataclass(frozen=True, eq=False)
class Series:
    name: str  # the path within the scan's folder, with # for each number
    paths: list[Path]  # in the order of acquisition
    counter: NDArray[np.float64] | None = None  # each view's number
    steps: int | None = None

    def frames(self, found: Found) -> LazyFrames:
        frames = read_images(self.paths, found)
        if self.steps and len(frames) == len(self.paths):
            return picked(frames, np.arange(len(frames)).reshape(-1, self.steps))
        return frames


def read_images(paths: Sequence[Path], found: Found) -> LazyFrames:
    """The frames of files of one format. With a suffix that names none, that is raw."""
    suffix = paths[0].suffix.lower()
    return next((read for suffixes, read in IMAGE_READERS.items() if suffix in suffixes), read_raw)(paths, found)


def image_files(paths: Iterable[Path], suffixes: tuple[str, ...] = TIFF_SUFFIXES) -> list[Path]:
    """Those of `paths` that are files of a format and not hidden, as macOS's ._ files are."""
    return [path for path in paths if path.suffix.lower() in suffixes and path.name[0] != "." and not path.is_dir()]


def grouped(paths: Iterable[Path], root: Path) -> dict[str, list[Path]]:
    """The files by their names within `root`, without the suffix and with # for each number."""
    groups: dict[str, list[Path]] = {}
    spellings: dict[str, str] = {}
    for path in sorted(paths):
        name = _NUMBER.sub("#", _stem(path, root))
        groups.setdefault(spellings.setdefault(name.lower(), name), []).append(path)
    return groups


def ordered(name: str, paths: list[Path], root: Path) -> Series:
    """One group in numeric order. Two numbers that form a grid are the view and the phase step."""
    columns = zip(*(_NUMBER.findall(_stem(path, root)) for path in paths), strict=True)
    table = np.array([*map(_exact, columns)], np.float64).reshape(-1, len(paths)).T  # (file, number)
    if len(paths) > len(rows := np.unique(table, axis=0)):
        twice = rows[np.argmax(np.unique(table, axis=0, return_counts=True)[1])]
        same = [path.name for path, row in zip(paths, table, strict=True) if (row == twice).all()]
        raise ValueError(f"{listed(same)} have the same number; move all but one away.")
    values = {place: each for place, column in enumerate(table.T) if len(each := np.unique(column)) > 1}
    counters = [place for place, each in values.items() if len(each) == len(paths)]
    if counters:
        view = min(counters, key=lambda place: abs(np.median(np.diff(values[place])) - 1))
        return Series(name, [paths[index] for index in np.argsort(table[:, view])], values[view])
    if len(values) == 2:
        before = name.lower().split("#")
        step, view = sorted(values, key=lambda p: (not re.search(r"(step|ps|phase)\W?_?$", before[p]), len(values[p])))
        steps = len(values[step])
        if len(paths) >= 0.75 * steps * len(values[view]) and (np.diff(values[step]) == 1).all():
            numbers, counts = np.unique(table[:, view], return_counts=True)
            if steps < 3 and step < view:
                raise ValueError(f"{name} are two scans; choose one with --projections and a pattern.")
            if short := [f"{number:g}" for number in numbers[counts < steps]]:
                raise ValueError(f"of {name}, view {listed(short)} lacks some of its {steps} steps; remove its others.")
            return Series(name, [paths[index] for index in np.lexsort(table.T[[step, view]])], numbers, steps)
    return Series(name, [paths[index] for index in np.lexsort([np.zeros(len(paths)), *table.T[::-1]])])


def _stem(path: Path, root: Path) -> str:
    return path.as_posix().removeprefix(f"{root.as_posix()}/").removesuffix(path.suffix)


def _exact(numbers: Sequence[str]) -> Sequence[str]:
    """A date that runs into the counter makes more digits than a float holds. Those that all share can go."""
    alike = len({(len(each), each[:-15]) for each in numbers}) == 1 and all(map(str.isdigit, numbers))
    return [each[-15:] for each in numbers] if alike else numbers
