"""Transmission, differential phase and dark field from phase-stepping counts."""

from dataclasses import dataclass
from typing import Generic

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray

from operators.checks import lengths
from pnp.preprocess.grating.curves import checked_phases, compare, moment_matrix
from pnp.preprocess.grating.reference import Reference, find_exposures, find_steps, fit_reference
from pnp_runtime.arrays import Array, as_tensor, like

CHUNK = 2**24  # pixels x views that the tensor path works on at once
FEWEST_FUSED = 16  # pixels: the widest SIMD vector


@dataclass(frozen=True, eq=False)
class Signals(Generic[Array]):
    """Finite arrays of shape (view, row, column). A variance is infinite where the counts say nothing."""

    transmission: Array
    differential_phase: Array  # radians, wrapped to [-pi, pi]
    dark_field: Array  # the visibility over the reference's
    transmission_variance: Array
    differential_phase_variance: Array
    dark_field_variance: Array


def retrieve(
    steps: Array,
    reference: Array,
    *,
    step_phases: ArrayLike | None = None,
    reference_positions: ArrayLike | None = None,
    reference_exposures: float | None = None,
) -> Signals[Array]:
    """Fit `I0 T (1 + V0 D cos(step phase + reference phase - differential phase))` to Poisson counts.

    `steps` is (view, step, row, column); `reference`, without the sample, is (step, row, column) or several such
    series. `step_phases` is in radians, (step,) or (view, step), in which case the reference has the first view's. By
    default the steps are even and rising, and the reference shows how many periods they cover and whether the last
    repeats the first. `reference_positions` says how many views came before each series; the reference is then
    interpolated between them, which follows a drift. The variances include the reference's, whose frames are each the
    mean of `reference_exposures`; by default its own noise shows how many.
    """
    counts: torch.Tensor = as_tensor(steps)
    series: torch.Tensor = as_tensor(reference)
    if counts.ndim < 3 or series.ndim > 4 or series.shape[-3:] != counts.shape[-3:] or 0 in counts.shape + series.shape:
        raise ValueError(
            "Expected steps of shape (view, step, row, column) and a reference of shape (step, row, column) or "
            f"(series, step, row, column), but got {tuple(counts.shape)} and {tuple(series.shape)}."
        )
    views, count, rows, columns = (1, *counts.shape)[-4:]
    series = series.to(counts.device).reshape(-1, count, rows * columns)
    phases = checked_phases(find_steps(series) if step_phases is None else step_phases, views, count)
    matrices = moment_matrix(phases)
    exposures = find_exposures(series, phases[0]) if reference_exposures is None else reference_exposures
    fitted = fit_reference(series, phases[0], reference_positions, *lengths("reference_exposures", exposures, 1))
    if (
        counts.device.type == "cpu"
        and rows * columns >= FEWEST_FUSED
        and not (counts.requires_grad or series.requires_grad)
    ):
        from pnp.preprocess.grating.fused import fused_signals as signals
    else:
        signals = tensor_signals
    scans = [signals(scan, matrices, fitted) for scan in counts.reshape(-1, views, count, rows * columns)]
    fields = torch.stack(scans, 1) if len(scans) > 1 else scans[0]
    return Signals(*(like(field.reshape(*counts.shape[:-3], rows, columns), steps) for field in fields))


def tensor_signals(counts: torch.Tensor, matrices: NDArray[np.float32], reference: Reference) -> torch.Tensor:
    """What `fused_signals` gives, on any device and with gradients."""
    views, _, pixels = counts.shape
    signals, size = counts.new_empty(6, views, pixels), CHUNK // pixels + 1
    before, after, share = reference.neighbours(views)
    for start in range(0, views, size):
        part = slice(start, start + size)
        # Summed step by step: a GPU's matmul may round to 10 bits, and the modulation is a few percent of the counts.
        factors = torch.from_numpy(matrices[part]).to(counts.device).permute(2, 1, 0)[..., None]
        moments = factors[0] * counts[part, 0]
        for step in range(1, len(factors)):
            moments.addcmul_(factors[step], counts[part, step])
        curves = reference.at(before[part], after[part], share[part])
        signals[:, part] = torch.stack(compare(moments, torch.atan2(moments[2], moments[1]), curves))
    return signals
