"""Parallel-beam and fan-beam projection on the CPU, through the public call, beside ASTRA's CPU projectors.

python benchmarks/planar.py [size [views]]
"""

import sys
from typing import Any

import astra
import numpy as np
from timing import best_time

import pnp


def scan(beam: str, views: int, slices: int, size: int) -> Any:
    """Half a turn of "parallel", or a full one of "fan" with the source two image widths from the axis."""
    angles, shape = np.linspace(0, np.pi, views, endpoint=False), (slices, size)
    if beam == "parallel":
        return pnp.parallel_beam(angles=angles, detector_shape=shape)
    source = {"source_to_axis": 2 * size, "source_to_detector": 4 * size}
    return pnp.fan_beam(angles=2 * angles, detector_shape=shape, pixel_size=2, **source)


def astra_pair(beam: str, views: int, size: int) -> tuple[float, float]:
    """Seconds for one slice of `scan`, forward and adjoint. ASTRA has no CPU path for stacks, and uses one thread."""
    angles = scan(beam, views, 1, size).angles
    kind, geometry = "linear", astra.create_proj_geom("parallel", 1, size, angles)
    if beam == "fan":
        kind, geometry = "line_fanflat", astra.create_proj_geom("fanflat", 2, size, angles, 2 * size, 2 * size)
    projector = astra.create_projector(kind, geometry, astra.create_vol_geom(size, size))
    image, sinogram = np.ones((size, size), np.float32), np.ones(astra.geom_size(geometry), np.float32)
    forward = best_time(lambda: astra.create_sino(image, projector), 1, warm_up=False)
    return forward, best_time(lambda: astra.create_backprojection(sinogram, projector), 1, warm_up=False)


def report(name: str, A: pnp.Absorption, peer: float) -> None:
    x = np.random.default_rng(0).random(A.grid.shape, np.float32)
    y = A(x)
    forward, adjoint = best_time(lambda: A(x), 3, warm_up=False), best_time(lambda: A.T(y), 3)
    updates, speed_up = 2 * x.size * len(y) / (forward + adjoint) / 1e9, len(x) * peer / (forward + adjoint)
    print(f"{name:9}{len(x):7}{1e3 * forward:9.1f}{1e3 * adjoint:9.1f}{updates:7.1f}{1e3 * peer:13.0f}{speed_up:8.1f}x")


def main(size: int = 512, views: int = 720) -> None:
    print(
        f"{size} x {size}, {views} views; times in ms\nbeam      slices  forward  adjoint   GUPS  ASTRA/slice    ratio"
    )
    for beam in ("parallel", "fan"):
        peer = sum(astra_pair(beam, views, size))
        for slices in (1, 2, 16):
            report(beam, pnp.Absorption(scan(beam, views, slices, size)), peer)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
