"""The text that files hold beside their values."""

import io
import json
import logging
import os
import re
import struct
from contextlib import suppress
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import tifffile

from pnp.storage.errors import blame
from pnp.storage.formats import FOLDER, NIFTI_SUFFIXES, TIFF_SUFFIXES, ZARR, check_version, format_of

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # what it only logs the readers raise


def stored_config(path: Path) -> str:
    """The JSON text of the settings that made an output."""
    if not (facts := stored_facts(path)).get("config"):
        raise ValueError("it holds no config; give a TOML file, or an output of pnp that is not .npy.")
    check_version(facts.get("format_version"))
    return facts["config"]


def stored_facts(path: Path) -> dict[str, str]:
    """What an output of any format says about the run that made it."""
    path.stat()
    if (kind := format_of(path)) == ZARR:
        return json.loads(file.read_bytes()) if (file := path / ".zattrs").is_file() else {}
    if kind in NIFTI_SUFFIXES:
        import nibabel

        header: Any = nibabel.load(path).header
        return _lines("\n".join(each.content.decode(errors="replace") for each in header.extensions if each.code == 6))
    if kind in (*TIFF_SUFFIXES, FOLDER):
        first = min(path.glob("[!.]*.[tT][iI][fF]*"), default=None) if path.is_dir() else path
        return described(first)[0] if first else {}
    if not h5py.is_hdf5(path):
        return {}
    with open_hdf5(path) as root:
        keys = ("config", "format_version", "scan_digest", "fitted")
        return {key: hdf5_text(root["volume"], key) for key in keys if "volume" in root}


def _lines(text: str) -> dict[str, str]:
    return dict(re.findall(r"^(\w+) = (.+)$", text, re.MULTILINE))


def open_hdf5(path: Path) -> h5py.File:
    """For reading. HDF5 opens a file that this process has open, a linked one too, only if told to lock it alike."""
    access = h5py.h5p.create(h5py.h5p.FILE_ACCESS)
    access.set_file_locking(*_locking(path.resolve()))
    access.set_cache(0, 521, 0, 0.75)  # without a chunk cache, a slab of rows reads those rows and not whole frames
    try:
        return h5py.File(h5py.h5f.open(os.fsencode(path), h5py.h5f.ACC_RDONLY, access))
    except OSError as error:
        if isinstance(error, BlockingIOError) or "already open for write" in str(error):
            raise ValueError("another program is writing it, or never closed it; wait, or run h5clear -s.") from None
        raise


def _locking(path: Path) -> tuple[int, int]:
    """Whether to lock, and whether to go on where locks fail, as on many network disks. As the caller has, if so."""
    own, beside = [], []
    for file in h5py.h5f.get_obj_ids(types=h5py.h5f.OBJ_FILE):
        with suppress(ValueError, RuntimeError):  # another thread has closed it
            other, way = Path(os.fsdecode(file.name)).resolve(), file.get_access_plist().get_file_locking()
            own += [way] * (other == path)
            beside += [way] * other.is_relative_to(path.parent)
    return min(own or beside or [(1, 1)])


def hdf5_text(dataset: h5py.Dataset | h5py.Group, attribute: str | None = None) -> str:
    """A dataset's string or that of its attribute, stored as str or bytes, alone or in an array. Empty if absent."""
    if attribute and attribute not in dataset.attrs:
        return ""
    with _CheckedHeaps(dataset.file.filename) as stream, h5py.File(stream, "r") as file:
        parts = np.ravel(file[dataset.name].attrs[attribute] if attribute else file[dataset.name][()])
    return ":".join(part.decode(errors="replace") if isinstance(part, bytes) else str(part) for part in parts).strip()


class _CheckedHeaps(io.FileIO):
    """Strings lie in "global heaps". HDF5 walks a damaged one for ever, deaf to Ctrl-C, so walk each first."""

    def readinto(self, buffer: Any, /) -> int:
        start, head = self.tell(), self.read(16)
        if head.startswith(b"GCOL"):
            left = int.from_bytes(head[8:], "little") - 16
            while left >= 16:
                index, size = struct.unpack("<H6xQ", self.read(16))
                size = 16 + size + -size % 8 if index else size  # object 0 is the free space, with its header
                if not 16 <= size <= left:
                    raise OSError("a heap of strings is broken")
                self.seek(size - 16, io.SEEK_CUR)
                left -= size
        self.seek(start)
        return super().readinto(buffer)


def imagej_text(value: object) -> str:
    """ImageJ's description is ASCII, with escapes for other letters."""
    return re.sub(r"\\u([\dA-Fa-f]{4})", lambda code: chr(int(code[1], 16)), str(value))


def described(path: Path) -> tuple[dict[str, str], list[Any], list[str]]:
    """From ImageJ's or OME's metadata: the `key = value` lines, the (z, y, x) voxel sizes if any, and their units."""
    with blame(path), tifffile.TiffFile(path) as tiff:
        imagej, ome, (across, down) = tiff.imagej_metadata or {}, tiff.ome_metadata, tiff.pages.first.resolution
    if ome:
        image = tifffile.xml2dict(ome)["OME"]["Image"]
        image = image[0] if isinstance(image, list) else image
        pixels, info = image["Pixels"], image.get("Description")
        axes = [f"PhysicalSize{axis}" for axis in "ZYX"]
        axes = [axis if axis in pixels else axes[2] for axis in axes]
        sizes = [pixels.get(axis, 0) for axis in axes]
        named = [pixels.get(f"{axis}Unit", "um") for axis in axes]
    else:
        sizes, info = [1 / (down or 1), 1 / (across or 1)], imagej.get("Info")
        sizes = [abs(imagej.get("spacing", 1)), *sizes] if imagej else []  # ImageJ leaves out a spacing of 1
        named = [imagej_text(imagej.get(key, imagej.get("unit"))) for key in ("zunit", "yunit", "unit")]
    return _lines(str(info)), sizes, named
