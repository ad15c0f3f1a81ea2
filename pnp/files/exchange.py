"""Data Exchange (De Carlo et al., J. Synchrotron Rad. 21, 2014), as TomoPy and the APS beamlines write it."""

import re
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from pnp.files import units
from pnp.files.motion import check_still, refuse_departure
from pnp.files.output import atomic
from pnp.files.tree import Tree, find_angles, find_references, sibling
from pnp.scan import Scan
from pnp.storage.formats import FORMAT_VERSION, check_version
from pnp.storage.metadata import hdf5_text

_STACKS = {"projections": "data", "flats": "data_white", "darks": "data_dark"}
_AXES = {"theta": "view", "y": "row", "x": "column"}
_INSTRUMENT = "measurement/instrument"
_PIXELS = _INSTRUMENT + "/detector/actual_pixel_size_{}"
_ENERGY = f"{_INSTRUMENT}/monochromator/energy"
_ACQUISITION = "process/acquisition"
_SHIFTS = re.compile(r"exchange/data_shift_[xy]|.*/sample_(image_shift_[xy]|position_[xyz])")  # shifts are in pixels
_DISTANCES = ("detector_motor_stack/setup/z", "camera_motor_stack/setup/camera_distance")  # at the APS and the ALS
_OWN = f"{_INSTRUMENT}/pnp"  # what the specification has no place for
_OWN_UNITS = {
    "source_to_axis": "mm",
    "source_to_detector": "mm",
    "sensitivity": "mm",
    "center": "pixel",
    "center_row": "pixel",
    "tilt": "degrees",
    "shifts": "pixel",
    "translations": "pixel",
    "propagation_distance": "mm",
    "flat_positions": "view",
    "step_phases": "rad",
}


def read_exchange(tree: Tree, anchor: str) -> None:
    found, fields = tree.found, tree.found.fields
    fields["projections"] = tree.frames(anchor)
    find_angles(tree, anchor, "theta")
    for key, paths in ({"projections": [anchor]} | find_references(tree, anchor)).items():
        names = [_AXES.get(name.partition("_")[0], "step") for name in tree.attribute(paths[0], "axes").split(":")]
        if len(set(names)) == len(tree.shape(paths[0])) and {"view", "column"} <= set(names):
            found.axes[key] = ",".join(names)
    fields["pixel_size"] = _pixel_size(tree)
    _read_exposures(tree)
    _read_constants(tree)
    _check_circular(tree)
    fields["energy"] = tree.setting(_ENERGY, units.KEV)
    fields["propagation_distance"] = tree.length(_first(tree, *(f"{_INSTRUMENT}/{each}" for each in _DISTANCES)))
    found.steps = int(tree.setting(f"{_INSTRUMENT}/interferometer/number_of_grid_steps") or 0) or None
    if {theta := sibling(anchor, "theta"), white := sibling(anchor, "theta_white")} <= tree.arrays.keys():
        _place_flats(tree, tree.numbers(theta).ravel(), tree.numbers(white).ravel())
    if f"{_OWN}/format_version" in tree.arrays:
        check_version(hdf5_text(tree.arrays[f"{_OWN}/format_version"]))
        fields |= {name: tree.numbers(f"{_OWN}/{name}") for name in _OWN_UNITS if f"{_OWN}/{name}" in tree.arrays}
        found.notes += tree.attribute(anchor, "pnp_notes").splitlines()


def _pixel_size(tree: Tree) -> Any:
    """The pitch at the scintillator: as stated, or else the camera's, binned and seen through its objective."""
    detector = f"{_INSTRUMENT}/detector"
    resolution, magnification = (
        _first(tree, f"{_INSTRUMENT}/detection_system/objective/{name}", f"{_INSTRUMENT}/objective/{name}")
        for name in ("resolution", "magnification")
    )
    if size := tree.pixel_size(_PIXELS) or tree.pixel_size(resolution):
        return size
    if not (size := tree.pixel_size(detector + "/pixel_size_{}") or tree.pixel_size(f"{detector}/pixel_size")):
        return None
    if tree.text(magnification) and not tree.setting(magnification):
        tree.found.notes.append(f"{magnification} is {tree.text(magnification)!r}, so the pixel size is not known.")
        return None
    binning = [tree.setting(f"{detector}/binning_{axis}") or 1 for axis in "yx"]
    return np.multiply(size, binning) / (tree.setting(magnification) or 1)


def _first(tree: Tree, *paths: str) -> str:
    """Where a field is in this file. tomoscan's beamlines have moved some over the years."""
    return next((path for path in paths if path in tree.arrays), paths[0])


def _read_exposures(tree: Tree) -> None:
    detector, flats = f"{_INSTRUMENT}/detector", f"{_ACQUISITION}/flat_fields"
    switch = tree.text(_first(tree, f"{flats}/different_flat_exposure", f"{detector}/different_flat_exposure"))
    if switch.lower() not in ("different", "1"):  # the flats' own time is stored even when it is not used
        return
    own = f"{flats}/flat_exposure_time", f"{detector}/exposure_time_flat", f"{detector}/brightfield_exposure_time"
    for key, path in (("projections", f"{detector}/exposure_time"), ("flats", _first(tree, *own))):
        if time := tree.setting(path):
            tree.found.times[key] = np.array([time * (units.factor(units.SECONDS, tree.unit(path)) or 1)])
        elif "flats" in tree.found.fields and not tree.found.options.flats:
            raise ValueError(f"its flats had an exposure of their own, but {path} gives no time; give --flats.")


def _read_constants(tree: Tree) -> None:
    """Where tomoscan takes no darks or flats, it stores one value for all pixels."""
    for key, name in (("darks", "dark"), ("flats", "flat")):
        value = tree.setting(f"{_ACQUISITION}/{name}_fields/{name}_field_value")
        if value and key not in tree.found.fields and not getattr(tree.found.options, key):
            tree.found.levels[key] = value
            tree.found.notes.append(f"No {key} were taken; the file's value of {value:g} stands for them.")


def _check_circular(tree: Tree) -> None:
    rise = f"{_ACQUISITION}/pixels_y_per_360_deg"
    if tree.text(f"{_ACQUISITION}/scan_type").lower() == "helical" and (rise not in tree.arrays or tree.setting(rise)):
        refuse_departure(tree.found, f"by {_ACQUISITION}/scan_type it is a helical scan, in which the sample rises")
    for path in filter(_SHIFTS.fullmatch, tree.arrays):
        if tree.shape(path):
            scale = 1.0 if "shift" in path else tree.pixels_in(path)
            check_still(tree.found, path, tree.numbers(path).ravel(), scale)


def _place_flats(tree: Tree, views: NDArray[np.float64], flats: NDArray[np.float64]) -> None:
    direction = np.sign(views[-1] - views[0])
    if (np.diff(views * direction) > 0).all() and np.ptp(flats) > 0 and not tree.found.options.flats:
        places = np.searchsorted(views * direction, flats * direction)
        tree.found.fields["flat_positions"] = np.where(flats == views[-1], len(views), places)


def write_scan(path: str | Path, scan: Scan) -> None:
    """Save a scan as Data Exchange, so that `read_scan` gives it back. Stepping series keep their step axis."""
    with atomic(path) as temporary, temporary.open("w+b") as stream, h5py.File(stream, "w") as file:
        file["implements"] = "exchange:measurement"
        for field, name in _STACKS.items():
            if (frames := getattr(scan, field)) is not None:
                dataset = file.create_dataset(f"exchange/{name}", frames.shape, frames.dtype)
                dataset.attrs["axes"] = name.replace("data", "theta") + ":step" * (len(frames.shape) == 4) + ":y:x"
                for index in range(frames.shape[0]):
                    dataset[index] = frames[index]
        settings = {f"{_OWN}/{name}": (getattr(scan, name), unit) for name, unit in _OWN_UNITS.items()}
        settings |= {
            _PIXELS.format(axis): (size, "mm") for axis, size in zip("yx", scan.pixel_size or (), strict=False)
        }
        settings["exchange/theta"] = (None if scan.angles is None else np.rad2deg(scan.angles), "degrees")
        settings[_ENERGY] = (scan.energy, "keV")
        for name, (value, unit) in settings.items():
            if value is not None:
                file.create_dataset(name, data=value).attrs["units"] = unit
        file[f"{_OWN}/format_version"] = FORMAT_VERSION
        file["exchange/data"].attrs["pnp_notes"] = "\n".join(scan.notes)
