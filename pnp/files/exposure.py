"""Frames that a file says were exposed differently, brought to one exposure."""

import math
from functools import partial

import numpy as np

from pnp.files.found import Found
from pnp.files.frames import Box, LazyFrames, picked
from pnp.scan import Frames
from pnp_runtime.arrays import Doubles, Floats

MOST_DARKS = 9  # that give the level which no exposure scales
SAME = 1e-3  # exposures that differ by less are left alone


def equalise(found: Found) -> None:
    """Scale the projections and the flats, above the dark level, to the projections' usual exposure."""
    fields, times, beams = found.fields, found.times, found.beams
    recorded = fields.keys() & {*times, *beams} - found.levels.keys()
    if "projections" not in recorded:
        return
    beams = beams if beams.keys() >= recorded - {"darks"} else {}
    lit = [key for key in ("projections", "flats") if key in recorded and (key in times) == ("projections" in times)]
    doses = {key: times.get(key, np.ones(1)) * beams.get(key, 1.0) for key in lit}
    darks = {key: fields.get("darks") for key in lit}
    if "darks" in recorded and times.keys() >= {"darks", "projections"}:
        darks = {key: _nearest(fields["darks"], times["darks"], times[key]) for key in lit}
        fields["darks"] = darks["projections"]
    for key, dose in doses.items():
        frames, factors = fields[key], np.median(doses["projections"]) / dose
        if np.abs(factors - 1).max() > SAME:
            each = factors.repeat(math.prod(frames.shape[:-2]) // len(factors)).reshape(frames.shape[:-2])
            old, new = (_level(darks[name], frames.shape[-2:]) for name in (key, "projections"))
            fields[key] = LazyFrames(frames.shape, np.dtype(np.float32), partial(_read_scaled, frames, each, old, new))
            size = " to ".join(dict.fromkeys(f"{end:.3g}" for end in (factors.min(), factors.max())))
            found.notes.append(f"For the exposure that the file records, the {key} were scaled by {size}.")


def _nearest(darks: Frames, dark_times: Doubles, times: Doubles) -> Frames:
    """The darks whose time is nearest to that of some frames, since the dark current adds up."""
    off = np.abs(dark_times / np.median(times) - 1)
    near = off < off.min() + 0.05
    return darks if near.all() or len(near) != darks.shape[0] else picked(darks, np.flatnonzero(near))


def _level(darks: Frames | None, shape: tuple[int, ...]) -> Floats:
    if darks is None or darks.shape[-2:] != shape:  # the scan refuses those
        return np.broadcast_to(np.float32(0), shape)
    return np.median(darks[:MOST_DARKS], 0).astype(np.float32)


def _read_scaled(frames: Frames, factors: Doubles, old_dark: Floats, new_dark: Floats, box: Box) -> Floats:
    values = np.subtract(frames[box], old_dark[box[-2:]], dtype=np.float32)
    values *= factors[*box[:-2], None, None].astype(np.float32)
    values += new_dark[box[-2:]]
    return values
