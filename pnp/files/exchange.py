"""Data Exchange (De Carlo et al., J. Synchrotron Rad. 21, 2014), as TomoPy and the APS beamlines write it."""

from pathlib import Path
from typing import Any

import h5py
import numpy as np

from pnp.config.options import FORMAT_VERSION, check_version
from pnp.config.reading import ReadingOptions
from pnp.files import hdf5, units
from pnp.files.output import atomic
from pnp.scan import Scan

_STACKS = {"projections": "data", "flats": "data_white", "darks": "data_dark"}
_PIXELS = [f"measurement/instrument/detector/pixel_size_{axis}" for axis in "yx"]
_ENERGY = "measurement/instrument/monochromator/energy"
_OWN = "measurement/instrument/pnp"  # what the specification has no place for
_OWN_UNITS = {
    "source_to_axis": "mm",
    "source_to_detector": "mm",
    "sensitivity": "mm",
    "center": "pixel",
    "center_row": "pixel",
    "flat_positions": "view",
    "step_phases": "rad",
}


def read_exchange(file: h5py.File, options: ReadingOptions, notes: list[str]) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for field, name in _STACKS.items():
        if (dataset := hdf5.find(file, f"exchange/{name}")) is not None:
            fields[field] = hdf5.lazy(dataset)
    if options.angles is None and (theta := hdf5.find(file, "exchange/theta")) is not None:
        fields["angles"] = units.radians(hdf5.numbers(theta), options.angle_unit or hdf5.unit_of(theta), notes)
    sizes = [hdf5.quantity(file, name, units.millimetres) for name in _PIXELS]
    fields["pixel_size"] = sizes if all(sizes) else None
    fields["energy"] = hdf5.quantity(file, _ENERGY, units.kiloelectronvolts)
    if _OWN in file:
        check_version(file[_OWN].attrs.get("format_version"))
        fields |= {name: hdf5.numbers(file[_OWN][name]) for name in _OWN_UNITS if name in file[_OWN]}
    return fields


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
        settings |= {name: (size, "mm") for name, size in zip(_PIXELS, scan.pixel_size or (), strict=False)}
        settings["exchange/theta"] = (None if scan.angles is None else np.rad2deg(scan.angles), "degrees")
        settings[_ENERGY] = (scan.energy, "keV")
        for name, (value, unit) in settings.items():
            if value is not None:
                file.create_dataset(name, data=value).attrs["units"] = unit
        file.require_group(_OWN).attrs["format_version"] = FORMAT_VERSION
        file[f"{_OWN}/notes"] = "\n".join(scan.notes)
