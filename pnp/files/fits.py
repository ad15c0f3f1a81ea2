"""FITS, as neutron sources write it. astropy reads the headers; the pixels lie plain behind them."""

import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pnp.files.found import Found
from pnp.files.frames import LazyFrames
from pnp.files.planes import PlainPlane, stacked
from pnp.scan import check_size
from pnp.storage.errors import blame
from pnp_runtime import extras

_TYPES = {8: "u1", 16: ">i2", 32: ">i4", 64: ">i8", -32: ">f4", -64: ">f8"}  # by BITPIX


@dataclass(frozen=True)
class _Plane:
    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    stored: PlainPlane
    scale: float
    zero: float
    blank: int | None  # the stored value of a pixel that has none

    def read(self, rows: slice) -> NDArray[Any]:
        stored = self.stored.read(rows)
        values = stored.astype(self.dtype)
        if self.scale != 1:
            values *= self.scale
        if self.zero:
            values += self.dtype.type(self.zero)  # which wraps round, for unsigned values that were stored as signed
        if self.blank is not None:
            values[stored == self.blank] = np.nan
        return values


def read_fits(paths: Sequence[Path], found: Found) -> LazyFrames:
    """The first image or cube of each file, with its rows in the order in which they are stored."""
    extras.require("astropy", "Reading FITS")
    planes: list[_Plane] = []
    for path in paths:
        with blame(path):
            header, start = _first_image(path)
            planes += (own := _planes(path.absolute(), header, start))
            time = header.get("EXPTIME", header.get("EXPOSURE"))
        if isinstance(time, int | float) and 0 < time < np.inf:
            found.file_times[path] = [time] * len(own)
    return stacked(planes)


def _first_image(path: Path) -> tuple[dict[str, Any], int]:
    """Its header, and where its pixels start."""
    from astropy.io import fits

    with warnings.catch_warnings(action="ignore"), path.open("rb") as file, fits.open(file, memmap=False) as units:
        for unit in units:
            if isinstance(unit, fits.CompImageHDU):
                raise ValueError("its image is compressed in tiles; unpack it with funpack.")
            if unit.is_image and unit.header["NAXIS"] >= 2:
                keys = ("BITPIX", "BSCALE", "BZERO", "BLANK", "EXPTIME", "EXPOSURE")
                header = {key: unit.header[key] for key in keys if key in unit.header}
                return header | {"shape": unit.shape}, unit.fileinfo()["datLoc"]
    raise ValueError("it holds no image.")


def _planes(path: Path, header: dict[str, Any], start: int) -> list[_Plane]:
    shape, stored = tuple(header["shape"]), np.dtype(_TYPES[header["BITPIX"]])
    check_size("frames", shape)
    size, count = math.prod(shape[-2:]) * stored.itemsize, math.prod(shape[:-2])
    if min(shape) < 0 or start + count * size > path.stat().st_size:
        raise EOFError(f"its {path.stat().st_size} bytes do not hold a whole image shaped {shape}")
    scale, zero = float(header.get("BSCALE", 1)), float(header.get("BZERO", 0))
    blank = header.get("BLANK") if stored.kind != "f" else None
    dtype = np.result_type(stored, np.float32)
    if scale == 1 and blank is None and not zero:
        dtype = stored.newbyteorder("=")
    elif scale == 1 and blank is None and stored.kind == "i" and zero == 2 ** (8 * stored.itemsize - 1):
        dtype = np.dtype(f"u{stored.itemsize}")
    plain = (PlainPlane(path, shape[-2:], stored, start + index * size) for index in range(count))
    return [_Plane(path, each.shape, dtype, each, scale, zero, blank) for each in plain]
