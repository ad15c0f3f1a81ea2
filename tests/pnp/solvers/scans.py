"""Small scans of objects whose projections have a closed form."""

import numpy as np

import pnp
from tests.operators import ellipsoids as shapes


def operator(kind="parallel", views=90, rows=1, phase=False, columns=64):
    degrees = np.linspace(0, 180 if kind == "parallel" else 360, views, endpoint=False)
    geometry = shapes.scan(kind, degrees, (rows, columns), 64 / columns)
    return pnp.DifferentialPhase(geometry) if phase else pnp.Absorption(geometry)


def truth_of(A, objects):
    fine = pnp.Grid(np.multiply(A.grid.shape, (1, 4, 4)), np.divide(A.grid.voxel_size, (1, 4, 4)))
    volume = sum(each[0] * (shapes.radii(fine, each) < 1) for each in objects)
    return volume.reshape(A.grid.shape[0], A.grid.shape[1], 4, -1, 4).mean((2, 4))


def low_dose(A, photons=1500, seed=0):
    """Line integrals, weights and the truth of the ellipse and discs at 0.03 /mm."""
    truth = 0.03 * truth_of(A, shapes.ELLIPSE_AND_DISCS)
    expected = photons * np.exp(-0.03 * shapes.projections(A, shapes.ELLIPSE_AND_DISCS))
    return -np.log((np.random.default_rng(seed).poisson(expected) + 0.5) / photons), expected, truth


def distance(one, other):
    return np.linalg.norm(one - other) / np.linalg.norm(other)
