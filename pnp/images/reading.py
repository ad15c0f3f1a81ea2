"""Open slices in any of the supported formats. Headers are read at once, and values on demand."""

import fnmatch
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pnp.files import hdf5, units
from pnp.files.frames import Box, LazyFrames, read_npy
from pnp.files.series import grouped, image_files, ordered
from pnp.files.tiffs import read_tiffs
from pnp.images.calibration import Calibration, stated_calibration, tiff_calibration
from pnp.images.stack import Encoding, Stack
from pnp.scan import check_size
from pnp.storage.errors import blame, listed
from pnp.storage.formats import NIFTI_SUFFIXES, TIFF_SUFFIXES, ZARR, format_of
from pnp.storage.metadata import described, hdf5_text, open_hdf5, stored_facts
from pnp_runtime import extras

_HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf", ".nxs", ".nx")
_ZARR_MARKS = (".zgroup", ".zarray", "zarr.json")


def read_stack(path: str | Path, select: str | None = None) -> Stack:
    """The slices in a file or folder. `select` names a dataset, a pattern of TIFF files or a DICOM series."""
    path = Path(path)
    with blame(path):
        path.stat()
        suffix = format_of(path)
        if suffix == ZARR or any((path / name).is_file() for name in _ZARR_MARKS):
            return _zarr(path, select)
        if path.is_dir():
            return _folder(path, select)
        if suffix in TIFF_SUFFIXES:
            return _tiffs([path])
        if suffix in _HDF5_SUFFIXES:
            return _hdf5(path, select)
        if suffix == ".npy":
            return _stack(read_npy(path), [path])
        if suffix in NIFTI_SUFFIXES:
            return _nifti(path)
        if _is_dicom(path):
            return _dicom([path], select)
        raise ValueError("it is not TIFF, HDF5, .npy, NIfTI or DICOM; give one, or a folder of TIFF, DICOM or Zarr.")


def _stack(array: LazyFrames, paths: list[Path], calibrations: Sequence[Calibration] = (), **facts: Any) -> Stack:
    """`calibrations` has one for all slices, or one for each."""
    shape = array.shape
    if array.dtype.kind not in "biuf" or len(shape) < 2 or set(shape[:-3]) - {1}:
        raise ValueError(f"it holds {array.dtype} shaped {shape}; save real numbers shaped (y, x) or (z, y, x).")
    if len(shape) > 2 and shape[-1] <= 4 < min(shape[-3:-1]) and "origin" not in facts:
        raise ValueError(f"it is shaped {shape}, like colour or channels; save grey values shaped (y, x) or (z, y, x).")
    check_size("slices", shape)
    curves = {each._replace(units=None) for each in calibrations or [Calibration()]}
    calibrated = curves != {Calibration()}

    def read(box: Box) -> np.ndarray:
        stored = array[box[1:]][None] if len(shape) == 2 else array[(0,) * (len(shape) - 3) + box]
        if len(curves) > 1:
            return np.stack([curve(image) for curve, image in zip(calibrations[box[0]], stored, strict=True)])
        return calibrations[0](stored) if calibrated else stored

    slices = LazyFrames((1, *shape)[-3:], np.dtype(np.float32) if calibrated else array.dtype, read)
    encoding = Encoding(array.dtype, next(iter(curves)).scaling if len(curves) == 1 else None)
    return Stack(slices=slices, paths=paths, encoding=encoding, flat=len(shape) == 2, **facts)


def _tiffs(paths: list[Path]) -> Stack:
    array, calibrations = read_tiffs(paths), [tiff_calibration(path) for path in paths]
    if len(paths) not in (1, len(array)) and len(set(calibrations)) > 1:
        raise ValueError("its files have several pages and differ in calibration; denoise them one at a time.")
    stated, sizes, length_units = described(paths[0])
    stated |= {"units": calibrations[0].units} if calibrations[0].units else {}
    return _stack(array, paths, calibrations, **_facts(stated, sizes, length_units))


def _folder(folder: Path, select: str | None) -> Stack:
    files = sorted(path for path in folder.iterdir() if path.is_file() and path.name[0] != ".")
    tiffs = image_files(files)
    if dicoms := [path for path in sorted({*files} - {*tiffs}) if _is_dicom(path) and path.name[:8] != "DICOMDIR"]:
        return _dicom(dicoms, select)
    groups = grouped((path for path in tiffs if fnmatch.fnmatch(path.name, select or "*")), folder)
    if not groups:
        found = listed(sorted(path.name for path in folder.iterdir()))
        raise ValueError(f"it holds no {select or 'TIFF or DICOM'} files, but {found}; name the slices' own folder.")
    name, *others = sorted(groups, key=lambda each: -len(groups[each]))
    if all(len(paths) == 1 for paths in groups.values()):  # unnumbered names
        paths, gaps = [path for (path,) in groups.values()], np.empty(0)
    elif others and 2 * len(groups[others[0]]) > len(groups[name]):
        raise ValueError(f"it holds the series {listed([name, *others])}; choose one with --select and a pattern.")
    else:
        series = ordered(name, groups[name], folder)
        paths, gaps = series.paths, np.diff([] if series.counter is None else series.counter)
    stack = _tiffs(paths)
    if strays := sorted({*tiffs} - {*paths}):
        stack.notes.append(f"Left out {listed(path.name for path in strays)}.")
    if after := [paths[index].name for index in np.flatnonzero(gaps > 1.5 * gaps.min(initial=np.inf))]:
        stack.notes.append(f"Numbers are missing after {listed(after)}.")
    return stack


def _hdf5(path: Path, select: str | None) -> Stack:
    with open_hdf5(path) as file:
        present, dangling = hdf5.datasets(file)
        # Links give one dataset several names; the shortest stands for it.
        images = {each: name for name, each in reversed(present.items()) if sum(n > 1 for n in each.shape or ()) > 1}
        names = sorted(images.values())
        name = select.strip("/") if select else names[0] if len(names) == 1 else "volume"
        if name not in present:
            found = listed([*names, *(f"{link} (a link to the missing {to})" for link, to in dangling.items())])
            raise ValueError(f"its images are {found}; name one with --select.")
        sources: list[Path] = []
        array = hdf5.lazy(present[name], sources)
        keys = "units center origin voxel_size length_unit element_size_um scale_factor add_offset".split()  # noqa: SIM905
        stated = {key: value for each in (file, present[name]) for key in keys if (value := hdf5_text(each, key))}
    sizes, unit = stated.get("element_size_um", ""), "um"
    if "voxel_size" in stated and ("length_unit" in stated or "element_size_um" not in stated):
        sizes, unit = stated["voxel_size"], stated.get("length_unit", "mm")
    return _stack(array, sources, [stated_calibration(stated)], **_facts(stated, _numbers(sizes), [unit] * 3))


def _zarr(path: Path, select: str | None) -> Stack:
    from pnp.images.ome_zarr import open_zarr

    array, depth, stated, (sizes, first, length_units) = open_zarr(path, select)
    facts = _facts(stated, sizes, length_units)
    if "voxel_size" in facts:  # so that a viewer lays an output over its input
        voxels = [0, 0, *np.divide(first, sizes)][-3:]
        facts["origin"] = tuple(np.multiply(voxels, facts["voxel_size"]).tolist())
    return _stack(array, [path], [stated_calibration(stated)], chunk_depth=depth, **facts)


def _nifti(path: Path) -> Stack:
    from pnp.images.nifti import read_nifti

    stack, stated = read_nifti(path), stored_facts(path)
    unit = "pixel" if stated.get("length_unit") == "pixel" else stack.length_unit  # NIfTI has no such unit
    return replace(stack, length_unit=unit, **_facts(stated, [], []))


def _numbers(text: str) -> list[float]:
    return [float(each) for each in re.findall(r"-?\d*\.?\d+(?:e[-+]?\d+)?", text)]


def _facts(stated: dict[str, str], sizes: Any, length_units: list[str]) -> dict[str, Any]:
    """The fields of a Stack from a file's attributes, its voxel sizes (one, two or three) and their units."""
    facts: dict[str, Any] = {"units": " ".join(stated["units"].split())} if "units" in stated else {}
    if len(center := _numbers(stated.get("center", ""))) == 1:
        facts["center"] = center[0]
    if len(origin := _numbers(stated.get("origin", ""))) == 3:
        facts["origin"] = tuple(origin)
    sizes = np.ravel(sizes)
    if sizes.dtype.kind in "iuf" and 0 < len(sizes) <= 3 and (np.isfinite(sizes) & (sizes > 0)).all():
        scales = [units.factor(units.MILLIMETRES, unit) or 0 for unit in length_units]
        sizes = np.pad(sizes, (3 - len(sizes), 0), "edge") * (scales if all(scales) else 1)
        facts |= {"voxel_size": tuple(sizes.tolist()), "length_unit": "mm" if all(scales) else "pixel"}
    return facts


def _is_dicom(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(132)[128:] == b"DICM" or path.suffix.lower() in (".dcm", ".ima")


def _dicom(paths: list[Path], select: str | None) -> Stack:
    extras.require("pydicom", "DICOM")
    from pnp.images.dicom import read_series

    return read_series(paths, select)
