"""Parallel-beam FBP beside algotom's, and the cost of differential phase: `python benchmarks/fbp.py [fbp] [phase]`."""

import sys
from typing import Any

import numpy as np
import torch
from timing import best_time

import pnp


def algotom_fbp(sinograms: np.ndarray, angles: np.ndarray) -> None:
    """Of (view, row, column), a row at a time: its own kernel is threaded."""
    from algotom.rec.reconstruction import fbp_reconstruction

    center = (sinograms.shape[2] - 1) / 2
    for sinogram in sinograms.swapaxes(0, 1):
        fbp_reconstruction(sinogram, center, angles, filter_name=None, apply_log=False, gpu=False, ncore=1)


def beside_algotom(views: int, rows: int, columns: int) -> None:
    angles = np.linspace(0, np.pi, views, endpoint=False)
    operator = pnp.Absorption(pnp.parallel_beam(angles=angles, detector_shape=(rows, columns)))
    across = operator.geometry.column_positions() - 0.1 * columns * np.cos(angles)[:, None, None]
    chords = 2 * np.sqrt(np.maximum((0.3 * columns) ** 2 - across**2, 0)).repeat(rows, 1).astype(np.float32)
    ours, theirs = best_time(lambda: pnp.fbp(operator, chords)), best_time(lambda: algotom_fbp(chords, angles), 1)
    print(f"FBP of {chords.shape}: {ours:.3f} s, algotom {theirs:.2f} s, {theirs / ours:.1f}x")


def phase_cost(name: str, geometry: Any, grid: pnp.Grid) -> None:
    volume = torch.rand(grid.shape)
    operators = pnp.Absorption(geometry, grid), pnp.DifferentialPhase(geometry, grid)
    rounds = [[best_time(lambda A=A: A.T(A(volume)), repeats=1) for A in operators] for _ in range(3)]
    absorption, phase = np.min(rounds, 0)
    print(f"{name}, forward and adjoint: {absorption:.3f} s, phase {phase:.3f} s, {phase / absorption - 1:+.0%}")


if __name__ == "__main__":
    cases = sys.argv[1:] or ["fbp", "phase"]
    if "fbp" in cases:
        for shape in (720, 1, 512), (720, 16, 512), (600, 1, 1536):
            beside_algotom(*shape)
    if "phase" in cases:
        turn, source = (
            np.linspace(0, 2 * np.pi, 720, endpoint=False),
            {"source_to_axis": 1e3, "source_to_detector": 1.5e3},
        )
        for rows in 1, 16:
            parallel = pnp.parallel_beam(angles=turn / 2, detector_shape=(rows, 512))
            phase_cost(f"parallel, {rows} x 512 x 512", parallel, pnp.Grid((rows, 512, 512)))
        fan = pnp.fan_beam(angles=turn, detector_shape=(1, 512), pixel_size=1.5, **source)
        phase_cost("fan, 512 x 512", fan, pnp.Grid((1, 512, 512)))
        cone = pnp.cone_beam(angles=turn[::4], detector_shape=(192, 192), **source)
        phase_cost("cone, 128 cubed", cone, pnp.Grid((128, 128, 128)))
