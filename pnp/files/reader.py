"""Open a scan in any of the formats."""

from pathlib import Path
from typing import Any

import h5py
import numpy as np

from pnp.config.reading import LAYOUT, ReadingOptions
from pnp.files import hdf5
from pnp.files.exchange import read_exchange
from pnp.files.exposure import equalise
from pnp.files.folders import named_images, read_folder, read_image_file
from pnp.files.found import Found, role
from pnp.files.frames import arranged, mirrored, picked, read_npy
from pnp.files.matlab import read_matlab
from pnp.files.motion import store_motion
from pnp.files.nexus import read_nexus
from pnp.files.nikon import nikon_settings, read_nikon
from pnp.files.series import IMAGE_READERS
from pnp.files.skyscan import read_skyscan, skyscan_logs
from pnp.files.tree import Tree, find_projections, sibling
from pnp.files.zeiss import read_zeiss, read_zeiss_frames
from pnp.scan import Frames, Scan, check_size
from pnp.storage.errors import blame, listed
from pnp.storage.metadata import open_hdf5

_USUAL_AXES = {1: "column", 2: "view,column", 3: "view,row,column", 4: "view,step,row,column"}


def read_stored(path: Path, options: ReadingOptions) -> Scan:
    """The scan as a file or folder states it. Of `options`, only those that say where things lie in it are used."""
    found = Found(options, sources=[path])
    with blame(path):
        _read(path, found)
        for key in filter(vars(options).get, ("flats", "darks")):  # what the file records is not about these
            found.times.pop(key, None)
            found.beams.pop(key, None)
            if key not in found.taken:
                found.fields[key] = _named_frames(key, getattr(options, key), path, found)
        if options.flats:
            found.fields.pop("flat_positions", None)
        if options.angles and "angles" not in found.taken:
            found.fields.pop("angles", None)
        _arrange(found)
        equalise(found)
        _unflip(found)
        store_motion(found)
        done = {*LAYOUT, *found.taken, "angle_unit"}
        return Scan(
            **found.fields,
            notes=tuple(found.notes),
            sources=tuple(dict.fromkeys(found.sources)),
            options=ReadingOptions(**{name: getattr(options, name) for name in done}),
            check_angles=False,
        )


def _read(path: Path, found: Found) -> None:
    if path.is_dir():
        settings = sorted(each for find in _SETTINGS for each in find(path) if each.name[0] != ".")
        if not settings or found.options.projections:
            return read_folder(path, found)
        if len(settings) > 1:
            raise ValueError(f"it holds {listed(each.name for each in settings)}; name one of them.")
        path = settings[0]
    path.stat()
    if not path.is_file():
        raise ValueError("it is neither a file nor a folder.")
    with blame(path):
        _READERS.get(path.suffix.lower(), read_image_file if found.options.raw_shape else _read_hdf5)(path, found)


def _read_hdf5(path: Path, found: Found) -> None:
    path.open("rb").close()  # so that a lack of permission is reported as that
    if not h5py.is_hdf5(path):
        raise ValueError(f"it is not an HDF5 or NeXus file, a folder, or one of {', '.join(_READERS)}.")
    with open_hdf5(path) as file:
        tree = Tree(*hdf5.datasets(file), found, file)
        anchor = find_projections(tree)
        (read_exchange if anchor.startswith("exchange") else read_nexus)(tree, anchor)


def _read_array(path: Path, found: Found) -> None:
    found.fields["projections"] = read_npy(path)


_READERS = {
    **{suffix: read_image_file for suffixes in IMAGE_READERS for suffix in suffixes},
    ".npy": _read_array,
    ".mat": read_matlab,
    ".xtekct": read_nikon,
    ".log": read_skyscan,
    ".txrm": read_zeiss,
}
_SETTINGS = (nikon_settings, skyscan_logs)  # each finds the files in a folder that describe a scan


def located(name: str, scan: Path | None) -> Path:
    """A file named from the working folder, or else from the scan's."""
    if scan is None or Path(name).exists():
        return Path(name)
    beside = (scan if scan.is_dir() else scan.parent) / name
    return beside if beside.exists() else Path(name)


def _named_frames(key: str, name: str, scan: Path, found: Found) -> Frames:
    """The flats or darks in a file of their own."""
    path = located(name, scan)
    if path.suffix.lower() == ".npy":
        found.sources.append(path)
        return read_npy(path)
    if path.suffix.lower() in (".xrm", ".txrm"):
        return read_zeiss_frames(path, key, found)
    if not path.is_file() or not h5py.is_hdf5(path):
        return named_images(key, name, scan if scan.is_dir() else scan.parent, found)
    with blame(path), open_hdf5(path) as file:
        tree = Tree(*hdf5.datasets(file), found)
        stacks = tree.distinct(each for each in tree.arrays if len(tree.shape(each)) > 1)
        choices = [each for each in stacks if role(each) == key] or stacks
        if len(choices) != 1 or sibling(choices[0], "image_key") in tree.arrays:
            raise ValueError(f"it must hold one stack of only {key}, but its images are {listed(choices)}.")
        return tree.frames(choices[0])


def _arrange(found: Found) -> None:
    """Put each stack's axes in order, and give a stepping series its step axis."""
    fields, stored = found.fields, found.fields["projections"]
    if len(stored.shape) not in (2, 3, 4):
        raise ValueError(f"the projections are shaped {stored.shape}, but must have 2 to 4 axes.")
    check_size("projections", stored.shape)
    axes = (found.options.axes or found.axes.get("projections") or _USUAL_AXES[len(stored.shape)]).split(",")
    frames = fields["projections"] = arranged(stored, axes)
    for key in {"flats", "darks"} & fields.keys():
        if 0 in fields[key].shape or len(fields[key].shape) not in _USUAL_AXES:
            raise ValueError(f"the {key} are shaped {fields[key].shape}, which is not a stack of frames.")
        fields[key] = _like(fields[key], frames.shape[-2:], axes, found.axes.get(key))
    fields |= {key: np.full((1, *frames.shape[-2:]), level, np.float32) for key, level in found.levels.items()}
    if len(frames.shape) == 3 and (steps := found.options.steps or found.steps):
        if len(frames) % steps:
            raise ValueError(f"its {len(frames)} frames are not whole views of {steps} steps each.")
        if np.size(fields.get("angles", ())) == len(frames):
            fields["angles"] = np.reshape(fields["angles"], (-1, steps))
        if "flat_positions" in fields:
            fields["flat_positions"] = np.floor_divide(fields["flat_positions"], steps)
        frames = fields["projections"] = picked(frames, np.arange(len(frames)).reshape(-1, steps))
    if len(frames.shape) == 4:
        _group_steps(fields, *frames.shape[:2])
    if "flat_positions" in fields and np.shape(fields["flat_positions"]) != np.shape(fields.get("flats", 0))[:1]:
        del fields["flat_positions"]


def _unflip(found: Found) -> None:
    for name in sorted(found.flipped):
        for key in {"projections", "flats", "darks"} & found.fields.keys():
            found.fields[key] = mirrored(found.fields[key], {"rows": -2, "columns": -1}[name])
        found.notes.append(f"The detector stores its {name} backwards. They were put in order, and are counted so.")


def _like(frames: Frames, detector: tuple[int, ...], axes: list[str], stated: str | None) -> Frames:
    """Flats or darks in the first order that fits: their own, the projections' with fewer axes, or the usual one."""
    orders = [[name for name in axes if name not in lacking] for lacking in ((), ("step",), ("step", "view"))]
    orders = [(stated or "").split(","), *orders, _USUAL_AXES[len(frames.shape)].split(",")]
    if len(frames.shape) == 3 and frames.shape[0] == 1 and detector[0] == 1 < frames.shape[1]:
        return frames[0][:, None]  # one image of lines, like the sinogram
    fits = (arranged(frames, order) for order in orders if len(order) == len(frames.shape) and "column" in order)
    return next((each for each in fits if each.shape[-2:] == detector), frames)


def _group_steps(fields: dict[str, Any], views: int, steps: int) -> None:
    if np.size(fields.get("angles", ())) == views * steps:
        fields["angles"] = np.reshape(fields["angles"], (views, steps))[:, 0]
    if len(np.shape(flats := fields.get("flats", ()))) == 3:
        count = flats.shape[0]
        steps = count if steps == 1 else steps  # one exposure a view still has a whole series as its reference
        if count % steps == 0:  # or else the steps had better be repeats
            fields["flats"] = picked(flats, np.arange(count).reshape(-1, steps))
            if np.size(fields.get("flat_positions", ())) == count:
                fields["flat_positions"] = np.ravel(fields["flat_positions"])[::steps]
    if len(np.shape(darks := fields.get("darks", ()))) == 4:
        fields["darks"] = darks[:].reshape(-1, *darks.shape[2:])
