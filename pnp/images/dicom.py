"""DICOM series in Hounsfield units. A result is a new, derived series with the geometry and scaling of its source."""

from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.pixels import get_decoder, pixel_array
from pydicom.uid import generate_uid

from pnp.files.frames import Box, LazyFrames
from pnp.images.stack import Encoding, Stack
from pnp.scan import Frames, check_size
from pnp.storage.errors import blame, listed

# The functional group in which a file of many frames keeps what a file of one has at its top level.
_GROUPS = {
    "ImagePositionPatient": "PlanePositionSequence",
    "ImageOrientationPatient": "PlaneOrientationSequence",
    **dict.fromkeys(("PixelSpacing", "SliceThickness"), "PixelMeasuresSequence"),
    **dict.fromkeys(("RescaleSlope", "RescaleIntercept", "RescaleType"), "PixelValueTransformationSequence"),
}
_RENUMBERED = 1000  # added to the source's series number, which keeps clear of the scanner's next ones
_STALE = (
    "SmallestImagePixelValue", "LargestImagePixelValue", "SmallestPixelValueInSeries", "LargestPixelValueInSeries",
    "ExtendedOffsetTable", "ExtendedOffsetTableLengths", "IconImageSequence",
)  # fmt: skip


def read_series(paths: list[Path], select: str | None) -> Stack:
    """The one series among `paths`, or that whose number is `select`, in the order of position."""
    headers = {path: header for path in paths if (header := _header(path)) is not None}
    files = _choose(headers, select)
    first = headers[files[0]]
    if odd := [
        path.name for path in files if (headers[path].Rows, headers[path].Columns) != (first.Rows, first.Columns)
    ]:
        raise ValueError(f"{listed(odd)} differ in size from {files[0].name}; move them away.")
    shape = (sum(_frames(headers[path]) for path in files), first.Rows, first.Columns)
    check_size("slices", shape)
    places = [(path, frame) for path in files for frame in range(_frames(headers[path]))]
    places.sort(key=lambda at: (_height(headers[at[0]], at[1]), headers[at[0]].get("InstanceNumber") or 0))
    files, first = list(dict.fromkeys(path for path, _ in places)), headers[places[0][0]]
    _check_decoder(first)
    deflated = any(headers[path].file_meta.TransferSyntaxUID.is_deflated for path in files)
    planes = [(path, frame, *_scaling(headers[path], frame)) for path, frame in places]
    gaps = np.abs(np.diff([_height(headers[path], frame) for path, frame in places]))
    notes = [f"Left out {listed(path.name for path in strays)}."] if (strays := sorted({*paths} - {*files})) else []
    if gaps.size and np.ptp(gaps) > 0.05 * gaps.max():
        notes.append(f"The slices are {gaps.min():g} to {gaps.max():g} mm apart; some may be missing.")
    spacing = [float(each) for each in _get(first, 0, "PixelSpacing") or ()]
    depth = (np.median(gaps) if gaps.size else 0) or _get(first, 0, "SliceThickness") or [*spacing, 1][0]
    voxel_size = (float(depth), *spacing) if spacing else (1.0, 1.0, 1.0)
    affine, regular = _placement([(headers[path], frame) for path, frame in places], voxel_size)
    scalings = {(slope, intercept) for *_, slope, intercept in planes}
    stored = np.result_type(*{_dtype(headers[path]) for path in files})
    units = _get(first, 0, "RescaleType") or ("HU" if first.get("Modality") == "CT" else "US")
    return Stack(
        slices=LazyFrames(shape, np.dtype(np.float32), partial(_read, planes, deflated)),
        paths=files,
        encoding=Encoding(stored, scalings.pop() if len(scalings) == 1 else None),
        flat=len(planes) == 1,
        voxel_size=voxel_size,
        length_unit="mm" if spacing else "pixel",
        units="unknown" if units == "US" else units,  # DICOM's word for unspecified
        notes=notes,
        dicom=places,
        affine=affine,
        regular=regular,
    )


def write_series(like: Stack, slices: Frames, targets: list[Path], description: str) -> None:
    """Save each of the stack's files under its target's name, with `slices` in place of its own."""
    series, numbers = generate_uid(), {place: number for number, place in enumerate(like.dicom)}
    for source, target in zip(like.paths, targets, strict=True):
        with blame(source):
            file = pydicom.dcmread(source)
            stored = file.pixel_array.copy()
        frames = stored.reshape(-1, *stored.shape[-2:])
        padding = file.get("PixelPaddingValue")
        for index, frame in enumerate(frames):
            counts = Encoding(stored.dtype, _scaling(file, index)).encode(
                slices[numbers[source, index]], file.BitsStored
            )
            frame[:] = counts if padding is None else np.where(frame == padding, frame, counts)
        _mark_derived(file, series, description)
        with blame(source):
            if stored.itemsize > 2 or not file.file_meta.TransferSyntaxUID.is_little_endian:
                raise ValueError("only little-endian DICOM of 8 or 16 bits is written; name a .h5 or .tif output.")
            file.set_pixel_data(stored, file.PhotometricInterpretation, file.BitsStored)
        if "SharedFunctionalGroupsSequence" in file:
            file.NumberOfFrames = len(frames)
        file.save_as(target, enforce_file_format=True)


def _mark_derived(file: pydicom.Dataset, series: str, description: str) -> None:
    origin = pydicom.Dataset()
    origin.ReferencedSOPClassUID, origin.ReferencedSOPInstanceUID = file.get("SOPClassUID"), file.get("SOPInstanceUID")
    file.SourceImageSequence, file.SeriesInstanceUID, file.DerivationDescription = [origin], series, description
    kinds = file.get("ImageType")
    file.ImageType = ["DERIVED", *(kinds[1:] if kinds and not isinstance(kinds, str) else ["SECONDARY"])]
    for groups in ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"):
        for element in (each for group in file.get(groups, []) for each in group.iterall()):
            if element.keyword == "FrameType" and element.VM > 1:
                element.value = ["DERIVED", *element.value[1:]]
    file.SeriesNumber = (int(file.get("SeriesNumber") or 0) + _RENUMBERED) % 2**31
    file.SeriesDescription = f"{(file.get('SeriesDescription') or '')[:55]} denoised".strip()
    for keyword in _STALE:
        file.pop(keyword, None)


def _header(path: Path) -> pydicom.Dataset | None:
    """None for a report or other file that is not meant to hold an image."""
    with blame(path):
        header = pydicom.dcmread(path, stop_before_pixels=True)
        kind = header.file_meta.get("MediaStorageSOPClassUID")
        if "Rows" not in header and kind and "Image" not in kind.name:
            return None
        if not header.get("Rows") or not header.get("Columns"):
            raise EOFError("it has no image")
        return header


def _choose(headers: dict[Path, pydicom.Dataset], select: str | None) -> list[Path]:
    series: dict[str, list[Path]] = {}
    for path, header in headers.items():
        if header.get("PhotometricInterpretation", "MONOCHROME2").startswith("MONOCHROME"):
            series.setdefault(header.get("SeriesInstanceUID", ""), []).append(path)
    if not series:
        raise ValueError("it holds no grey DICOM images; name the folder that holds the slices themselves.")
    numbers = {uid: str(headers[files[0]].get("SeriesNumber")) for uid, files in series.items()}
    chosen = [files for uid, files in series.items() if select in (None, uid, numbers[uid])]
    if len(chosen) != 1:
        found = listed(f"{numbers[uid]} ({len(files)} files, {uid})" for uid, files in series.items())
        raise ValueError(f"its series are {found}; give --select the number or UID of one.")
    return chosen[0]


def _check_decoder(header: pydicom.Dataset) -> None:
    syntax = header.file_meta.TransferSyntaxUID
    if not (decoder := get_decoder(syntax)).is_available:
        raise ValueError(f"pydicom needs one of these for {syntax.name}: {'; '.join(decoder.missing_dependencies)}.")


def _frames(header: pydicom.Dataset) -> int:
    return int(header.get("NumberOfFrames") or 1)


def _get(header: pydicom.Dataset, frame: int, keyword: str) -> Any:
    own = header.get("PerFrameFunctionalGroupsSequence", [])[frame : frame + 1]
    groups = [*own, *header.get("SharedFunctionalGroupsSequence", [])]
    items = [item for group in groups for item in group.get(_GROUPS[keyword], [])]
    return next((each.get(keyword) for each in (*items, header) if keyword in each), None)


def _dtype(header: pydicom.Dataset) -> np.dtype[Any]:
    if "PixelRepresentation" not in header:  # floating-point pixel data
        return np.dtype(np.float32)
    return np.dtype(f"{'i' if header.PixelRepresentation else 'u'}{max(1, header.BitsAllocated // 8)}")


def _scaling(header: pydicom.Dataset, frame: int) -> tuple[float, float]:
    return float(_get(header, frame, "RescaleSlope") or 1), float(_get(header, frame, "RescaleIntercept") or 0)


def _height(header: pydicom.Dataset, frame: int) -> float:
    """The position along the slice's normal, in mm."""
    across, down, position = _plane(header, frame)
    return float(np.cross(across, down) @ position)


def _plane(header: pydicom.Dataset, frame: int) -> np.ndarray:
    """The direction along a row, that down a column, and the first pixel's position: each left, posterior, superior."""
    axes = _get(header, frame, "ImageOrientationPatient") or (1, 0, 0, 0, 1, 0)
    return np.array([*axes, *(_get(header, frame, "ImagePositionPatient") or (0, 0, 0))], float).reshape(3, 3)


def _placement(frames: list[tuple[pydicom.Dataset, int]], voxel_size: tuple[float, ...]) -> tuple[Any, bool]:
    """The stack's affine, if it has positions, and whether that puts every slice within a tenth of a step."""
    if not _get(*frames[0], "ImagePositionPatient"):
        return None, True
    planes = np.stack([_plane(*each) for each in frames])
    across, down, origin = planes[0]
    step = (planes[-1, 2] - origin) / (len(planes) - 1) if len(planes) > 1 else np.cross(across, down) * voxel_size[0]
    missed = np.linalg.norm(planes[:, 2] - origin - np.arange(len(planes))[:, None] * step, axis=1).max()
    regular = missed < 0.1 * abs(np.cross(across, down) @ step) and np.ptp(planes[:, :2], axis=0).max() < 1e-3
    affine = np.eye(4)
    affine[:3] = np.stack([across * voxel_size[2], down * voxel_size[1], step, origin], 1) * [[-1], [-1], [1]]
    return affine, bool(regular)


def _read(planes: list[tuple[Path, int, float, float]], deflated: bool, box: Box) -> np.ndarray:
    result = []
    for path, frame, slope, intercept in planes[box[0]]:
        with blame(path):
            source = pydicom.dcmread(path) if deflated else path  # a deflated file cannot be read in part
            result.append(pixel_array(source, index=frame)[box[1:]] * slope + intercept)
    return np.stack(result)
