"""Scans of objects whose projections have a closed form, and the measures that the preprocessing tests share."""

import numpy as np

import pnp
from pnp.preprocess import prepare
from pnp.preprocess.fitting import calibrate
from pnp.preprocess.preprocessor import Preprocessor
from pnp.preprocess.steps.dead_rows import DeadRows
from tests.operators.ellipsoids import line_integrals

HALF, FULL = np.arange(180.0), np.arange(240) * 1.5
DARK = 100


def rod(value, x, y, radius, other_radius=None):
    return (value, (x, y, 0), (radius, other_radius or radius, np.inf))


# In pixels, for a detector of 160 columns.
OBJECTS = {
    "ellipses": [rod(0.012, 3, -2, 62, 48), rod(0.02, 22, 10, 12), rod(-0.008, -25, -8, 9, 18), rod(0.03, 0, -28, 4)],
    "wires": [rod(0.8, 30, 11, 0.6), rod(0.5, -44, 20, 1), rod(0.6, 4, -3, 0.7), rod(0.4, -12, -50, 1.5)],
    "cylinder": [rod(0.015, 0, 0, 55.3)],
    "tubes": [
        *(rod(0.1, 0, 0, 60.4), rod(-0.1, 0, 0, 59.2), rod(0.05, 0, 0, 30), rod(-0.05, 0, 0, 27)),
        *(rod(0.3, 0, 0, 0.8), rod(0.02, 40, 10, 6)),
    ],
    "cracked": [rod(0.02, 2, 1, 60), rod(-0.02, 20, 5, 0.7, 40), rod(-0.02, -5, -25, 35, 0.5), rod(-0.02, -30, 20, 2)],
    "wide": [rod(0.008, 8, -5, 130, 100), rod(0.02, 22, 10, 12), rod(0.02, -45, 30, 8)],
    "faint and wide": [rod(0.0005, 8, -5, 130, 100), rod(0.02, 22, 10, 12), rod(0.02, -45, 30, 8)],
    "in water": [rod(-0.004, 3, -2, 62, 48), rod(0.01, 22, 10, 12)],
}


def parallel(degrees=HALF, rows=1, columns=160, center=None):
    angles = np.deg2rad(degrees)
    return pnp.parallel_beam(angles=angles, detector_shape=(rows, columns), center=center, check_angles=False)


def project(geometry, rods, samples=3):
    """Line integrals, averaged over each pixel's width."""
    shifts = (np.arange(samples) + 0.5) / samples - 0.5
    return np.mean([line_integrals(geometry, rods, shift) for shift in shifts], axis=0)


def expose(integrals, photons=20000, seed=None):
    """Counts above a dark level: Poisson with a seed, exact without."""
    mean = photons * np.exp(-integrals)
    return DARK + (mean if seed is None else np.random.default_rng(seed).poisson(mean).astype(float))


def scan_of(geometry, counts, photons=20000, **changes):
    """With exact flats and darks."""
    frames = np.ones((2, *geometry.detector_shape))
    parts = {"projections": counts, "flats": (DARK + photons) * frames, "darks": DARK * frames}
    return pnp.Scan(**parts | changes, angles=geometry.angles, check_angles=False)


def corrected(scan, **options):
    return prepare(scan, pnp.Config(**options))


def calibrated(scan, **options):
    return calibrate(Preprocessor.plan(scan, pnp.Config(**options)))


def with_own_weights(scan, **options):
    """As `corrected`, before dead rows are given their neighbours' weights."""
    return calibrated(scan, **options).before(DeadRows).measure(range(scan.projections.shape[-2]))


def error(geometry, values, truth):
    """The relative difference of two sets of line integrals, after FBP, within the field of view."""
    A = pnp.Absorption(geometry)
    inside = np.hypot(A.grid.coordinates(1)[:, None], A.grid.coordinates(2)) < A.grid.coordinates(2)[-1]
    return np.linalg.norm(pnp.fbp(A, values - truth)[:, inside]) / np.linalg.norm(pnp.fbp(A, truth)[:, inside])
