"""The datasets and attributes of an HDF5 file, whatever layout it follows."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin  # noqa: F401 (registers Blosc, LZ4, bitshuffle and Zstandard)
import numpy as np
from numpy.typing import NDArray

from pnp.files.errors import blame
from pnp.files.frames import Box, LazyFrames
from pnp.scan import MAX_FRAMES


def open_hdf5(path: Path) -> h5py.File:
    # Without a chunk cache a slab of rows reads those rows and not whole frames. Locks fail on many network disks.
    return h5py.File(path, "r", rdcc_nbytes=0, locking="best-effort")


def text(value: Any) -> str | None:
    """A string attribute or dataset, which writers store as str or bytes, alone or in an array."""
    if value is None:
        return None
    parts = np.ravel(value[()] if isinstance(value, h5py.Dataset) else value)
    return ":".join(part.decode(errors="replace") if isinstance(part, bytes) else str(part) for part in parts).strip()


def unit_of(dataset: h5py.Dataset) -> str | None:
    return text(dataset.attrs.get("units", dataset.attrs.get("unit")))


def find(group: h5py.Group, name: str) -> h5py.Dataset | None:
    """The dataset, or None if there is none. A link to a dataset that is missing is an error that names it."""
    if isinstance(found := group.get(name), h5py.Dataset):
        return found
    steps = name.strip("/").split("/")
    for count in range(1, len(steps) + 1):
        link = group.get(prefix := "/" * name.startswith("/") + "/".join(steps[:count]), getlink=True)
        if not isinstance(group.get(prefix), h5py.Group):
            if isinstance(link, h5py.ExternalLink | h5py.SoftLink):
                target = f"{link.path} in {link.filename}" if isinstance(link, h5py.ExternalLink) else link.path
                raise ValueError(f"{prefix} links to {target}, which is missing; put it back, or name another dataset.")
            break
    return None


def numbers(dataset: h5py.Dataset) -> NDArray[np.float64]:
    """A small dataset, such as one value for each frame."""
    if dataset.dtype.kind not in "iuf" or not 0 < (dataset.size or 0) <= MAX_FRAMES:
        raise ValueError(f"{dataset.name} holds {dataset.dtype} shaped {dataset.shape}, not a list of numbers.")
    return np.asarray(dataset[()], np.float64)


def quantity(group: h5py.Group, name: str, scale: Callable[[str | None], float | None], default: str = "") -> Any:
    """A positive setting such as a pixel size, or None if it is missing, a placeholder or in no known unit."""
    dataset = group.get(name)
    if not isinstance(dataset, h5py.Dataset) or dataset.dtype.kind not in "iuf" or not dataset.size:
        return None
    value = abs(float(numbers(dataset).flat[0])) * (scale(unit_of(dataset) or default) or 0)
    return value if 0 < value < np.inf else None


def lazy(dataset: h5py.Dataset) -> LazyFrames:
    read = partial(_read, Path(dataset.file.filename).absolute(), dataset.name)
    return LazyFrames(dataset.shape or (), dataset.dtype.newbyteorder("="), read)


def _read(path: Path, name: str, box: Box) -> NDArray[Any]:
    with blame(path), open_hdf5(path) as file:
        return file[name][box]
