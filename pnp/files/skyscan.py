"""Bruker SkyScan scans: a .log file of settings, and the numbered TIFF files that it names."""

import re
from contextlib import suppress
from pathlib import Path

import numpy as np

from pnp.files.angle_lists import read_text
from pnp.files.found import Found
from pnp.files.motion import check_still, refuse_departure
from pnp.files.scanner import Section, numbered_files, store_numbered


def skyscan_logs(folder: Path) -> list[Path]:
    """One log for each scan whose projections are in the folder. Copies of it are named after other things."""
    logs: dict[str, Path] = {}
    for path in sorted(each for each in folder.iterdir() if each.suffix.lower() == ".log" and each.is_file()):
        with suppress(ValueError):  # another program's
            settings = Section.read(path, "Acquisition")
            prefix = settings.text("Filename Prefix")
            if prefix and _projections(settings, folder) and (prefix not in logs or path.stem == prefix):
                logs[prefix] = path
    return list(logs.values())


def read_skyscan(path: Path, found: Found) -> None:
    settings = Section.read(path, "Acquisition")
    number, prefix = settings.number, settings.text("Filename Prefix")
    if (trajectory := settings.text("Scanning Trajectory", "ROUND")).upper() != "ROUND":
        refuse_departure(found, f"its Scanning Trajectory is {trajectory}, so it is helical or otherwise not a circle")
    shape = tuple(int(number(f"Number of {name}")) for name in ("Files", "Rows", "Columns"))
    views = store_numbered(_projections(settings, path.parent), path.parent, prefix, shape, found)
    near, far = number("Object to Source (mm)"), number("Camera to Source (mm)")
    if near <= 0:
        raise ValueError(f"Object to Source (mm) is {near:g}, but must be positive.")
    start = number("Scanning Start Angle") if settings.text("Scanning Start Angle") else 0
    sign = -1 if settings.text("Rotation Direction").upper() == "CW" else 1
    found.fields.update(
        angles=sign * np.deg2rad(start + number("Rotation Step (deg)") * views),
        pixel_size=number("Image Pixel Size (um)") / 1000 * far / near,  # which is measured at the axis
        source_to_axis=near,
        source_to_detector=far,
    )
    if settings.text("Optical Axis (line)"):
        found.fields["center_row"] = shape[1] - 1 - number("Optical Axis (line)")  # lines count from the bottom
    if settings.text("Flat Field Correction").upper() == "ON" and settings.text("Reference Intensity"):
        found.fields["flats"] = np.broadcast_to(np.float32(number("Reference Intensity")), (1, *shape[1:]))
    settings.note_unused(("Image Rotation",), found)
    if (ratio := re.search(r"Camera ?X/?Y ?Ratio ?= ?([\d.,]+)", read_text(path))) and ratio[1].rstrip("0.,") != "1":
        found.notes.append(f"The pixels were taken as square, though the camera's X/Y ratio is {ratio[1]}.")
    if (table := path.parent / f"{prefix}_TS.csv").is_file():
        if settings.text("TS modified at"):
            found.notes.append(f"By the log, the scanner has shifted the projections, so {table.name} was not used.")
        else:
            _check_drift(table, found)


def _projections(settings: Section, folder: Path) -> list[Path]:
    digits = int(settings.number("Filename Index Length")) if settings.text("Filename Index Length") else 0
    return numbered_files(folder, settings.text("Filename Prefix"), min(max(digits, 0), 99))


def _check_drift(table: Path, found: Found) -> None:
    """The scanner's table of the source's thermal drift: each view's number, and its two shifts in pixels."""
    shifts = re.findall(r"^\s*\d+\s*,\s*([-+]?\d+\.?\d*)\s*,\s*([-+]?\d+\.?\d*)", read_text(table), re.MULTILINE)
    if not shifts:
        found.notes.append(f"{table.name} holds no rows of a number and two shifts, so it was not used.")
    for each in np.array(shifts, np.float64).T:
        check_still(found, table.name, each, 1.0)
