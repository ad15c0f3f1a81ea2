"""What a file records that a circular scan with an upright detector has no place for."""

from functools import partial

import numpy as np
from numpy.typing import NDArray

from pnp.files.found import Found
from pnp.files.frames import Box, LazyFrames, box_shape
from pnp.scan import Frames
from pnp_runtime.arrays import Doubles, Floats

HARMLESS = 0.5  # pixels, from end to end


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


def apply_shifts(found: Found) -> None:
    """Move the views by whole pixels, as recorded. The detector's darks and gains don't move, so they go first."""
    if found.shifts is None or not (shifts := found.shifts.round()).any():
        return
    frames = found.fields["projections"]
    if frames.shape[:-2] != shifts.shape[:1] or found.options.axes not in (None, "view,row,column"):
        raise ValueError("its recorded shifts are for the frames as they are stored; leave out --axes and --steps.")
    if (np.abs(shifts) >= (shape := frames.shape[1:])).any():
        raise ValueError(f"its shifts of up to {np.abs(shifts).max():g} pixels leave nothing of a frame.")
    dark, gains = np.zeros(shape, np.float32), np.ones(shape, np.float32)
    if "darks" in found.fields:
        dark, found.fields["darks"] = _mean(found.fields["darks"], shape), np.broadcast_to(np.float32(0), (1, *shape))
    if "flats" in found.fields:
        flat = _mean(found.fields["flats"], shape) - dark
        if not (lit := np.isfinite(flat) & (flat > 0)).any():
            raise ValueError("its flats are blank.")
        gains = np.where(lit, flat / (level := np.median(flat[lit])), np.nan)
        found.fields["flats"] = np.broadcast_to(level, (1, *shape))
    read = partial(_read_shifted, frames, shifts.astype(np.intp), dark, gains)
    found.fields["projections"] = LazyFrames(frames.shape, np.dtype(np.float32), read)
    found.notes.append(f"The recorded shifts, of up to {np.abs(shifts).max():g} pixels, were applied in whole pixels.")


def _mean(frames: Frames, shape: tuple[int, ...]) -> Floats:
    if frames.shape[1:] != shape:
        raise ValueError(f"its frames are shaped {shape}, but the flats or darks {frames.shape}.")
    return np.asarray(sum(frames[index].astype(np.float32) for index in range(frames.shape[0])) / frames.shape[0])


def _read_shifted(frames: Frames, shifts: NDArray[np.intp], dark: Floats, gains: Floats, box: Box) -> Floats:
    values = np.empty(box_shape(box), np.float32)
    for image, view in zip(values, range(frames.shape[0])[box[0]], strict=True):
        places = zip(frames.shape[1:], box[1:], shifts[view], strict=True)
        down, across = (np.clip(np.arange(count)[part] - shift, 0, count - 1) for count, part, shift in places)
        band = slice(int(down[0]), int(down[-1]) + 1)
        image[:] = ((frames[view, band] - dark[band]) / gains[band])[np.ix_(down - down[0], across)]
    return values
