"""PNG files of one frame each, of 8 or 16 bits."""

import logging
import struct
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import imagecodecs
import numpy as np
from numpy.typing import NDArray

from pnp.files.found import Found
from pnp.files.frames import LazyFrames, grey
from pnp.files.planes import stacked
from pnp.storage.errors import blame

MOST_PACKED = 8 * 1032  # pixels in a byte: one bit each, and deflate's limit
_START, _END = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", b"IEND\xaeB`\x82"
logging.getLogger("imagecodecs").addHandler(logging.NullHandler())  # libpng warns before it raises


@dataclass(frozen=True)
class _Plane:
    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def read(self, rows: slice) -> NDArray[Any]:
        return grey(imagecodecs.png_decode(self.path.read_bytes()).reshape(*self.shape, -1)[rows])


def read_pngs(paths: Sequence[Path], found: Found) -> LazyFrames:
    frames = stacked([_plane(path) for path in paths])
    frames[0]  # refuse true colour now, and not in the middle of a run
    return frames


def _plane(path: Path) -> _Plane:
    with blame(path), path.open("rb") as file:
        start, columns, rows, bits = struct.unpack(">16sIIB", file.read(25))
        if start != _START:
            raise ValueError("it is not a PNG file.")
        file.seek(max((size := path.stat().st_size) - 4096, 0))
        if _END not in file.read() or rows * columns > MOST_PACKED * size:
            raise EOFError(f"its {size} bytes do not hold a whole image of {rows} x {columns}")
    return _Plane(path.absolute(), (rows, columns), np.dtype(np.uint16 if bits == 16 else np.uint8))
