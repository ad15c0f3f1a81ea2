"""Whether a stack's axes are in order, judged by how a turning object looks."""

from itertools import permutations

import numpy as np

from pnp.scan import Frames
from pnp_runtime.arrays import Doubles

SHORTEST = 16  # an axis that could be the views or the columns
CONSERVED = 0.03  # the share of the change between views that a row's mean may show; cone beams reach 0.02


def check_order(frames: Frames, views_known: bool = False) -> None:
    """Refuse a stack that is clearly more like a scan in another order. `views_known`: its first axis is the views."""
    if len(frames.shape) != 3 or (views_known and min(frames.shape[:2]) < SHORTEST):
        return
    most = (32 if views_known else 64, 96, 96)
    box = tuple(slice(None, None, -(-count // limit)) for count, limit in zip(frames.shape, most, strict=True))
    sample = np.nan_to_num(np.asarray(frames[box], np.float64), posinf=0, neginf=0)
    sample = np.clip(sample, *np.percentile(sample, (0.1, 99.9)))
    if not sample.var():
        return
    if order := _conserving_order(sample, views_known) or (
        not views_known and len(sample) > 1 and _steadier_order(sample)
    ):
        raise ValueError(
            f"its axes {frames.shape} must be (view, row, column), with the rotation axis along the rows' index, but "
            f"they look like ({order.replace(',', ', ')}). State their order, whichever it is, as in --axes {order}."
        )


def _conserving_order(sample: Doubles, views_known: bool) -> str | None:
    """As an object in air turns, its attenuation moves along each row, and the row's sum stays."""
    readings = [sample]  # line integrals, or else counts
    if sample.min() >= 0:
        readings.append(-np.log(np.maximum(sample, 0.02 * sample.mean())))
    possible = len(sample) > 1 and sample.shape[2] >= SHORTEST / 2
    stated = min(_leak(each)[0] for each in readings) if possible else 1
    for order in permutations(range(3)):
        if (order[0] and views_known) or min(sample.shape[order[0]], sample.shape[order[2]]) < SHORTEST:
            continue
        for leak, in_air in (_leak(each.transpose(order)) for each in readings):
            if in_air and leak < CONSERVED and stated > max(10 * leak, 3 * CONSERVED):
                return ",".join(("view", "row", "column")[order.index(axis)] for axis in range(3))
    return None


def _leak(stack: Doubles) -> tuple[float, bool]:
    """The share of the change between views that the rows' means show, and whether there is a change, inside air."""
    change = stack - stack.mean(0)
    if abs(_motion(change)) <= 0.001 * stack.var():  # nothing turns
        return 1, False
    steady = change - change[..., [0, -1]].mean((1, 2), keepdims=True)  # without the beam's drift
    leak = min(abs(_motion(each.mean(2))) / (abs(_motion(each)) + 1e-12 * stack.var()) for each in (change, steady))
    return leak, _motion(steady) > max(0.02 * stack.var(), 4 * _motion(steady[..., [0, -1]]))


def _steadier_order(sample: Doubles) -> str | None:
    """Even where the object is too wide, things move along the views and the mean stays."""
    sample = np.clip(sample, *np.percentile(sample, (1, 99)))
    means = [np.moveaxis(sample, axis, 0).mean((1, 2)) for axis in range(3)]
    ramp = np.polyval(np.polyfit(range(len(sample)), means[0], 1), range(len(sample)))  # a beam that fades
    changes = np.var(means[0] - ramp) if len(sample) >= SHORTEST else 0
    for axis, order in ((1, "row,view,column"), (2, "column,row,view")):
        if sample.shape[axis] < SHORTEST:
            continue
        motion = _motion(np.moveaxis(sample - sample.mean(axis, keepdims=True), axis, 0))
        uneven = changes > max(0.05 * sample.var(), 25 * means[axis].var())
        alike = axis == 1 and means[1].var() < 0.15 * motion and sample.var(0).mean() < 0.2 * motion  # nearby slices
        if motion > 0.02 * sample.var() and (uneven or alike):
            return order
    return None


def _motion(change: Doubles) -> float:
    """The variance of what lasts from one entry to the next, and so not of noise."""
    return float(np.mean(change[1:] * change[:-1]))
