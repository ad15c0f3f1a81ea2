"""Volumes as HDF5, TIFF or .npy. Each is a header around one run of values, so slabs stream straight in."""

import io
import math
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import h5py
import numpy as np
import tifffile
from numpy.typing import ArrayLike, NDArray

from operators.checks import lengths
from pnp import __version__
from pnp.files.output import atomic, check_output
from pnp.storage.formats import FORMAT_VERSION

CLASSIC_TIFF_BYTES = 2**32 - 2**25  # 32-bit offsets, less room for the page headers


@dataclass(frozen=True)
class Header:
    """All that a volume's file holds besides the values."""

    shape: tuple[int, ...]
    voxel_size: tuple[float, ...]
    length_unit: str
    facts: dict[str, Any]
    dtype: str = "<f4"

    @classmethod
    def of(
        cls,
        shape: Sequence[int],
        *,
        voxel_size: Any,
        units: str,
        length_unit: str,
        center: float | None,
        config: str,
        dtype: str = "<f4",
        scaling: tuple[float, float] | None = None,
        origin: tuple[float, ...] | None = None,
        scan_digest: str | None = None,
        fitted: str | None = None,
    ) -> Self:
        """`length_unit` is "mm" or "pixel", `units` is that of the values, and `config` is JSON text.

        `dtype` is little-endian. `scaling` is the slope and the intercept that turn stored integers into values.
        """
        facts: dict[str, Any] = {"units": units, "center": center, "format_version": FORMAT_VERSION, "config": config}
        facts |= {"origin": origin, "scan_digest": scan_digest, "fitted": fitted}
        facts |= dict(zip(("scale_factor", "add_offset"), scaling or (), strict=False))
        known = {name: fact for name, fact in facts.items() if fact is not None}
        return cls(tuple(map(int, shape)), lengths("voxel_size", voxel_size, 3), length_unit, known, dtype)

    @property
    def nbytes(self) -> int:
        return np.dtype(self.dtype).itemsize * math.prod(self.shape)

    @property
    def origin(self) -> NDArray[np.float64]:
        """The first voxel's centre, (z, y, x). Unless it is known, the volume's middle is at 0."""
        return np.array(self.facts.get("origin", (1 - np.array(self.shape)) / 2 * self.voxel_size), np.float64)

    @property
    def text(self) -> str:
        """For formats that have no attributes."""
        return "\n".join(f"{key} = {value}" for key, value in (self.facts | {"length_unit": self.length_unit}).items())

    def of_slice(self, index: int) -> Self:
        origin = self.origin + np.array([index * self.voxel_size[0], 0, 0])
        return replace(self, shape=(1, *self.shape[1:]), facts=self.facts | {"origin": tuple(origin.tolist())})

    def write(self, file: io.BufferedRandom, suffix: str) -> int:
        """Write all but the values, and give the offset at which they belong."""
        return _STARTS[suffix.lower()](file, self)


@contextmanager
def volume_writer(path: str | Path, shape: Sequence[int], **facts: Any) -> Iterator[Callable[[ArrayLike], None]]:
    """A function that takes the (z, y, x) volume's slabs in order. The file appears when the last one is in."""
    path, header = Path(path), Header.of(shape, **facts)
    check_output(path, (), overwrite=True)
    needed, free = header.nbytes, shutil.disk_usage(path.resolve().parent).free
    if needed > free:
        raise OSError(f"{path} needs {needed / 1e6:.0f} MB, but its disk has {free / 1e6:.0f} MB free.")
    written = 0

    def write(slab: ArrayLike) -> None:
        nonlocal written
        values = np.ascontiguousarray(slab, header.dtype)
        if values.shape[1:] != header.shape[1:] or written + len(values) > header.shape[0]:
            raise ValueError(f"{path}: a slab shaped {values.shape} at slice {written} does not fit {header.shape}.")
        file.write(values.data)
        written += len(values)

    with atomic(path) as temporary, temporary.open("w+b") as file:
        file.seek(header.write(file, path.suffix))
        yield write
        if written < header.shape[0]:
            raise ValueError(f"{path} was not written: only {written} of its {header.shape[0]} slices were given.")


def write_volume(path: Path, header: Header, slices: Iterable[ArrayLike]) -> None:
    """Straight into `path`, for a caller that gives it its name afterwards."""
    with path.open("w+b") as file:
        file.seek(header.write(file, path.suffix))
        for image in slices:
            file.write(np.ascontiguousarray(image, header.dtype).data)


def _start_hdf5(file: io.BufferedRandom, header: Header) -> int:
    allocate = h5py.h5p.create(h5py.h5p.DATASET_CREATE)
    allocate.set_alloc_time(h5py.h5d.ALLOC_TIME_EARLY)
    with h5py.File(file, "w") as root:
        volume = root.create_dataset("volume", header.shape, header.dtype, dcpl=allocate, fill_time="never")
        volume.attrs.update(header.facts, voxel_size=header.voxel_size, length_unit=header.length_unit)
        if header.length_unit == "mm":
            volume.attrs["element_size_um"] = np.multiply(header.voxel_size, 1000)  # Fiji's HDF5 plugin and ilastik
        root.attrs.update(default="entry", creator=f"pnp-ct {__version__}")
        plot = root.create_group("entry/data")
        root["entry"].attrs.update(NX_class="NXentry", default="data")
        plot.attrs.update(NX_class="NXdata", signal="volume", axes=["z", "y", "x"])
        plot["volume"] = volume
        for axis, (name, count, size) in enumerate(zip("zyx", header.shape, header.voxel_size, strict=True)):
            plot[name] = header.origin[axis] + np.arange(count) * size
            plot[name].attrs["units"] = header.length_unit
            plot.attrs[f"{name}_indices"] = axis
        return int(volume.id.get_offset())


def _start_tiff(file: io.BufferedRandom, header: Header) -> int:
    depth, height, width = header.voxel_size
    metadata: dict[str, Any] = {"axes": "ZYX"}
    big = header.nbytes > CLASSIC_TIFF_BYTES or np.dtype(header.dtype).char not in "BHhf"
    if big:  # ImageJ's own format has no BigTIFF variant and few types, and Fiji opens those through Bio-Formats
        metadata["Description"] = header.text
        for axis, size in zip("ZYX", header.voxel_size, strict=True):
            metadata |= {f"PhysicalSize{axis}": size, f"PhysicalSize{axis}Unit": header.length_unit}
    else:
        metadata |= {"spacing": depth, "unit": header.length_unit, "Info": header.text}
        if "scale_factor" in (facts := header.facts):  # as ImageJ's straight-line calibration
            units = re.sub(r"[^ -~]", lambda letter: f"\\u{ord(letter[0]):04X}", facts["units"])  # it must be ASCII
            metadata |= {"cf": 0, "c0": facts["add_offset"], "c1": facts["scale_factor"], "vunit": units}
    with tifffile.TiffWriter(file, bigtiff=big, ome=big, imagej=not big, byteorder="<") as tiff:
        place = tiff.write(
            shape=header.shape,
            dtype=header.dtype,
            photometric="minisblack",
            resolution=(1 / width, 1 / height),
            resolutionunit="none",
            metadata=metadata,
            returnoffset=True,
        )
    assert place is not None
    return place[0]


def _start_npy(file: io.BufferedRandom, header: Header) -> int:
    np.lib.format.write_array_header_1_0(file, {"descr": header.dtype, "fortran_order": False, "shape": header.shape})
    return file.tell()


_STARTS = {".h5": _start_hdf5, ".hdf5": _start_hdf5, ".tif": _start_tiff, ".tiff": _start_tiff, ".npy": _start_npy}
