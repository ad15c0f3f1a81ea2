"""The pages of TIFF files as one stack. Headers are checked at once; pixels are read on demand, on all cores."""

import io
import math
import struct
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray

from pnp.files import units
from pnp.files.frames import LazyFrames, grey, picked
from pnp.files.planes import PlainPlane, stacked
from pnp.scan import check_size
from pnp.storage.errors import blame
from pnp.storage.formats import TIFF_SUFFIXES
from pnp.storage.metadata import imagej_text


@dataclass(frozen=True)
class _Plane:
    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype[Any]  # in the file's byte order
    start: int | None  # of its pixels, if they lie there plain and in one run
    page: int  # the offset of its page's header
    index: int  # in that page: tifffile saves a stack of three or four as the colour planes of one

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def read(self, rows: slice) -> NDArray[Any]:
        if self.start is None:
            return _decode(self, rows)
        return PlainPlane(self.path, self.shape, self.dtype, self.start).read(rows)


def read_tiffs(paths: Sequence[Path]) -> LazyFrames:
    """(frame, row, column), or (view, step, row, column) for one file that declares two leading axes."""
    planes: list[_Plane] = []
    model = None
    for path in paths:
        with blame(path):
            if model and _around(path, planes[0]) == model:  # a tenth of the time that parsing takes
                planes.append(replace(planes[0], path=path.absolute()))
                continue
            with _open(path) as tiff:
                planes += _planes(tiff, path.absolute())
                coloured = tiff.pages.first.shaped[-1] > 1
                declared = tiff.series[0].shape if len(paths) == 1 and (tiff.is_imagej or tiff.is_shaped) else ()
            if path == paths[0] and coloured:  # refuse true colour now, and not in the middle of a run
                _decode(planes[0], slice(0, planes[0].shape[0]))
            if len(planes) == 1 and planes[0].start:
                model = _around(path, planes[0])
    frames = stacked(planes)
    if not coloured and len(declared) == 4 and math.prod(declared[:2]) == len(planes) and 1 not in declared[:2]:
        return picked(frames, np.arange(len(planes)).reshape(declared[:2]))
    return frames


def calibration(path: Path) -> float | None:
    """The pixel width in mm that was set in ImageJ. Other resolutions, inches and centimetres, are for printing."""
    if path.suffix.lower() not in TIFF_SUFFIXES:
        return None
    with blame(path), _open(path) as tiff:
        unit = imagej_text((tiff.imagej_metadata or {}).get("unit"))
        scale, resolution = units.factor(units.MILLIMETRES, unit), tiff.pages.first.resolution[0]
        return scale / resolution if scale and scale <= 1 and resolution > 0 else None


def _around(path: Path, plane: _Plane) -> tuple[bytes, bytes, int]:
    """The bytes before and after the place of a plain plane's pixels, and the file's size."""
    with path.open("rb", buffering=0) as file:
        before = file.read(plane.start or 0)
        file.seek(plane.nbytes, io.SEEK_CUR)
        return before, file.read(2**20), file.seek(0, io.SEEK_END)


def _open(path: Path) -> tifffile.TiffFile:
    return tifffile.TiffFile(path, is_ome=False)  # OME metadata would pull in other files


def _planes(tiff: tifffile.TiffFile, path: Path) -> list[_Plane]:
    planes, seen, offset = [], set[int](), tiff.pages.first.offset
    file, layout = tiff.filehandle, tiff.tiff
    while offset:  # tifffile's own walk stops quietly at a broken link, which would lose views
        if offset in seen or offset >= file.size:
            raise EOFError(f"the pages break off after {len(seen)}")
        page = _page(tiff, offset) if seen else tiff.pages.first
        seen.add(offset)
        if not page.is_reduced or len(seen) == 1:
            planes += _page_planes(page, path, file.size)
        file.seek(offset)
        (tags,) = struct.unpack(layout.tagnoformat, file.read(layout.tagnosize))
        file.seek(tags * layout.tagsize, 1)
        (offset,) = struct.unpack(layout.offsetformat, file.read(layout.offsetsize))
    first, promised = planes[0], (tiff.imagej_metadata or {}).get("images", 1)
    if len(planes) == 1 and first.start and first.start + promised * first.nbytes <= file.size:  # ImageJ's, past 4 GB
        check_size("pages", (promised, *first.shape))
        planes = [replace(first, start=first.start + index * first.nbytes) for index in range(promised)]
    if len(planes) < promised:
        raise EOFError(f"it holds {len(planes)} of its {promised} images")
    if len(shapes := {plane.shape for plane in planes}) > 1:
        raise ValueError(f"its pages differ in shape: {sorted(shapes)[:3]}.")
    return planes


def _page(tiff: tifffile.TiffFile, offset: int) -> tifffile.TiffPage:
    tiff.filehandle.seek(offset)
    return tifffile.TiffPage(tiff, index=0)


def _page_planes(page: tifffile.TiffPage, path: Path, file_size: int) -> list[_Plane]:
    count, depth, rows, columns, colours = page.shaped
    rgb = colours in (3, 4) and page.photometric == tifffile.PHOTOMETRIC.RGB  # grey if its channels prove to be alike
    if (colours != 1 and not rgb) or depth != 1 or page.dtype is None or page.dtype.kind not in "iuf":
        raise ValueError(f"it holds {page.dtype} shaped {page.shape}; save the frames as grey values, not colour.")
    check_size("pages", (count, rows, columns))
    end = max(start + size for start, size in zip(page.dataoffsets, page.databytecounts, strict=True))
    plain = page.is_final
    if max(end, page.dataoffsets[0] + page.nbytes * plain) > file_size or len(page.dataoffsets) < math.prod(
        page.chunked
    ):
        raise EOFError(f"its {file_size} bytes do not hold a whole page of {rows} x {columns}")
    dtype = page.dtype.newbyteorder(page.parent.byteorder)
    starts = [
        page.dataoffsets[0] + index * page.nbytes // count if plain and not rgb else None for index in range(count)
    ]
    return [_Plane(path, (rows, columns), dtype, start, page.offset, index) for index, start in enumerate(starts)]


def _decode(plane: _Plane, rows: slice) -> NDArray[Any]:
    """Some rows of a compressed or RGB plane, from only the strips that hold them."""
    with _open(plane.path) as tiff:
        page = _page(tiff, plane.page)
        if page.is_tiled:
            return grey(page.asarray(maxworkers=1).reshape(-1, *plane.shape, page.shaped[-1])[plane.index, rows])
        height, strips = page.rowsperstrip, []
        for strip in range(rows.start // height, (rows.stop - 1) // height + 1):
            strip += plane.index * -(-plane.shape[0] // height)
            tiff.filehandle.seek(page.dataoffsets[strip])
            values = page.decode(tiff.filehandle.read(page.databytecounts[strip]), strip, jpegtables=page.jpegtables)[0]
            strips.append(np.asarray(values).reshape(-1, plane.shape[1], page.shaped[-1]))
        return grey(np.concatenate(strips)[rows.start % height :][: rows.stop - rows.start])
