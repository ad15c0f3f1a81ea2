"""OME-Zarr. Version 0.4 is written, since every viewer opens it, and 0.4 and 0.5 are read."""

import itertools
from pathlib import Path
from typing import Any

import numpy as np
import torch
import zarr
from numpy.typing import NDArray
from zarr.storage import LocalStore

from pnp import __version__
from pnp.files.frames import Box, LazyFrames
from pnp.images.stack import Encoded
from pnp.storage.errors import blame, listed

CHUNK = 64  # voxels a side
_CREATOR = "pnp-ct"
Placement = tuple[list[float], list[float], list[str]]  # the voxel's sizes, the first one's centre, and their units


def open_zarr(path: Path, select: str | None) -> tuple[LazyFrames, int, dict[str, str], Placement]:
    """The finest level, or the array `select`; its chunks' depth, its attributes and its place in space."""
    root: Any = zarr.open(LocalStore(path.absolute(), read_only=True), mode="r")
    stated = dict(root.attrs)
    image = (stated.get("ome", stated).get("multiscales") or [{}])[0]
    levels = {each["path"]: each for each in image.get("datasets", ())}
    name = select.strip("/") if select else next(iter(levels), "")
    if not isinstance(array := root.get(name) if name and isinstance(root, zarr.Group) else root, zarr.Array):
        raise ValueError(f"it has no image {name or 'of its own'}; name one of {listed(sorted(root))} with --select.")
    if "pickle" in repr((array.filters, array.compressors)).lower():
        raise ValueError("its chunks are pickled, and reading those could run any code.")
    if str(stated.get("creator")).startswith(_CREATOR) and array.nchunks_initialized < array.nchunks:
        raise EOFError(
            f"it has {array.nchunks_initialized} of its {array.nchunks} chunks"
        )  # the others would read as 0
    placement = _placement(image, levels[name], array.shape) if name in levels else ([], [], [])

    def read(box: Box) -> NDArray[Any]:
        with blame(path):
            return np.asarray(array[box])

    frames = LazyFrames(array.shape, array.dtype.newbyteorder("="), read)
    return (
        frames,
        (1, 1, 1, *array.chunks)[-3],
        {k: str(v) for k, v in (stated | dict(array.attrs)).items()},
        placement,
    )


def _placement(image: dict[str, Any], level: dict[str, Any], shape: tuple[int, ...]) -> Placement:
    axes = [axis if isinstance(axis, dict) else {"name": axis} for axis in image.get("axes", "tczyx")]
    space = [place for place, axis in enumerate(axes) if axis.get("type") == "space" or axis["name"] in ("z", "y", "x")]
    if several := [axis["name"] for at, axis in enumerate(axes) if at not in space and shape[at] > 1]:
        raise ValueError(f"it holds several images along {listed(several)}; save one grey volume.")
    steps = [step for each in (level, image) for step in each.get("coordinateTransformations", ())]
    sizes, first = np.ones(len(axes)), np.zeros(len(axes))
    for step in steps:
        sizes, first = sizes * step.get("scale", 1), first * step.get("scale", 1) + step.get("translation", 0)
    units = [str(axes[place].get("unit")) for place in space]
    return sizes[space].tolist(), first[space].tolist(), (units[:1] * 3 + units)[-3:]


def write_zarr(path: Path, volume: Encoded) -> None:
    """Each level is the mean of 2 x 2 x 2 voxels of the one before. The last is a single chunk."""
    header, shapes = volume.header, [volume.header.shape]
    while len(shapes) < 2 or max(shapes[-1]) > CHUNK:
        shapes.append(tuple(-(-count // 2) for count in shapes[-1]))
    scaling = {key: header.facts[key] for key in ("scale_factor", "add_offset") if key in header.facts}
    root: Any = zarr.create_group(LocalStore(path), zarr_format=2)
    arrays = [
        root.create_array(
            str(level),
            shape=shape,
            dtype=header.dtype,
            chunks=tuple(min(count, CHUNK) for count in shape),
            compressors={"id": "zstd", "level": 1},  # Blosc would read past the end of a truncated chunk
            chunk_key_encoding={"name": "v2", "separator": "/"},
            attributes=scaling | {"_ARRAY_DIMENSIONS": ["z", "y", "x"]},
            config={"write_empty_chunks": True},
        )
        for level, shape in enumerate(shapes)
    ]

    def filled(level: int, z: int, y: int) -> NDArray[np.float32]:
        """Write one row of chunks, after the four rows of the finer level that make it, and give its values."""
        box = np.s_[z : z + CHUNK, y : y + CHUNK]
        if level == 0:
            values = volume.slices[box]
        else:
            depth, height, width = shapes[level]
            values = np.empty((min(CHUNK, depth - z), min(CHUNK, height - y), width), np.float32)
            for down, across in itertools.product(*(range(0, count, CHUNK // 2) for count in values.shape[:2])):
                part = np.s_[down : down + CHUNK // 2, across : across + CHUNK // 2]
                values[part] = _halved(filled(level - 1, 2 * (z + down), 2 * (y + across)))
        arrays[level][box] = volume.encoding.encode(values)
        return values

    with zarr.config.set({"async.concurrency": torch.get_num_threads()}):
        coarsest = volume.encoding.encode(filled(len(shapes) - 1, 0, 0))
    described = {"multiscales": [_multiscale(volume, shapes)], "omero": _window(coarsest)}
    root.attrs.update(header.facts | described | {"creator": f"{_CREATOR} {__version__}"})


def _halved(values: NDArray[np.float32]) -> NDArray[np.float32]:
    """Along each axis, the means of pairs. An odd last voxel stays as it is."""
    for axis in range(3):
        line = values.swapaxes(0, axis)
        pairs = len(line) // 2
        means = line[::2].copy("K")
        means[:pairs] += line[1::2]
        means[:pairs] *= 0.5
        values = means.swapaxes(0, axis)
    return values


def _multiscale(volume: Encoded, shapes: list[tuple[int, ...]]) -> dict[str, Any]:
    finest, datasets = np.array(volume.header.voxel_size), []
    for level, size in enumerate(finest * np.cumprod([[1, 1, 1], *np.minimum(shapes[:-1], 2)], 0)):
        first = volume.header.origin + (size - finest) / 2  # a coarse voxel lies in the middle of its fine ones
        steps = [{"type": "scale", "scale": size.tolist()}, {"type": "translation", "translation": first.tolist()}]
        datasets.append({"path": str(level), "coordinateTransformations": steps})
    unit = {"unit": "millimeter"} if volume.header.length_unit == "mm" else {}
    axes = [{"name": name, "type": "space"} | unit for name in "zyx"]
    return {"version": "0.4", "name": "volume", "type": "mean", "axes": axes, "datasets": datasets}


def _window(stored: NDArray[Any]) -> dict[str, Any]:
    """The grey window with which viewers open it."""
    finite = stored[np.isfinite(stored)]
    low, high = (float(finite.min()), float(finite.max())) if finite.size else (0.0, 0.0)
    high = high if high > low else low + 1
    window = {"start": low, "end": high, "min": 2 * low - high, "max": 2 * high - low}
    return {"channels": [{"color": "FFFFFF", "active": True, "window": window}], "rdefs": {"model": "greyscale"}}
