"""Write a stack in the format that its output's name asks for."""

import json
import math
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from pnp.config.storing import INTEGERS, TypeOptions
from pnp.files.output import check_output, check_volume, staged
from pnp.files.volumes import write_volume
from pnp.findings import Finding
from pnp.images.encoding import check_scalable, fitted_encoding, kept_encoding
from pnp.images.stack import FLOATS, Encoded, Encoding, Stack
from pnp.scan import Frames
from pnp.storage.formats import FOLDER, NIFTI_SUFFIXES, VOLUME_SUFFIXES, ZARR, format_of

ZARR_COLUMN = 100_000  # bytes for each column: a row of 64 x 64 chunks of each level, encoded and compressed
SLICE_PIXEL = 24  # bytes, for a slice, its encoding and its copy


def check_target(output: Path, stack: Stack, dtype: str, overwrite: bool) -> None:
    """Refuse an output that would destroy something, or that does not suit the stack or the type."""
    inputs = [*stack.paths, *({stack.paths[0].parent} if len(stack.paths) > 1 and not stack.dicom else ())]
    if stack.dicom and len(stack.paths) == 1 and format_of(output) == ".dcm":
        check_output(output, inputs, overwrite, [".dcm"])
    else:
        check_volume(output, inputs, overwrite, _names(stack))
    if format_of(output) in NIFTI_SUFFIXES and not stack.regular:
        raise ValueError(f"{output} can't hold slices that are unevenly spaced or not parallel; name a folder.")
    if dtype in INTEGERS and _is_dicom(output, stack):
        raise ValueError(f"DICOM keeps its own type; leave out --dtype {dtype}, or name another format.")
    if dtype in INTEGERS:
        check_scalable(output)
    _plain_encoding(output, stack, dtype)


def writing_needs(output: Path, shape: tuple[int, ...], dtype: str) -> tuple[int, int]:
    """The most bytes of memory and of disk that `write_stack` takes."""
    size = math.prod(shape) * {"uint8": 1, "uint16": 2}.get(dtype, 4)
    memory = SLICE_PIXEL * shape[1] * shape[2]
    return (max(memory, ZARR_COLUMN * shape[2]), size * 4 // 3) if format_of(output) == ZARR else (memory, size)


def write_stack(
    output: Path, slices: Frames, like: Stack, options: TypeOptions, settings: dict[str, Any], scratch: Path
) -> list[Finding]:
    """Write (z, y, x) `slices` with the metadata of `like`. Nothing appears under the name until all are in.

    They are gathered in `scratch`, a folder on the output's disk that its owner clears even after a kill.
    """
    encoding, findings = _plain_encoding(output, like, options.dtype), list[Finding]()
    if options.dtype in INTEGERS:
        encoding, findings = fitted_encoding(slices, options.dtype, options.value_range, like.units)
    write = _write_dicom if _is_dicom(output, like) else _WRITERS[format_of(output)]
    with staged(output, scratch) as place:
        write(place, Encoded(slices, like, encoding, like.header(settings, encoding)))
    return findings


def _plain_encoding(output: Path, stack: Stack, dtype: str) -> Encoding:
    """Where the values have no say in it. DICOM files each keep their own way."""
    keep = dtype == "input" and stack.encoding.dtype.kind in "iu" and not _is_dicom(output, stack)
    return kept_encoding(output, stack.encoding) if keep else FLOATS


def _write_file(path: Path, volume: Encoded) -> None:
    if volume.like.flat and path.suffix == ".npy":  # its rows then take the place of slices
        write_volume(path, replace(volume.header, shape=volume.header.shape[1:]), volume)
    else:
        write_volume(path, volume.header, volume)


def _write_tiffs(folder: Path, volume: Encoded) -> None:
    for index, (name, image) in enumerate(zip(_names(volume.like), volume, strict=True)):
        write_volume(folder / name, volume.header.of_slice(index), [image])


def _write_nifti(path: Path, volume: Encoded) -> None:
    from pnp.images.nifti import write_nifti

    write_nifti(path, volume)


def _write_zarr(path: Path, volume: Encoded) -> None:
    from pnp.images.ome_zarr import write_zarr

    write_zarr(path, volume)


def _write_dicom(place: Path, volume: Encoded) -> None:
    from pnp.images.dicom import write_series

    told = json.loads(volume.header.facts["config"])
    told["weights"] = told["weights"] and Path(told["weights"]).name  # these files travel, so they name no folder
    targets = [place / name for name in _names(volume.like)] if place.is_dir() else [place]
    write_series(volume.like, volume.slices, targets, f"Denoised by pnp-ct: {json.dumps(told)}"[:1024])


_WRITERS: dict[str, Callable[[Path, Encoded], None]] = {
    **dict.fromkeys(VOLUME_SUFFIXES, _write_file),
    **dict.fromkeys(NIFTI_SUFFIXES, _write_nifti),
    ZARR: _write_zarr,
    FOLDER: _write_tiffs,
}


def _is_dicom(output: Path, stack: Stack) -> bool:
    return bool(stack.dicom) and format_of(output) in (FOLDER, ".dcm")


def _names(stack: Stack) -> list[str]:
    """Of the files in a folder: the input's, if it has one for each slice."""
    if stack.dicom or len(stack.paths) == len(stack.slices) > 1:
        return [
            path.name if stack.dicom or path.suffix.lower()[:4] == ".tif" else f"{path.stem}.tif"
            for path in stack.paths
        ]
    return [f"slice_{index:05}.tif" for index in range(len(stack.slices))]
