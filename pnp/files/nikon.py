"""Nikon (X-Tek) scans: an .xtekct file of settings, and the numbered TIFF files that it names."""

import configparser
import re
from functools import partial
from pathlib import Path
from typing import NoReturn

import numpy as np

from pnp.files import units
from pnp.files.angle_lists import read_text
from pnp.files.folders import store_views
from pnp.files.found import Found
from pnp.files.frames import Box, LazyFrames
from pnp.files.series import ordered, tiff_files
from pnp.scan import check_size
from pnp.storage.errors import BadFile

_NOT_MODELLED = ("ObjectTilt", "ObjectRoll", "DetectorOffsetY", "Scattering", "CoefX2", "CoefX3", "CoefX4")


def read_nikon(path: Path, found: Found) -> None:
    parser = configparser.ConfigParser(interpolation=None, strict=False, allow_no_value=True)
    parser.read_string("\n".join(line.strip().replace('"', "") for line in read_text(path).splitlines()))
    settings = next((parser[name] for name in parser if name.lower() == "xtekct"), None)
    if settings is None:
        raise ValueError("it has no [XTekCT] section.")

    def number(key: str) -> float:
        value = settings.get(key) or ""
        if not re.fullmatch(r"[-+]?\d{1,12}([.,]\d*)?([eE][-+]?\d\d?)?", value):
            raise ValueError(f"{key} must be a number, but is {value!r}." if value else f"it does not give {key}.")
        return float(value.replace(",", "."))

    if not (scale := units.factor(units.MILLIMETRES, settings.get("Units") or "mm")):
        raise ValueError(f"Units is {settings['Units']!r}, which is no unit of length.")
    shape = tuple(int(number(key)) for key in ("Projections", "DetectorPixelsY", "DetectorPixelsX"))
    check_size("projections", shape)
    folder = path.parent
    for part in Path((settings.get("InputFolderName") or "").replace("\\", "/")).parts:
        spelt = [each for each in folder.glob("*/") if re.fullmatch(_pattern(part), each.name, re.I)]
        folder = spelt[0] if spelt else folder / part
    prefix = (settings.get("Name") or path.stem) + (settings.get("InputSeparator", "_") or "")
    _store_views(folder if folder.is_dir() else path.parent, prefix, shape, found)
    views = np.asarray(found.fields.get("view_numbers", range(len(found.fields["projections"]))))
    found.fields.update(
        angles=-np.deg2rad(number("InitialAngle") + number("AngularStep") * views),  # its stage turns the other way
        pixel_size=(scale * number("DetectorPixelSizeY"), scale * number("DetectorPixelSizeX")),
        source_to_axis=scale * number("SrcToObject"),
        source_to_detector=scale * number("SrcToDetector"),
        flats=np.broadcast_to(np.float32(number("WhiteLevel")), (1, *shape[1:])),  # the scanner has flattened them
    )
    if ignored := [f"{key} = {settings[key]}" for key in _NOT_MODELLED if settings.get(key) and number(key)]:
        found.notes.append(f"These settings are not applied: {', '.join(ignored)}.")


def _pattern(name: str) -> str:
    """The scanner writes a Windows code page, whose letters beyond ASCII, such as the micro sign, may be any."""
    return re.sub(r"[^\0-\x7f]+", lambda _: r"[^\x00-\x7f]+", re.escape(name))


def _store_views(folder: Path, prefix: str, shape: tuple[int, ...], found: Found) -> None:
    pattern = re.compile(_pattern(prefix) + r"\d+", re.I)
    if not (paths := [path for path in tiff_files(folder.iterdir()) if pattern.fullmatch(path.stem)]):
        problem = f"{folder}: the projections {prefix}0001.tif and so on are missing; put them there."
        found.fields["projections"] = LazyFrames(shape, np.dtype(np.uint16), partial(_refuse, problem))
        found.notes.append("The projections' files are missing, so only the settings were read.")
        return
    store_views(ordered(f"{prefix}#", paths, folder), found, [])
    if (stored := found.fields["projections"].shape)[1:] != shape[1:]:
        raise ValueError(f"it describes frames of {shape[1:]}, but {paths[0].name} is {stored[1:]}.")
    if stored[0] != shape[0]:
        found.notes.append(f"There are {stored[0]} files for the {shape[0]} projections that were planned.")


def _refuse(problem: str, box: Box) -> NoReturn:
    raise BadFile(problem)
