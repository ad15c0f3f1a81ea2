"""What the data say about the things that files leave open: the last angle, the direction of rotation, the axes."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from pnp.scan import Frames, Scan
from pnp_runtime.arrays import Doubles

SEAM = 5  # views on each side of the point where a scan closes


def ends_at_stop(scan: Scan, span: float, count: int, notes: list[str]) -> bool:
    """Whether the last of `count` evenly spaced views is `span` from the first, and not one step short of that."""
    half_turns = abs(span) / np.pi
    closes = np.isclose(half_turns, round(half_turns)) and (round(half_turns) % 2 == 0 or not scan.source_to_axis)
    gap, error = 0.5, np.inf
    if closes and scan.projections.shape[0] >= 2 * SEAM and scan.projections.shape[-1] >= 32:
        gap, error = _seam_gap(scan, abs(span) / count, mirrored=round(half_turns) % 2 == 1)
    if abs(gap - 0.5) > 2 * error + 0.1 and gap > -0.4 and error < 0.5:  # the gap is 0 or 1; far from both, it is noise
        endpoint = gap < 0.5
        reason = "it repeats the first" if endpoint else "it does not repeat the first"
    else:
        endpoint = _digits(span / max(count - 1, 1)) < _digits(span / count)
        reason = "the views do not tell, and that step is " + ("the rounder" if endpoint else "no less round")
    place, flag = ("at STOP", "--no-endpoint") if endpoint else ("one step before STOP", "--endpoint")
    notes.append(f"The last view was put {place}: {reason} ({flag} says otherwise).")
    return bool(endpoint)


def _digits(step: float) -> int:
    degrees = float(np.rad2deg(step))
    return next((digits for digits in range(6) if abs(degrees - round(degrees, digits)) < 1e-9), 6)


def _seam_gap(scan: Scan, step: float, mirrored: bool) -> tuple[float, float]:
    """How many steps the object turns from the last view on to the first, and the standard error of that.

    The outer views show the pattern in which turning changes the image. Projected on it, the change across the seam is
    compared with that of the steps on either side. No view serves twice, so noise adds no bias.
    """
    views, rows = scan.projections.shape[0], scan.projections.shape[-2]
    frames = _transmission(scan, np.r_[views - SEAM : views, :SEAM], slice(rows // 8, rows - rows // 8), 16, 512)
    width = frames.shape[-1]
    frames = ndimage.gaussian_filter1d(frames, np.clip(step * width / 2, 1.5, width / 16), axis=-1)  # a step's motion
    if mirrored:  # half a turn on, a view is mirrored about the axis
        from pnp.preprocess.opposites import mirror_match, overlap

        everywhere = np.ones(frames.shape[1:], bool)
        match = mirror_match(frames[SEAM], frames[SEAM - 1], everywhere, everywhere, 1, differential=False)
        shift = int(np.argmax(match * overlap(width) ** 0.3)) - (width - 1)
        frames[:SEAM] = np.roll(frames[:SEAM, :, ::-1], shift, -1)
        frames = frames[..., max(shift, 0) : width + min(shift, 0)]
    before, after = frames[: SEAM - 2].mean(0), frames[SEAM + 2 :].mean(0)
    still = (before + after) / 2
    # What is not turning: the beam's drift, and the part of a pixel by which the axis was missed.
    others = [np.ones_like(still), still, *([np.gradient(still, axis=-1)] if mirrored else [])]
    basis = np.stack(others, -1).reshape(-1, len(others))
    changes = np.stack([after - before, *np.diff(frames[SEAM - 2 : SEAM + 2], axis=0)], -1).reshape(-1, 4)
    changes -= basis @ np.linalg.lstsq(basis, changes)[0]
    products = (changes[:, :1] * changes[:, 1:]).reshape(*still.shape, 3).sum(0)
    earlier, seam, later = np.array([part.sum(0) for part in np.array_split(products, 24)]).T
    if (unit := np.mean(earlier + later) / 2) <= 1e-9 * np.abs(products).sum() + 1e-12 * np.sum(still**2):
        return 0.5, np.inf
    gap = seam.mean() / unit
    return gap, np.std(seam - gap * (earlier + later) / 2) / np.sqrt(len(seam)) / unit


def turns_backwards(scan: Scan, notes: list[str]) -> bool:
    """Whether the rays that a fan or cone scan measures twice agree clearly better with its angles negated."""
    from pnp.preprocess.opposites import misfits_by_direction

    assert scan.angles is not None and scan.pixel_size and scan.source_to_detector
    rows, columns = scan.projections.shape[-2:]
    level = int(np.clip(rows // 2 if scan.center_row is None else scan.center_row, 0, rows - 1))
    views = np.sort(np.argsort(scan.angles % (2 * np.pi))[:: max(len(scan.angles) // 360, 1)])
    sinogram = _transmission(scan, views, slice(max(level - 2, 0), level + 3), 1, 256)[:, 0]
    focal = scan.source_to_detector / (scan.pixel_size[1] * -(-columns // 256))
    forward, backward = misfits_by_direction(sinogram, scan.angles[views], focal)
    if backward < min(0.6 * forward, 0.5):
        notes.append("The angles were negated, as opposite rays agree only then (--no-reverse-rotation keeps them).")
        return True
    if forward >= 0.6 * backward:
        notes.append("The data do not confirm the direction of rotation; if edges double, try --reverse-rotation.")
    return False


def _transmission(scan: Scan, views: NDArray[np.intp], rows: slice, *most: int) -> Doubles:
    """Some views over the flat, without bright spots, averaged over steps and binned to at most (rows, columns)."""

    def read(frames: Frames, index: NDArray[np.intp] | slice) -> Doubles:
        values = np.nan_to_num(np.asarray(frames[index, ..., rows, :], np.float64), posinf=0, neginf=0)
        values = values.mean(1) if values.ndim == 4 else values
        left, right = np.roll(values, 1, -1), np.roll(values, -1, -1)
        values[..., 1:-1] = np.clip(values, np.minimum(left, right), np.maximum(left, right))[..., 1:-1]  # median of 3
        height, width = (-(-count // limit) for count, limit in zip(values.shape[1:], most, strict=True))
        whole = values[:, : values.shape[1] // height * height, : values.shape[2] // width * width]
        return whole.reshape(len(values), -1, height, values.shape[2] // width, width).mean((2, 4))

    dark = 0 if scan.darks is None else np.median(read(scan.darks, np.s_[:4]), 0)
    values = read(scan.projections, views) - dark
    if scan.flats is None:
        return values
    flat = np.median(read(scan.flats, np.s_[:4]), 0) - dark
    return values / np.maximum(flat, 0.05 * abs(flat.mean()) + 1e-30)


def check_order(frames: Frames) -> None:
    """Refuse a stack in which another axis is more like the views: along those, things move and the mean stays."""
    if len(frames.shape) != 3 or frames.shape[0] < 2:
        return
    sample = np.asarray(frames[tuple(slice(None, None, max(count // 48, 1)) for count in frames.shape)], np.float64)
    sample = np.nan_to_num(sample, posinf=0, neginf=0)
    sample = np.clip(sample, *np.percentile(sample, (1, 99)))
    means = [np.moveaxis(sample, axis, 0).mean((1, 2)) for axis in range(3)]
    ramp = np.polyval(np.polyfit(range(len(sample)), means[0], 1), range(len(sample)))  # a beam that fades
    changes = np.var(means[0] - ramp) if len(sample) >= 16 else 0
    for axis in (1, 2):
        if frames.shape[axis] < 16:
            continue
        moving = np.moveaxis(sample - sample.mean(axis, keepdims=True), axis, 0)
        motion = np.mean(moving[1:] * moving[:-1])  # none along a rod's rows, and none from noise
        uneven = changes > max(0.05 * sample.var(), 25 * means[axis].var())
        alike = axis == 1 and means[1].var() < 0.15 * motion and sample.var(0).mean() < 0.2 * motion  # nearby slices
        if motion > 0.02 * sample.var() and (uneven or alike):
            raise ValueError(
                f"its {('rows', 'columns')[axis - 1]} look like the views, but the axes {frames.shape} must be (view, "
                "row, column). State their order, whichever it is, as in --axes row,view,column or column,view."
            )
