"""From corrected rows to slices, by FBP or by a solver. The rows are tensors, or arrays on disk."""

import math
import time
from typing import Any

import torch

from operators.cpu.planar_taps import STACK
from operators.fbp import fbp
from operators.linear import Operator
from pnp.pipeline.bounds import support
from pnp.pipeline.cover import cone_cover, solved_grid
from pnp.pipeline.job import Job
from pnp.solvers.setup import least_squares
from pnp.solvers.solve import Result, Settings, solve
from pnp.streaming.arrays import Streamed
from pnp.streaming.blocked import Blocked, on_slices, slab_fbp
from pnp.streaming.memory import unfragmented

CHECKPOINT = 60  # seconds at least from one to the next
VOLUMES, SINOGRAMS = 34, 12  # on the disk at most while solving, with those that the last checkpoint holds


def backprojected(job: Job, A: Operator, values: Any, slices: range) -> torch.Tensor:
    """FBP of these of the slices of `A.grid`."""
    A, rows = on_slices(A, slices)
    method: Any = slab_fbp if isinstance(values, Streamed) else fbp
    return method(A, values[:, rows], job.config.window)


def fbp_memory(voxels: int, samples: int, row: int) -> int:
    """Its peak in bytes, as measured. `row` is the samples in one row; the kernels copy a stack of those."""
    return 8 * voxels + 18 * samples + 4 * STACK * row


def scratch_bytes(volume: tuple[int, ...], sinogram: tuple[int, ...]) -> int:
    """The most that a solve of these shapes keeps on disk."""
    return 4 * (VOLUMES * math.prod(volume) + SINOGRAMS * math.prod(sinogram))


@torch.no_grad()
def solved(job: Job, slices: range, A: Operator, values: Any, weights: Any) -> Result:
    """On disk, the solve goes on from its last checkpoint."""
    assert job.prior is not None
    grid = solved_grid(job, slices) if job.cover else cone_cover(A, values)
    known: dict[str, Any] = {"upper_bound": job.preprocessor.calibration.upper_bound, "support": support(job, grid)}
    settings = Settings(**job.config.solver_settings(), **known)
    if not isinstance(values, Streamed):
        return solve(least_squares(A, values, weights, grid, job.coupled), job.prior, settings, job.callback)
    store, recorded = values.store, time.monotonic()

    def checkpoint(state: dict[str, Any]) -> dict[str, Any]:
        nonlocal recorded
        state = {name: each.written() if isinstance(each, Streamed) else each for name, each in state.items()}
        if time.monotonic() - recorded >= CHECKPOINT:
            store.checkpoint(state)
            recorded = time.monotonic()
        return state

    with unfragmented():
        problem = least_squares(Blocked(A), values, weights, grid, job.coupled, Blocked.fbp)  # type: ignore[arg-type]
        return solve(problem, job.prior, settings, job.callback, checkpoint, store.resumed())
