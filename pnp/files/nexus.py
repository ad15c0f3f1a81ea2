"""NXtomo and NXtomophase, and files that only roughly follow them. Groups are found by what they hold, not by name."""

import re

import numpy as np
from numpy.typing import NDArray

from pnp.files import units
from pnp.files.frames import picked
from pnp.files.motion import HARMLESS, check_still, refuse_departure
from pnp.files.tree import Tree, find_angles, find_references, sibling
from pnp.storage.metadata import hdf5_text

PROJECTION, FLAT, DARK, INVALID = range(4)  # NXtomo's image_key
ALIGNMENT = -1  # the ESRF's image_key_control, for views that image_key calls projections
MOST_FADING = 2  # of the beam during a scan
_STACKS = {"projections": PROJECTION, "flats": FLAT, "darks": DARK}


def read_nexus(tree: Tree, anchor: str) -> None:
    fields = tree.found.fields
    fields["projections"] = tree.frames(anchor)
    find_angles(tree, anchor, "rotation_angle")
    nearby = tree.near(anchor, [*tree.arrays, *tree.dangling])
    keys = np.full(tree.shape(anchor)[0], float(PROJECTION))
    if marks := [path for path in nearby if path.endswith("image_key")]:
        tree.refuse_dangling(tree.dangling.keys() & marks[:1])
        keys = _split(tree, marks[0])
        _read_exposures(tree, anchor, keys)
    flats = find_references(tree, anchor).get("flats", [])
    counters = [sibling(path, "sequence_number") for path in (anchor, *flats)]
    if len(flats) == 1 and counters[0] != counters[1] and all(path in tree.arrays for path in counters):
        views, bright = (tree.numbers(path) for path in counters)
        fields["flat_positions"] = np.searchsorted(np.sort(views.reshape(len(views), -1)[:, 0]), bright)
    _read_geometry(tree, anchor, nearby)
    _read_orientation(tree, anchor)
    _check_translations(tree, anchor, keys)


def _split(tree: Tree, path: str) -> NDArray[np.float64]:
    """Sort one run of frames into projections, flats and darks, and give each frame's key."""
    fields, keys = tree.found.fields, tree.numbers(path).ravel()
    frames = fields["projections"]
    if len(keys) != frames.shape[0] or not np.isin(keys, range(ALIGNMENT, INVALID + 1)).all():
        raise ValueError(f"{path} has {len(keys)} keys up to {keys.max():g}; its {frames.shape[0]} frames need 0 to 3.")
    if (control := sibling(path, "image_key_control")) in tree.arrays and tree.shape(control) == keys.shape:
        keys = np.where(tree.numbers(control) == ALIGNMENT, ALIGNMENT, keys)
    if unused := np.isin(keys, (INVALID, ALIGNMENT)).sum():
        tree.found.notes.append(f"{unused} frames marked as invalid or for alignment were left out.")
    for name, key in _STACKS.items():
        if key in keys or key == PROJECTION:
            fields[name] = picked(frames, np.flatnonzero(keys == key))
    if FLAT in keys and not tree.found.options.flats:
        fields["flat_positions"] = np.cumsum(keys == PROJECTION)[keys == FLAT]
    if np.shape(fields.get("angles", ())) == keys.shape:
        fields["angles"] = fields["angles"][keys == PROJECTION]
    return keys


def _detector(tree: Tree, anchor: str) -> str:
    """The projections' path in their detector's group. `anchor` may be a link to them."""
    same = [path for path in tree.near(anchor) if "detector" in path and tree.arrays[path] == tree.arrays[anchor]]
    return anchor if "detector" in anchor or not same else same[0]


def _read_exposures(tree: Tree, anchor: str, keys: NDArray[np.float64]) -> None:
    """Each frame's `count_time`, and what the monitor saw: NXtomo's counts, or the ESRF's ring current."""

    def listed(path: str) -> dict[str, NDArray[np.float64]]:
        if path not in tree.arrays or tree.shape(path) != keys.shape:
            return {}
        values = tree.numbers(path)
        stacks = {name: values[keys == key] for name, key in _STACKS.items() if key in keys}
        sound = {name: each for name, each in stacks.items() if (np.isfinite(each) & (each > 0)).all()}
        return sound if stacks.keys() - sound.keys() <= {"darks"} else {}

    found, monitor = tree.found, f"{anchor.split('/')[0]}/control/data"
    found.times, found.beams = listed(sibling(_detector(tree, anchor), "count_time")), listed(monitor)
    if "projections" not in found.beams:
        return
    found.beams.pop("darks", None)
    rates = {name: each / found.times.get(name, 1) for name, each in found.beams.items()}
    found.beams = min(found.beams, rates, key=_spread)  # a current, or counts that grow with the time
    if _spread(found.beams) > MOST_FADING:
        found.notes.append(f"{monitor} varies {_spread(found.beams):.3g}-fold, so it was not taken for the beam.")
        found.beams = {}


def _spread(stacks: dict[str, NDArray[np.float64]]) -> float:
    values = np.concatenate([*stacks.values()])
    return values.max() / values.min()


def _read_orientation(tree: Tree, anchor: str) -> None:
    """A detector's flips: as two switches, or as half turns among its transformations."""
    anchor, flipped = _detector(tree, anchor), set[str]()
    for path in tree.distinct(path for path in tree.arrays if path.startswith(sibling(anchor, "transformations/"))):
        if tree.attribute(path, "transformation_type") != "rotation":
            continue
        angles = tree.numbers(path).ravel() * (units.factor(units.RADIANS, tree.unit(path)) or np.pi / 180)
        halves = round(angles[0] / np.pi)
        vector = np.abs(np.array(tree.attribute(path, "vector").split(":"), np.float64))
        missed = np.abs(angles - halves * np.pi).max() * max(tree.shape(anchor)[-2:]) / 2  # pixels, at the edge
        if missed > HARMLESS or (halves % 2 and (vector.size != 3 or np.count_nonzero(vector > 1e-6) != 1)):
            refuse_departure(tree.found, f"by {path}, the detector is turned by {np.rad2deg(angles[-1]):g} degrees")
        elif halves % 2:
            about = _axes(tree, anchor)[vector.argmax()]
            flipped ^= {"beam": {"rows", "columns"}, "up": {"columns"}, "side": {"rows"}}[about]
    for switch, name in (("x_flipped", "columns"), ("y_flipped", "rows")):  # a file may say it in both ways
        if tree.text(sibling(anchor, switch)).lower() in ("true", "1"):
            flipped.add(name)
    tree.found.flipped = flipped


def _axes(tree: Tree, anchor: str) -> tuple[str, str, str]:
    """What x, y and z are. Before its format's version 2, the nxtomo package kept the ESRF's frame and not NeXus's."""
    assert tree.file is not None
    entry = tree.file[anchor.split("/")[0]]
    older = hdf5_text(entry, "version").startswith("1.") and hdf5_text(entry, "NeXus_Coordinate_System") != "McStas"
    return ("beam", "side", "up") if older else ("side", "up", "beam")


def _check_translations(tree: Tree, anchor: str, keys: NDArray[np.float64]) -> None:
    """Of the sample or the detector, during the projections. For the flats the sample is moved out anyway."""
    for path in tree.near(anchor):
        if tree.shape(path) != keys.shape or not re.search(r"(sample|detector)\w*/", path):
            continue
        if path.endswith("_translation") or tree.attribute(path, "transformation_type") == "translation":
            check_still(tree.found, path, tree.numbers(path)[keys == PROJECTION], tree.pixels_in(path))


def _read_geometry(tree: Tree, anchor: str, nearby: list[str]) -> None:
    def closest(*endings: str) -> str:
        return next((path for path in nearby if path.endswith(endings)), "")

    fields = tree.found.fields
    fields["energy"] = tree.setting(closest("beam/incident_energy", "monochromator/energy"), units.KEV)
    at_detector = tree.pixel_size(sibling(anchor, "{}_pixel_size")) or tree.pixel_size(
        sibling(closest("detector/x_pixel_size"), "{}_pixel_size")
    )
    at_sample = tree.pixel_size(sibling(closest("/sample/x_pixel_size"), "{}_pixel_size"))  # the ESRF's extension
    fields["pixel_size"] = at_sample or at_detector
    source = tree.setting(closest("source/distance"), units.MILLIMETRES)
    if not source or not fields["pixel_size"]:
        fields["propagation_distance"] = tree.length(sibling(_detector(tree, anchor), "distance"))
        return
    beyond = tree.setting(sibling(anchor, "distance"), units.MILLIMETRES) or 0
    magnification = 1 + beyond / source
    pitch = np.divide(fields["pixel_size"], 1 if at_sample and at_sample != at_detector else magnification)
    radius = tree.shape(anchor)[-1] / 2
    if radius**2 * pitch[1] / source < 1:  # no voxel's shadow is half a pixel from where parallel rays would put it
        fields.update(pixel_size=pitch, propagation_distance=beyond / magnification or None)
        tree.found.notes.append(f"The source is {source / 1000:g} m away, so the beam was taken as parallel.")
    else:
        fields.update(pixel_size=pitch * magnification, source_to_axis=source, source_to_detector=source + beyond)
