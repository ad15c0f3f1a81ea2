"""Small noisy scans with closed-form projections, and ways to run the pipeline on them as if memory were short."""

from functools import cache

import numpy as np

import pnp
from pnp.pipeline import costs
from pnp.streaming.workers import Here
from tests.operators import ellipsoids

PHOTONS, COEFFICIENT = 4000, 0.05
# The ball makes each slice differ from the next.
OBJECT = [(COEFFICIENT, (0.5, -0.3, 0), (9, 9, np.inf)), (COEFFICIENT, (5, 3, 1), (2, 2, 4))]
TV = {"denoiser": "tv", "iterations": 4}


@cache
def rods(kind="parallel", rows=22, views=48, scale=1.0, seed=0):
    """On 48 columns that are 0.5 `scale` mm wide at the axis, which is on column 24.2."""
    geometry = ellipsoids.scan(kind, np.arange(views) * 360 / views, (rows, 48), center=24.2)
    counts = np.random.default_rng(seed).poisson(PHOTONS * np.exp(-ellipsoids.line_integrals(geometry, OBJECT)))
    distances = {} if kind == "parallel" else {"source_to_axis": 200 * scale, "source_to_detector": 300 * scale}
    return pnp.Scan(
        projections=counts.astype(np.uint16),
        flats=np.full((2, rows, 48), PHOTONS, np.uint16),
        angles=geometry.angles,
        pixel_size=geometry.pixel_size[1] * scale,
        reversed_rotation=False,
        **distances,
    )


def cramp(monkeypatch, budget=300_000):
    """Leave each task so little that it gets the thinnest slabs and several blocks."""
    monkeypatch.setattr(Here, "budget", lambda *_: budget)
    monkeypatch.setattr(costs, "check", lambda *_: None)


def assert_same(volume, expected, share=1e-4):
    np.testing.assert_allclose(volume[:], expected, rtol=0, atol=share * np.abs(expected).max())
