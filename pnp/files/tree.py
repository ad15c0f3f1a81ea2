"""A scan among the named arrays of an HDF5 or MATLAB file."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from pnp.files import hdf5, units
from pnp.files.angle_lists import ANGLE_WORDS
from pnp.files.found import Found, role, words
from pnp.files.frames import joined
from pnp.scan import MAX_FRAMES, Frames
from pnp.storage.errors import listed
from pnp.storage.metadata import hdf5_text

_QUANTITY = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?) *(\D*)", re.I)  # as in "10x" or "6.5 um"
_NOT_FRAMES = re.compile(r"[xyz]_pixel_offset|data_offset|gain_setting|\w+_errors?")  # NXdetector's maps


@dataclass
class Tree:
    """Arrays by their paths, which are joined by "/" and have none in front."""

    arrays: dict[str, Any]
    dangling: dict[str, str]  # links that lead nowhere, and their targets
    found: Found
    file: h5py.File | None = None

    def named(self, option: str) -> str | None:
        """The path that an option names, if it is in this file. MATLAB's dots are taken for slashes."""
        name = (getattr(self.found.options, option) or "").strip("/")
        for path in (name, name.replace(".", "/")):
            self.refuse_dangling(link for link in self.dangling if f"{path}/".startswith(f"{link}/"))
            if path in self.arrays:
                self.found.taken.add(option)
                return path
        return None

    def refuse_dangling(self, links: Iterable[str]) -> None:
        for link in links:
            raise ValueError(f"{link} links to {self.dangling[link]}, which is missing; put it back.")

    def shape(self, path: str) -> tuple[int, ...]:
        """An array's shape, or () if it does not hold numbers."""
        array = self.arrays[path]
        return (array.shape or ()) if array.dtype.kind in "iuf" else ()

    def attribute(self, path: str, name: str) -> str:
        return hdf5_text(self.arrays[path], name) if isinstance(self.arrays[path], h5py.Dataset) else ""

    def unit(self, path: str) -> str:
        return self.attribute(path, "units") or self.attribute(path, "unit")

    def text(self, path: str) -> str:
        """A word or two, or a number as text. Empty if there is none."""
        array = self.arrays.get(path)
        return hdf5_text(array) if isinstance(array, h5py.Dataset) and array.size == 1 else ""

    def frames(self, path: str) -> Frames:
        array = self.arrays[path]
        if not self.shape(path):
            raise ValueError(f"{path} holds {array.dtype} shaped {array.shape}, not frames of real numbers.")
        return hdf5.lazy(array, self.found.sources) if isinstance(array, h5py.Dataset) else array

    def numbers(self, path: str) -> NDArray[np.float64]:
        """A small array, such as one value for each frame."""
        array = self.arrays[path]
        if (
            array.dtype.kind not in "iuf"
            or array.shape is None
            or not 0 < np.prod(array.shape, dtype=float) <= MAX_FRAMES
        ):
            raise ValueError(f"{path} holds {array.dtype} shaped {array.shape}, not a list of numbers.")
        return np.asarray(self.frames(path)[...] if array.shape else array[()], np.float64)

    def setting(self, path: str, spellings: dict[float, str] | None = None) -> float | None:
        """The size of a setting, in mm or keV if `spellings` is given. None if it is missing, zero or in doubt."""
        if path not in self.arrays or self.arrays[path].shape in (None, (0,)):
            return None
        if self.arrays[path].dtype.kind in "iuf":
            value, unit = abs(float(self.numbers(path).flat[0])), self.unit(path)
        elif written := _QUANTITY.fullmatch(self.text(path).replace(",", ".")):
            value, unit = abs(float(written[1])), written[2] or self.unit(path)
        else:
            return None
        if not 0 < value < np.inf:
            return None
        if spellings is None:
            return value
        if not unit and value < 1e-3:  # SI is Data Exchange's default, but larger bare numbers are often mm, um or keV
            unit = "m" if spellings is units.MILLIMETRES else "J"
            self.found.notes.append(f"{path} = {value:g} has no unit and was taken to be in {unit}.")
        if scale := units.factor(spellings, unit):
            return value * scale
        self.found.notes.append(f"{path} = {value:g} has no known unit and was not used.")
        return None

    def length(self, path: str) -> float | None:
        """In mm, if it has a unit. Few runs need it, so there is no note where it has none."""
        known = path in self.arrays and units.factor(units.MILLIMETRES, self.unit(path))
        return self.setting(path, units.MILLIMETRES) if known else None

    def pixel_size(self, pattern: str) -> tuple[float, float] | None:
        """(row, column) in mm, from the paths that `pattern` gives for y and x."""
        width = self.setting(pattern.format("x"), units.MILLIMETRES)
        return (self.setting(pattern.format("y"), units.MILLIMETRES) or width, width) if width else None

    def pixels_in(self, path: str) -> float | None:
        """How many pixels the unit of a length at the sample is. None if that or the pixels' size is not known."""
        fields, options = self.found.fields, self.found.options
        size = options.pixel_size or fields.get("pixel_size")
        if size is None or not (scale := units.factor(units.MILLIMETRES, self.unit(path))):
            return None
        return scale / np.min(size) * fields.get("source_to_detector", 1) / fields.get("source_to_axis", 1)

    def near(self, anchor: str, paths: Iterable[str] | None = None) -> list[str]:
        """The paths in the same top group as `anchor`, or in none, the closest to it first."""
        top, groups = anchor.split("/")[0], [f"{group}/" for group in PurePosixPath("/", anchor).parents]
        kept = [
            path
            for path in (self.arrays if paths is None else paths)
            if path != anchor and ("/" not in anchor or "/" not in path or path.startswith(f"{top}/"))
        ]
        return sorted(kept, key=lambda path: -sum(map(f"/{path}".startswith, groups)))

    def distinct(self, paths: Iterable[str]) -> list[str]:
        """The first of the paths that lead to each array."""
        firsts: dict[Any, str] = {}
        for path in paths:
            firsts.setdefault(self.arrays[path] if isinstance(self.arrays[path], h5py.Dataset) else path, path)
        return list(firsts.values())


def sibling(path: str, name: str) -> str:
    return path[: path.rfind("/") + 1] + name


def find_projections(tree: Tree) -> str:
    """The array that is named, or that a standard marks, or else the only one that could be the projections."""
    if path := tree.named("projections"):
        return path
    stacks = [path for path in tree.arrays if sum(count > 1 for count in tree.shape(path)) > 1]
    stacks.sort(key=lambda path: ("instrument" not in path, "detector" not in path))
    if name := tree.found.options.projections:
        raise ValueError(f"it holds no {name}; its images are {listed(tree.distinct(stacks))}.")
    if "exchange/data" in tree.arrays:
        return "exchange/data"
    if "volume" in stacks and tree.attribute("volume", "config"):
        raise ValueError("it is a reconstructed volume, not a scan; to repeat its run, give it as --config.")
    plain = [path for path in stacks if not role(path.partition("/")[2] or path) and not _is_map(path)]
    keyed = [path for path in plain if sibling(path, "image_key") in tree.arrays and len(tree.shape(path)) > 2]
    choices = tree.distinct(keyed or [path for path in plain if len(tree.shape(path)) > 2])
    if not choices:
        links = [link for link in tree.dangling if link.endswith("data") or "/" not in link]
        tree.refuse_dangling(sorted(links, key=lambda link: sibling(link, "image_key") not in tree.arrays))
        choices = tree.distinct(plain)
    if len(choices) != 1:
        raise ValueError(f"name its projections with --projections; its images are {listed(choices or stacks)}.")
    tree.found.notes.append(f"The projections are {choices[0]}.")
    return choices[0]


def find_references(tree: Tree, anchor: str) -> dict[str, list[str]]:
    """Store the flats and darks that are named, or are called so and are shaped like the projections."""
    chosen = {}
    for key in ("flats", "darks"):
        if getattr(tree.found.options, key):
            paths = [path] if (path := tree.named(key)) else []
        elif key in tree.found.fields:  # the file has marked them
            continue
        else:
            called = [path for path in tree.near(anchor, [*tree.arrays, *tree.dangling]) if role(path, anchor) == key]
            tree.refuse_dangling(p for p in called if p in tree.dangling and "data" in p.rpartition("/")[2])
            images = [path for path in called if path in tree.arrays and len(tree.shape(path)) > 1]
            images = [path for path in images if not _is_map(path) and not _is_empty_or_gain(tree, path)]
            paths = tree.distinct(path for path in images if set(tree.shape(path)) & set(tree.shape(anchor)) - {1})
            if paths and anchor != "exchange/data":
                tree.found.notes.append(f"The {key} are {listed(paths)}.")
        if paths:
            tree.found.fields[key] = joined([tree.frames(path) for path in paths])
            chosen[key] = paths
    return chosen


def _is_map(path: str) -> bool:
    return bool(_NOT_FRAMES.fullmatch(path.rpartition("/")[2]))


def _is_empty_or_gain(tree: Tree, path: str) -> bool:
    """areaDetector makes the datasets of flats and darks that were not taken. NXdetector's `flatfield` is near 1."""
    if 0 in tree.shape(path) or (isinstance(array := tree.arrays[path], h5py.Dataset) and hdf5.is_unwritten(array)):
        return True
    return path.endswith("/flatfield") and len(tree.shape(path)) == 2 and 0.5 < np.median(tree.frames(path)[:]) < 2


def find_angles(tree: Tree, anchor: str, standard: str) -> None:
    """Store the angles that are named, or are called `standard`, or else are called like angles and fit the views."""
    if tree.found.options.angles:
        paths = [path] if (path := tree.named("angles")) else []
    else:
        nearby = tree.near(anchor, [*tree.arrays, *tree.dangling])
        called = [path for path in nearby if path.rpartition("/")[2] == standard] or [
            path for path in nearby if ANGLE_WORDS & set(words(path)) - set(words(anchor)) and not role(path, anchor)
        ]
        called = [path for path in called if not {"min", "max"} & set(words(path))]
        lists = [path for path in called if path in tree.arrays and max(tree.shape(path), default=0) > 1]
        paths = [path for path in lists if max(tree.shape(path)) in tree.shape(anchor) or path.endswith(standard)]
        paths = [path for path in paths if np.ptp(tree.numbers(path)) != 0]
        if not paths:
            tree.refuse_dangling(path for path in called if path in tree.dangling)
        elif not paths[0].endswith(standard):
            tree.found.notes.append(f"The angles are {paths[0]}.")
    if paths:
        path = paths[0]
        label = tree.unit(path) or units.angle_unit_in(path)
        tree.found.fields["angles"] = units.radians(tree.numbers(path).squeeze(), label, tree.found)
