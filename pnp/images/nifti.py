"""NIfTI volumes. The file's axes i, j and k are x, y and z, so nothing is turned or resampled on the way in or out."""

import logging
import math
import os
from pathlib import Path
from typing import Any

import nibabel
import numpy as np
from nibabel.openers import ImageOpener

from pnp.files.frames import Box, LazyFrames
from pnp.images.stack import Encoded, Encoding, Stack
from pnp.scan import check_size
from pnp.storage.errors import blame

_COMMENT = b"pnp-ct\n"
_MILLIMETRES = {"meter": 1000, "micron": 0.001}  # files that name no unit are in mm, by custom
logging.getLogger("nibabel.global").setLevel(logging.CRITICAL)  # it prints what it then raises


def read_nifti(path: Path) -> Stack:
    """The volume in a .nii or .nii.gz file."""
    # A compressed file stays open, or each slice would be unpacked from the start.
    image: Any = nibabel.load(path.absolute(), mmap=False, keep_file_open=path.suffix.lower() == ".gz")
    values, header = image.dataobj, image.header
    if values.dtype.kind not in "iuf" or len(image.shape) < 2 or set(image.shape[3:]) - {1}:
        raise ValueError(f"it holds {values.dtype} shaped {image.shape}; save one volume of real numbers.")
    shape = (*image.shape, 1)[2::-1]
    check_size("slices", shape)
    if (size := _unpacked_size(path)) < (needed := values.offset + values.dtype.itemsize * math.prod(shape)):
        raise EOFError(f"it has {size} of its {needed} bytes")
    volume = values.reshape(shape[::-1])

    def read(box: Box) -> np.ndarray:
        with blame(path):
            return np.ascontiguousarray(volume[:, :, box[0]].T[:, *box[1:]])

    sizes = np.array([*header.get_zooms(), 1][2::-1], float)
    unit = header.get_xyzt_units()[0]
    measured = (np.isfinite(sizes) & (sizes > 0)).all() and (unit != "unknown" or (sizes != 1).any())
    return Stack(
        slices=LazyFrames(shape, np.dtype(np.float32), read),
        paths=[path],
        encoding=Encoding(values.dtype.newbyteorder("="), (float(values.slope), float(values.inter))),
        flat=len(image.shape) == 2,
        voxel_size=tuple((sizes * _MILLIMETRES.get(unit, 1)).tolist()) if measured else (1.0, 1.0, 1.0),
        length_unit="mm" if measured else "pixel",
        nifti=header,
    )


def write_nifti(path: Path, volume: Encoded) -> None:
    """Placed in space as the stack that it is like. What NIfTI has no field for goes into a comment."""
    header = _header(volume) if volume.like.nifti is None else volume.like.nifti.copy()
    header.set_data_dtype(volume.encoding.dtype)
    header.set_slope_inter(*volume.encoding.scaling or ())
    header.extensions[:] = [each for each in header.extensions if not each.content.startswith(_COMMENT)]
    header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", _COMMENT + volume.header.text.encode()))
    header.set_data_offset(0)  # so that nibabel finds the place, after any extensions
    header["descrip"] = b"Written by pnp-ct"
    with ImageOpener(str(path), "wb") as file:
        header.write_to(file)
        file.write(bytes(header.get_data_offset() - file.tell()))
        for image in volume:
            file.write(image.astype(header.get_data_dtype(), copy=False).tobytes())


def _header(volume: Encoded) -> Any:
    like = volume.like
    shape, affine = like.slices.shape[::-1], like.affine
    if affine is None:  # the reconstruction's own frame, which is right-handed as RAS is
        affine = nibabel.affines.from_matvec(np.diag(like.voxel_size[::-1]), volume.header.origin[::-1])
    header: Any = nibabel.Nifti1Header() if max(shape) < 2**15 else nibabel.Nifti2Header()
    header.set_data_shape(shape)
    header.set_xyzt_units("mm" if like.length_unit == "mm" else "unknown")
    header.set_sform(affine, "scanner")
    upright = affine.copy()  # the qform can't hold a tilted gantry's shear, so it keeps each slice's own plane
    normal = np.cross(affine[:3, 0], affine[:3, 1])
    upright[:3, 2] = normal * (normal @ affine[:3, 2]) / (normal @ normal)
    header.set_qform(upright, "scanner")
    return header


def _unpacked_size(path: Path) -> int:
    """Reading a compressed file to its end also tests its checksum, which reading slices would not."""
    with ImageOpener(str(path)) as file:
        return int(file.seek(0, os.SEEK_END))
