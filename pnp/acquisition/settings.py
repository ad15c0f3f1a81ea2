"""Put what the user states over what a scan's file says."""

import re
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pnp.acquisition.axes import check_order
from pnp.acquisition.direction import turns_backwards
from pnp.acquisition.repeats import with_repeats_averaged
from pnp.acquisition.selection import with_views
from pnp.acquisition.spacing import ends_at_stop, views_are_missing
from pnp.acquisition.translations import with_translations_placed
from pnp.config.reading import LAYOUT, ReadingOptions
from pnp.files.angle_lists import read_angle_list
from pnp.files.folders import KEEP_THEIR_ANGLES
from pnp.files.found import Found
from pnp.files.frames import read_npy
from pnp.files.reader import located, read_stored
from pnp.files.units import radians
from pnp.scan import MAX_FRAMES, Scan
from pnp.storage.errors import blame

_RANGE = re.compile(r"\s*([-+]?[\d.]+)\s*(?:°|deg)?\s*:\s*([-+]?[\d.]+)\s*(?:°|deg)?\s*")


def read_scan(path: str | Path, options: ReadingOptions | None = None, **overrides: Any) -> Scan:
    """The scan in a file or folder, with `options` and `overrides` on top of what it says. Frames load on demand."""
    given = {name: getattr(options, name) for name in ReadingOptions.model_fields} if options else {}
    options = ReadingOptions.load(**given | overrides)
    with blame(Path(path)):
        return applied(read_stored(Path(path), options), options)


def complete(scan: Scan, options: ReadingOptions) -> Scan:
    """`scan` with `options` applied and its direction settled, or an error that says what it lacks. Idempotent."""
    with blame(scan.sources[0] if scan.sources else Path("The scan")):
        scan = applied(scan, options)
        if scan.angles is None:
            raise ValueError(
                f"there are 0 angles for {scan.projections.shape[0]} views; give them, as in --angles 0:180."
            )
        if np.ptp(scan.angles) == 0:
            raise ValueError(f"all {len(scan.angles)} views are at one angle; give the right ones with --angles.")
        if not scan.options.axes:
            check_order(scan.projections, views_known=True)
        scan = with_translations_placed(with_repeats_averaged(scan))
        if scan.reversed_rotation is None and scan.source_to_detector and scan.pixel_size:
            notes = list(scan.notes)
            return _turned(scan, turns_backwards(scan, notes), notes=tuple(notes))
        return scan


def applied(scan: Scan, options: ReadingOptions) -> Scan:
    """`scan` with those of `options` that it does not have yet."""
    given = {name: value for name in ReadingOptions.model_fields if (value := getattr(options, name)) is not None}
    new = {name: value for name, value in given.items() if value != getattr(scan.options, name)}
    options = scan.options.model_copy(update=new)
    late = [name for name in new if name in LAYOUT or (name == "angle_unit" and not options.angles)]
    if late and (late, options.axes, scan.options.axes) != (["axes"], "view,row,column", None):  # that only insists
        raise ValueError(f"{late[0]} takes effect as a file is read; pass the settings to read_scan too.")
    if scan.options.views and (late := sorted(new.keys() & {"views", "angles", "endpoint", "angle_unit"})):
        raise ValueError(f"{late[0]} comes too late, since views were left out; pass it to read_scan with them.")
    scan = replace(scan, options=options) if new else scan
    changes: dict[str, Any] = {
        name: new[name] for name in new.keys() & {"pixel_size", "source_to_axis", "source_to_detector"}
    }
    if (
        options.angles
        and new.keys() & {"angles", "endpoint", "angle_unit"}
        and ("angles" in new or _is_external(scan, options.angles))
    ):
        found = Found(options, notes=list(scan.notes), sources=list(scan.sources))
        scan = _renumbered(scan, options.angles, found)
        changes.update(angles=_angles(scan, options.angles, found), reversed_rotation=None, check_angles=False)
        changes.update(notes=tuple(dict.fromkeys(found.notes)), sources=tuple(dict.fromkeys(found.sources)))
    scan = replace(scan, **changes) if changes else scan
    scan = with_views(scan, new["views"]) if "views" in new else scan
    return scan if options.reverse_rotation is None or scan.angles is None else _turned(scan, options.reverse_rotation)


def _is_external(scan: Scan, name: str) -> bool:
    return bool(_RANGE.fullmatch(name)) or located(name, next(iter(scan.sources), None)).is_file()


def _turned(scan: Scan, backwards: bool, **changes: Any) -> Scan:
    assert scan.angles is not None
    angles = scan.angles if backwards == bool(scan.reversed_rotation) else -scan.angles
    return replace(scan, angles=angles, reversed_rotation=backwards, **changes)


def _renumbered(scan: Scan, angles: str, found: Found) -> Scan:
    """`scan` without the gaps in its files' numbers, if evenly spaced views show none."""
    if scan.view_numbers is None or not (ends := _RANGE.fullmatch(angles)):
        return scan
    if views_are_missing(scan, np.ptp(radians(np.array(ends.groups(), np.float64), "degrees", found))):
        return scan
    found.notes[:] = [note for note in found.notes if not note.endswith(KEEP_THEIR_ANGLES)]
    found.notes.append("The files' numbers jump, but not as if views were missing, so the views were spaced evenly.")
    return replace(scan, view_numbers=None)


def _angles(scan: Scan, name: str, found: Found) -> NDArray[np.float64]:
    if not _is_external(scan, name):
        raise ValueError(f"angles = {name!r} is not START:STOP, such as 0:180, nor a file, nor a dataset in the scan.")
    places = np.arange(scan.projections.shape[0]) if scan.view_numbers is None else scan.view_numbers
    if ends := _RANGE.fullmatch(name):
        return _spaced(scan, np.array(ends.groups(), np.float64), places, found)
    found.sources.append(path := located(name, next(iter(scan.sources), None)))
    with blame(path):
        if path.suffix.lower() != ".npy":
            angles = read_angle_list(path, found)
        elif np.prod((stored := read_npy(path)).shape) > MAX_FRAMES or stored.dtype.kind not in "iuf":
            raise ValueError(f"it holds {stored.dtype} shaped {stored.shape}, not a list of angles.")
        else:
            angles = radians(np.asarray(stored, np.float64).ravel(), None, found)
        if len(shape := scan.projections.shape) == 4 and len(angles) == shape[0] * shape[1]:
            angles = angles[:: shape[1]]
        angles = angles[places] if len(angles) == places[-1] + 1 else angles
        replace(scan, angles=angles, check_angles=False)  # a wrong count is this file's fault
    return angles


def _spaced(scan: Scan, ends: NDArray[np.float64], places: NDArray[np.intp], found: Found) -> NDArray[np.float64]:
    start, stop = radians(ends, "degrees", found)
    if places[-1] >= 1.5 * len(places):
        raise ValueError(f"its {len(places)} files are numbered over {places[-1] + 1}; list their angles in a file.")
    if scan.sources and scan.angles is None and scan.flats is None and not (found.options.axes or found.options.views):
        check_order(scan.projections)
    if (endpoint := found.options.endpoint) is None:
        endpoint = ends_at_stop(scan, stop - start, int(places[-1]) + 1, found.notes)
    return start + (stop - start) * places / max(places[-1] + (not endpoint), 1)
