"""Raw frames to transmission: darks, flats, drift, and the repair of faulty samples."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from pnp.config.correction import Kind
from pnp.preprocess import repair
from pnp.preprocess.references import LARGEST_COUNT, dead_pixels, mean_frame, stuck_pixels
from pnp.preprocess.region import Region
from pnp.scan import Frames
from pnp_runtime.arrays import Floats
from pnp_runtime.threads import run_tasks

BRIDGE = 2  # a dead row is filled from live ones up to this far away
HALO = repair.SPOT_ROWS + BRIDGE  # the rows on each side that correction looks at


@dataclass(frozen=True, eq=False, kw_only=True)
class Source:
    """A scan's frames, and all that is needed to turn any of their rows into transmission."""

    projections: Frames
    flats: Frames | None
    darks: Frames | None
    flat_positions: NDArray[np.float64]  # for each flat, how many views came before it; NaN leaves a flat out
    region: Region
    kind: Kind
    brightness: NDArray[np.float64]  # of the beam in each view, over the flats (or over 1, without flats)
    gain: float = 0.0  # counts for each photon: a count's variance over its mean
    log_unit: float | None = None  # of line integrals that are no logarithms of counts, and whose noise is uniform
    remove_spots: bool = False


@dataclass(frozen=True, eq=False, kw_only=True)
class Counts:
    """Corrected counts, as a share of the open beam. Their variance is `photon * transmission + floor`."""

    transmission: Floats  # (view, row, column), finite
    measured: NDArray[np.bool_]  # False where a value was filled in
    photon: Floats  # (row, column): the transmission that one photon stands for
    floor: Floats  # (row, column): the variance without any beam
    beam: Floats  # (row, column): the open beam's counts
    spots: int  # how many of the filled samples were bright spots


def correct_counts(source: Source, rows: range) -> Counts:
    """The transmission in these rows of the region. It does not depend on which other rows are asked for."""
    read = source.region.around(rows, HALO)
    inner = slice(rows.start - read.start, rows.stop - read.start)
    transmission, beam, dark_variance = normalise(source, read)
    photon, floor = np.float32(source.gain) / beam, dark_variance / beam / beam
    order = source.region.order
    repair.mark_dropouts(transmission, photon, floor)
    spots = 0
    if source.remove_spots:
        spots -= int(np.count_nonzero(np.isnan(transmission[:, inner])))
        transmission = repair.mark_spots(transmission, photon, floor, repair.adjacent_views(order))
        spots += int(np.count_nonzero(np.isnan(transmission[:, inner])))
    measured = repair.fill(transmission, order, blank=1)
    live = np.flatnonzero(measured.any((0, 2)))
    for row in np.setdiff1d(np.arange(len(read)), live):  # a dead row takes the mean of the nearest live ones
        distance = np.abs(live - row)
        if distance.min(initial=HALO) <= BRIDGE:
            transmission[:, row] = transmission[:, live[distance == distance.min()]].mean(1)
    return Counts(
        transmission=np.ascontiguousarray(transmission[:, inner]),
        measured=np.ascontiguousarray(measured[:, inner]),
        photon=photon[inner],
        floor=floor[inner],
        beam=beam[inner],
        spots=spots,
    )


def normalise(source: Source, rows: range) -> tuple[Floats, Floats, Floats]:
    """The transmission, with NaN where it is unknown; the open beam's counts; and the variance of the darks."""
    raw = source.region.read(source.projections, rows)
    dark, dark_variance = np.zeros((2, *raw.shape[1:]), np.float32)
    if source.darks is not None:
        dark, dark_variance = mean_frame(source.region.read(source.darks, rows))
        dark_variance[:] = np.median(dark_variance, axis=1, keepdims=True)
    positions, flats = _flats(source, rows, dark)
    flats[:, stuck_pixels(raw)] = np.nan
    # Views are taken between the positions of flats, so view 0 is at 0.5.
    place = np.interp(np.arange(len(raw)) + 0.5, positions, np.arange(len(positions)))
    transmission = np.empty(raw.shape, np.float32)
    batch = 2**16 // dark.size + 1  # views that fit the cache

    def task(number: int) -> None:
        views = slice(number * batch, (number + 1) * batch)
        frames, flat = transmission[views], flats[0]
        if len(flats) > 1:
            index, share = np.divmod(place[views], 1)
            flat, later = (flats.take(index.astype(int) + step, 0, mode="clip") for step in (0, 1))
            flat += share.astype(np.float32)[:, None, None] * (later - flat)
        with np.errstate(all="ignore"):
            frames[:] = raw[views]
            if source.kind == "line-integrals":
                np.exp(frames / np.float32(-(source.log_unit or 1)), out=frames)
            frames -= dark
            frames /= flat * source.brightness[views, None, None].astype(np.float32)
            frames[np.abs(frames) > LARGEST_COUNT] = np.nan

    run_tasks(task, -(-len(raw) // batch))
    beam = flats.mean(0) * np.float32(np.median(source.brightness))
    repair.fill(beam[None], np.zeros(1, np.intp), blank=LARGEST_COUNT)  # a filled value has its neighbours' noise
    return transmission, beam, dark_variance


def _flats(source: Source, rows: range, dark: Floats) -> tuple[NDArray[Any], Floats]:
    """Each position at which flats were taken, and the mean flat there above the dark, with NaN at dead pixels."""
    if source.flats is None:
        return np.zeros(1), np.ones((1, *dark.shape), np.float32)
    frames = source.region.read(source.flats, rows)
    positions = np.unique(source.flat_positions[np.isfinite(source.flat_positions)])
    flats = np.stack([mean_frame(frames[source.flat_positions == position])[0] - dark for position in positions])
    flats[dead_pixels(flats)] = np.nan
    return positions, np.where(np.isnan(flats), np.fmax.reduce(flats), flats)
