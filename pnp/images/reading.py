"""Open slices in any of the supported formats. Headers are read at once, and values on demand."""

import fnmatch
import re
from pathlib import Path
from typing import Any

import numpy as np

from pnp.files import hdf5, units
from pnp.files.frames import Box, LazyFrames, read_npy
from pnp.files.series import grouped, ordered, tiff_files
from pnp.files.tiffs import read_tiffs
from pnp.images.stack import Stack
from pnp.scan import check_size
from pnp.storage.errors import blame, listed
from pnp.storage.formats import TIFF_SUFFIXES
from pnp.storage.metadata import described, hdf5_text, open_hdf5
from pnp_runtime import extras

_HDF5_SUFFIXES = (".h5", ".hdf5", ".hdf", ".nxs", ".nx")


def read_stack(path: str | Path, select: str | None = None) -> Stack:
    """The slices in a file or folder. `select` names an HDF5 dataset, a pattern of TIFF files or a DICOM series."""
    path = Path(path)
    with blame(path):
        path.stat()
        suffix = path.suffix.lower()
        if path.is_dir():
            return _folder(path, select)
        if suffix in TIFF_SUFFIXES:
            return _stack(read_tiffs([path]), [path], **_facts(*described(path)))
        if suffix in _HDF5_SUFFIXES:
            return _hdf5(path, select)
        if suffix == ".npy":
            return _stack(read_npy(path), [path])
        if _is_dicom(path):
            return _dicom([path], select)
        raise ValueError("it is not TIFF, HDF5, .npy or DICOM; give one of those, or a folder of TIFF or DICOM files.")


def _stack(array: LazyFrames, paths: list[Path], **facts: Any) -> Stack:
    shape = array.shape
    if array.dtype.kind not in "biuf" or len(shape) < 2 or set(shape[:-3]) - {1}:
        raise ValueError(f"it holds {array.dtype} shaped {shape}; save real numbers shaped (y, x) or (z, y, x).")
    if len(shape) > 2 and shape[-1] <= 4 < min(shape[-3:-1]):
        raise ValueError(f"it is shaped {shape}, like colour or channels; save grey values shaped (y, x) or (z, y, x).")
    check_size("slices", shape)

    def read(box: Box) -> np.ndarray:
        return array[box[1:]][None] if len(shape) == 2 else array[(0,) * (len(shape) - 3) + box]

    return Stack(slices=LazyFrames((1, *shape)[-3:], array.dtype, read), paths=paths, flat=len(shape) == 2, **facts)


def _folder(folder: Path, select: str | None) -> Stack:
    files = sorted(path for path in folder.iterdir() if path.is_file() and path.name[0] != ".")
    tiffs = tiff_files(files)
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
    stack = _stack(read_tiffs(paths), paths, **_facts(*described(paths[0])))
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
        keys = ("units", "center", "voxel_size", "length_unit", "element_size_um")
        stated = {key: value for each in (file, present[name]) for key in keys if (value := hdf5_text(each, key))}
    sizes, unit = stated.get("element_size_um", ""), "um"
    if "voxel_size" in stated and ("length_unit" in stated or "element_size_um" not in stated):
        sizes, unit = stated["voxel_size"], stated.get("length_unit", "mm")
    return _stack(array, sources, **_facts(stated, _numbers(sizes), [unit] * 3))


def _numbers(text: str) -> list[float]:
    return [float(each) for each in re.findall(r"-?\d*\.?\d+(?:e[-+]?\d+)?", text)]


def _facts(stated: dict[str, str], sizes: Any, length_units: list[str]) -> dict[str, Any]:
    """The fields of a Stack from a file's attributes, its voxel sizes (one, two or three) and their units."""
    facts: dict[str, Any] = {"units": stated["units"]} if "units" in stated else {}
    if len(center := _numbers(stated.get("center", ""))) == 1:
        facts["center"] = center[0]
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
