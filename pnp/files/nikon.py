"""Nikon (X-Tek) scans: an .xtekct file of settings, and the numbered TIFF files that it names."""

import re
from pathlib import Path

import numpy as np

from pnp.files import units
from pnp.files.found import Found
from pnp.files.scanner import Section, name_pattern, numbered_files, store_numbered

_NOT_MODELLED = ("ObjectTilt", "DetectorOffsetY", "Scattering", "CoefX2", "CoefX3", "CoefX4")


def nikon_settings(folder: Path) -> list[Path]:
    return [each for each in folder.iterdir() if each.suffix.lower() == ".xtekct"]


def read_nikon(path: Path, found: Found) -> None:
    settings = Section.read(path, "XTekCT")
    number = settings.number
    if not (scale := units.factor(units.MILLIMETRES, settings.text("Units") or "mm")):
        raise ValueError(f"Units is {settings.text('Units')!r}, which is no unit of length.")
    shape = tuple(int(number(key)) for key in ("Projections", "DetectorPixelsY", "DetectorPixelsX"))
    folder = path.parent
    for part in Path(settings.text("InputFolderName").replace("\\", "/")).parts:
        spelt = [each for each in folder.glob("*/") if re.fullmatch(name_pattern(part), each.name, re.I)]
        folder = spelt[0] if spelt else folder / part
    folder = folder if folder.is_dir() else path.parent
    prefix = (settings.text("Name") or path.stem) + settings.text("InputSeparator", "_")
    views = store_numbered(numbered_files(folder, prefix), folder, prefix, shape, found)
    found.fields.update(
        angles=-np.deg2rad(number("InitialAngle") + number("AngularStep") * views),  # its stage turns the other way
        pixel_size=(scale * number("DetectorPixelSizeY"), scale * number("DetectorPixelSizeX")),
        source_to_axis=scale * number("SrcToObject"),
        source_to_detector=scale * number("SrcToDetector"),
        flats=np.broadcast_to(np.float32(number("WhiteLevel")), (1, *shape[1:])),  # the scanner has flattened them
    )
    _read_axis(settings, shape, found)
    settings.note_unused(_NOT_MODELLED, found)


def _read_axis(settings: Section, shape: tuple[int, ...], found: Found) -> None:
    """Newer files give it at the object, and older ones at the detector's top and bottom. Zeros mean nothing."""
    keys = ("CentreOfRotationTop", "CentreOfRotationBottom", "ObjectOffsetX", "ObjectRoll")
    top, bottom, offset, roll = (settings.number(key) if settings.text(key) else 0 for key in keys)
    height, width = (settings.number(f"DetectorPixelSize{axis}") for axis in "YX")
    if min(height, width, near := settings.number("SrcToObject")) <= 0:
        return
    across = (offset * settings.number("SrcToDetector") / near or (top + bottom) / 2) / width
    if 0 < abs(across) < shape[2] / 2:
        found.fields["center"] = (shape[2] - 1) / 2 + across
    if 0 < abs(tilt := roll or np.rad2deg(np.arctan2(bottom - top, shape[1] * height))) < 45:
        found.fields["tilt"] = tilt
        found.notes.append(f"By the file, the detector is tilted by {tilt:.3f} degrees.")
