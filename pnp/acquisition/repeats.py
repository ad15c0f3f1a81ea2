"""Several frames at each angle are a grating's steps if they differ by more than noise, and otherwise repeats."""

from dataclasses import replace
from functools import partial

import numpy as np

from pnp.files.frames import Box, LazyFrames, box_shape
from pnp.scan import Frames, Scan
from pnp_runtime.arrays import Doubles, Floats

LEAST_VISIBILITY = 0.02  # no interferometer works with less, and a detector's lag or a flickering beam gives less
PAIRS = 8  # of adjacent views that are compared


def with_repeats_averaged(scan: Scan) -> Scan:
    """`scan`, without its step axis if nothing is modulated along it."""
    shape = scan.projections.shape
    if len(shape) != 4 or min(shape[:2]) < 2:
        return scan
    flats, places = scan.flats, scan.flat_positions
    if scan.step_phases is not None or _modulated(scan):
        if flats is not None and len(flats.shape) == 3 and flats.shape[0] % shape[1]:
            raise ValueError(f"its {flats.shape[0]} flats are not whole series of {shape[1]} steps each.")
        return scan
    if flats is not None and len(flats.shape) == 4:
        places = None if places is None else places.repeat(flats.shape[1])
        count = flats.shape[0] * flats.shape[1]
        flats = LazyFrames((count, *flats.shape[2:]), flats.dtype, partial(_read_in_turn, flats))
    means = LazyFrames((shape[0], *shape[2:]), np.dtype(np.float32), partial(_read_means, scan.projections))
    note = f"The {shape[1]} frames at each angle show no grating's modulation, so they were averaged as repeats."
    return replace(scan, projections=means, flats=flats, flat_positions=places, notes=(*scan.notes, note))


def _modulated(scan: Scan) -> bool:
    """A stepping curve recurs in the next view, which noise does not. Where the object scatters, the flats show it."""
    count, _, rows, _ = scan.projections.shape
    band = slice(rows // 16, None, -(-rows // 8))

    def read(frames: Frames, index: object) -> Doubles:
        return np.nan_to_num(np.asarray(frames[index, ..., band, :], np.float64), posinf=0, neginf=0)

    dark = 0 if scan.darks is None else np.median(read(scan.darks, np.s_[:1]))
    firsts = np.unique(np.linspace(0, count - 2, PAIRS).astype(int))
    these, following = (_relative(read(scan.projections, views) - dark) for views in (firsts, firsts + 1))
    recurring = np.mean(these * following, (1, 2, 3))  # for each pair, half the visibility's square
    least = LEAST_VISIBILITY**2 / 2
    if recurring.mean() > max(least, 3 * recurring.std() / np.sqrt(len(recurring))):
        return True
    if scan.flats is None or len(scan.flats.shape) != 4:
        return False
    flats = _relative(read(scan.flats, np.s_[:4]) - dark)
    flats -= flats.mean((2, 3), keepdims=True)  # the beam's flicker
    return bool(np.median(flats.var(1)) > 3 * np.median(these.var(1)) + least)


def _relative(series: Doubles) -> Doubles:
    """What each frame of (series, step, row, column) differs by from its series' mean, over the brightness."""
    means = series.mean(1, keepdims=True)
    brightness = np.maximum(np.abs(means), np.abs(means).mean() + 1e-30)  # dim pixels count for less
    return np.clip((series - means) / brightness, -1, 1)


def _read_means(frames: Frames, box: Box) -> Floats:
    total = np.zeros(box_shape(box), np.float32)
    for repeat in range(frames.shape[1]):
        total += frames[box[0], repeat, *box[1:]]
    total /= frames.shape[1]
    return total


def _read_in_turn(series: Frames, box: Box) -> np.ndarray:
    return series[:, :, *box[1:]].reshape(-1, *box_shape(box)[1:])[box[0]]
