"""What a file records that a circular scan with an upright detector has no place for."""

import numpy as np

from pnp.files.found import Found
from pnp_runtime.arrays import Doubles

HARMLESS = 0.5  # pixels, from end to end
MOTORS = 3


def refuse_departure(found: Found, what: str) -> None:
    """Stop, unless the user takes the scan for a plain one regardless."""
    if not found.options.nominal_geometry:
        raise ValueError(f"{what}. That can't be corrected; --nominal-geometry reconstructs as if it were not so.")
    found.notes.append(f"As asked, this was ignored: {what}.")


def check_still(found: Found, name: str, positions: Doubles, pixels_each: float | None) -> None:
    """Keep a position that changes, unless it does so steadily. `pixels_each` is its unit in pixels, if known."""
    whole, positions = np.isfinite(positions).all(), positions[np.isfinite(positions)]
    if positions.size < 2 or (travel := np.ptp(positions)) <= 1e-6 * np.abs(positions).max():
        return
    if pixels_each is None or travel * pixels_each > HARMLESS:
        far = f"{travel:.3g}" if pixels_each is None else f"{travel * pixels_each:.3g} pixels"
        steady = abs(np.corrcoef(positions, np.arange(len(positions)))[0, 1]) > 0.99
        if pixels_each and whole and not (steady or found.options.nominal_geometry):
            found.translations.append(positions * pixels_each)
            return
        kind = "steadily, as in a helical scan" if steady else "from view to view"
        refuse_departure(found, f"by {name}, a translation of {far} happens during the scan, {kind}")


def store_motion(found: Found) -> None:
    """Pass what was recorded on to the scan, once its frames are in order."""
    shape, tracks = found.fields["projections"].shape, list[Doubles]()
    if found.shifts is not None and found.shifts.any():
        if shape[:-2] != found.shifts.shape[:1] or found.options.axes not in (None, "view,row,column"):
            raise ValueError("its recorded shifts are for the frames as they are stored; leave out --axes and --steps.")
        if not (np.abs(found.shifts) < shape[1:]).all():
            raise ValueError(f"its shifts of up to {np.abs(found.shifts).max():g} pixels leave nothing of a frame.")
        if not found.options.nominal_geometry:
            found.fields["shifts"] = -found.shifts
            found.notes.append(f"The recorded shifts, of up to {np.abs(found.shifts).max():.3g} pixels, are undone.")
    for each in found.translations:
        if len(each) != shape[0] or len(tracks) == MOTORS:
            refuse_departure(found, "it records too many translations, or not one position for each view")
        if all(abs(np.corrcoef(each, other)[0, 1]) < 0.9999 for other in tracks):  # a file may link to one twice
            tracks.append(each)
    if tracks:
        found.fields["translations"] = np.transpose(tracks)
