"""What a scan's compression means for reading a few rows of it."""

from pathlib import Path

import h5py
import tifffile

from pnp.files import hdf5
from pnp.scan import Scan
from pnp.storage.metadata import open_hdf5

THIN = 16  # rows; a compressed piece no taller than this wastes little


def packed_by_frame(scan: Scan) -> bool:
    """Whether a few rows can't be read without decompressing many more."""
    if not (scan.options.axes or "view").startswith("view"):
        return False
    kinds = {path.suffix.lower(): path for path in reversed(scan.sources) if path.is_file()}
    files = {*kinds.values(), *(path for path in scan.sources[:8] if path.is_file())}
    return any(_tallest_piece(path, scan.projections.shape[-2:]) > THIN for path in files)


def _tallest_piece(path: Path, detector: tuple[int, ...]) -> int:
    """The most rows of a frame that a file compresses together."""
    if path.suffix.lower() in (".tif", ".tiff"):
        with tifffile.TiffFile(path) as tiff:
            return 0 if tiff.pages.first.compression == 1 else tiff.pages.first.chunks[0]
    if path.suffix.lower() == ".png":
        return detector[0]
    if not h5py.is_hdf5(path):
        return 0
    with open_hdf5(path) as file:
        stacks = [each for each in hdf5.datasets(file)[0].values() if (each.shape or ())[-2:] == detector]
        return max((each.chunks[-2] for each in stacks if each.id.get_create_plist().get_nfilters()), default=0)
