"""Write a processed stack: as one volume, or as files named like those it came from."""

import json
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from pnp.files.output import check_output
from pnp.files.volumes import volume_writer
from pnp.images.stack import FLOATS, NIFTI_SUFFIXES, UNSCALED, Encoding, Stack, is_nifti
from pnp.scan import Frames
from pnp.storage.errors import listed
from pnp.storage.formats import VOLUME_SUFFIXES


def check_target(output: Path, stack: Stack, overwrite: bool) -> None:
    """Refuse an output that would destroy something or that does not suit the stack. No suffix means a folder."""
    if not _is_folder(output):
        inputs = [*stack.paths, *({stack.paths[0].parent} if len(stack.paths) > 1 and not stack.dicom else ())]
        one_dicom = bool(stack.dicom) and len(stack.paths) == 1
        suffixes = (*VOLUME_SUFFIXES, *NIFTI_SUFFIXES, *[".dcm"] * one_dicom)
        check_output(output, inputs, overwrite, [output.suffix.lower()] if is_nifti(output) else suffixes)
        if is_nifti(output) and not stack.regular:
            raise ValueError(f"{output} can't hold slices that are unevenly spaced or not parallel; name a folder.")
    elif not output.exists():
        check_output(output, (), overwrite, [""])
    elif not output.is_dir():
        raise ValueError(f"{output} is a file; name a folder, or a file that ends in {', '.join(VOLUME_SUFFIXES)}.")
    elif any(output.samefile(folder) for folder in {each.parent for p in stack.paths for each in (p, p.resolve())}):
        raise ValueError(f"{output} holds the input; choose another folder for the output.")
    elif present := {path.name for path in output.iterdir() if path.name[0] != "."}:
        if others := sorted(present - {*_names(stack)}):
            raise ValueError(f"{output} holds other files ({listed(others)}); choose a new or empty folder.")
        if not overwrite:
            raise ValueError(f"{output} exists; choose another name, or pass --overwrite.")


def choose_encoding(output: Path, stack: Stack, dtype: str) -> Encoding:
    """How the output will hold its values. `dtype` is "float32" or "input"; DICOM files each keep their own way."""
    given = stack.encoding
    if dtype == "float32" or given.dtype.kind not in "iu" or _is_dicom(output, stack):
        return FLOATS
    if given.scaling is None:
        raise ValueError("The input's slices have no one slope and intercept to keep; leave out --dtype input.")
    if given.scaling == UNSCALED or is_nifti(output) or output.suffix.lower() in (".h5", ".hdf5"):
        return given
    if output.suffix.lower() == ".npy":
        raise ValueError(f"{output} has no place for the input's scaling; name a .tif, .h5 or .nii file.")
    slope, intercept = given.scaling  # ImageJ calibrates only unsigned numbers, and stores signed ones so itself
    return Encoding(np.dtype(np.uint16), (slope, intercept - 2**15 * slope)) if given.dtype == np.int16 else given


def write_stack(
    output: Path, slices: Frames, like: Stack, encoding: Encoding, settings: dict[str, Any], scratch: Path
) -> None:
    """Write (z, y, x) `slices` with the metadata of `like`. Nothing appears under the name until all are in.

    They are gathered in `scratch`, a folder on the output's disk that its owner clears even after a kill.
    """
    encoded = (encoding.encode(slices[index]) for index in range(slices.shape[0]))
    with _staged(output, scratch) as place:
        if _is_dicom(output, like):
            from pnp.images.dicom import write_series

            # These files travel, so they do not say where on this computer the weights lie.
            told = settings | {"weights": settings["weights"] and Path(settings["weights"]).name}
            targets = [place / name for name in _names(like)] if place.is_dir() else [place]
            write_series(like, slices, targets, f"Denoised by pnp-ct: {json.dumps(told)}"[:1024])
        elif place.is_dir():
            for name, image in zip(_names(like), encoded, strict=True):
                _write_volume(place / name, [image], 1, like, encoding, settings)
        elif is_nifti(output):
            from pnp.images.nifti import write_nifti

            write_nifti(place, encoded, like, encoding)
        else:
            _write_volume(place, encoded, slices.shape[0], like, encoding, settings)


def _write_volume(
    path: Path, slices: Iterable[np.ndarray], count: int, like: Stack, encoding: Encoding, settings: dict[str, Any]
) -> None:
    flat = like.flat and path.suffix.lower() == ".npy"  # its rows then take the place of slices
    with volume_writer(
        path,
        (count, *like.slices.shape[1:])[flat:],
        voxel_size=like.voxel_size,
        units=like.units,
        length_unit=like.length_unit,
        center=like.center,
        config=json.dumps(settings),
        dtype=encoding.dtype.newbyteorder("<").str,
        scaling=None if encoding.scaling == UNSCALED else encoding.scaling,
    ) as write:
        for image in slices:
            write(image if flat else image[None])


def _is_dicom(output: Path, stack: Stack) -> bool:
    return bool(stack.dicom) and (_is_folder(output) or output.suffix.lower() == ".dcm")


def _is_folder(output: Path) -> bool:
    return output.is_dir() or not output.suffix


def _names(stack: Stack) -> list[str]:
    if stack.dicom or len(stack.paths) == len(stack.slices) > 1:
        return [
            path.name if stack.dicom or path.suffix.lower()[:4] == ".tif" else f"{path.stem}.tif"
            for path in stack.paths
        ]
    return [f"slice_{index:05}.tif" for index in range(len(stack.slices))]


@contextmanager
def _staged(output: Path, scratch: Path) -> Iterator[Path]:
    """A file or folder that takes the output's name, or whose files move into that folder, if the block ends well."""
    final, place = output.resolve(), scratch / f"result{'' if _is_folder(output) else _suffix(output)}"
    if _is_folder(output):
        shutil.rmtree(place, ignore_errors=True)
        place.mkdir()
    try:
        yield place
    except OSError as error:
        if isinstance(error.__cause__, OSError) and str(place) in str(error):  # it names the hidden file
            raise error.__cause__ from None
        raise
    if final.is_dir():
        for path in list(place.iterdir()):
            path.replace(final / path.name)
    else:
        place.replace(final)


def _suffix(output: Path) -> str:
    return ".nii.gz" if output.name.lower().endswith(".nii.gz") else output.suffix.lower()
