"""NXtomo and NXtomophase, and files that only roughly follow them. Groups are found by what they hold, not by name."""

import numpy as np

from pnp.files import units
from pnp.files.frames import picked
from pnp.files.tree import Tree, find_angles, find_references, sibling

PROJECTION, FLAT, DARK, INVALID = range(4)  # NXtomo's image_key
ALIGNMENT = -1  # the ESRF's image_key_control, for views that image_key calls projections


def read_nexus(tree: Tree, anchor: str) -> None:
    fields = tree.found.fields
    fields["projections"] = tree.frames(anchor)
    find_angles(tree, anchor, "rotation_angle")
    nearby = tree.near(anchor, [*tree.arrays, *tree.dangling])
    if keys := [path for path in nearby if path.endswith("image_key")]:
        tree.refuse_dangling(tree.dangling.keys() & keys[:1])
        _split(tree, keys[0])
    flats = find_references(tree, anchor).get("flats", [])
    counters = [sibling(path, "sequence_number") for path in (anchor, *flats)]
    if len(flats) == 1 and counters[0] != counters[1] and all(path in tree.arrays for path in counters):
        views, bright = (tree.numbers(path) for path in counters)
        fields["flat_positions"] = np.searchsorted(np.sort(views.reshape(len(views), -1)[:, 0]), bright)
    _read_geometry(tree, anchor, nearby)


def _split(tree: Tree, path: str) -> None:
    """Sort one run of frames into projections, flats and darks."""
    fields, keys = tree.found.fields, tree.numbers(path).ravel()
    frames = fields["projections"]
    if len(keys) != frames.shape[0] or not np.isin(keys, range(ALIGNMENT, INVALID + 1)).all():
        raise ValueError(f"{path} has {len(keys)} keys up to {keys.max():g}; its {frames.shape[0]} frames need 0 to 3.")
    if (control := sibling(path, "image_key_control")) in tree.arrays and tree.shape(control) == keys.shape:
        keys = np.where(tree.numbers(control) == ALIGNMENT, ALIGNMENT, keys)
    if unused := np.isin(keys, (INVALID, ALIGNMENT)).sum():
        tree.found.notes.append(f"{unused} frames marked as invalid or for alignment were left out.")
    for name, key in (("projections", PROJECTION), ("flats", FLAT), ("darks", DARK)):
        if key in keys or key == PROJECTION:
            fields[name] = picked(frames, np.flatnonzero(keys == key))
    if FLAT in keys and not tree.found.options.flats:
        fields["flat_positions"] = np.cumsum(keys == PROJECTION)[keys == FLAT]
    if np.shape(fields.get("angles", ())) == keys.shape:
        fields["angles"] = fields["angles"][keys == PROJECTION]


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
        return
    beyond = tree.setting(sibling(anchor, "distance"), units.MILLIMETRES) or 0
    magnification = 1 + beyond / source
    pitch = np.divide(fields["pixel_size"], 1 if at_sample and at_sample != at_detector else magnification)
    radius = tree.shape(anchor)[-1] / 2
    if radius**2 * pitch[1] / source < 1:  # no voxel's shadow is half a pixel from where parallel rays would put it
        fields["pixel_size"] = pitch
        tree.found.notes.append(f"The source is {source / 1000:g} m away, so the beam was taken as parallel.")
    else:
        fields.update(pixel_size=pitch * magnification, source_to_axis=source, source_to_detector=source + beyond)
