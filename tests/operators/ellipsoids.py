"""Objects whose projections have a closed form, and the scans that the FBP, phase and padding tests share."""

import numpy as np

import pnp
from operators.geometry import FanBeam

# Each is (value, centre, semi-axes), in xyz.
DISC = [(1.0, (0, 0, 0), (24, 24, np.inf))]
ELLIPSE_AND_DISCS = [
    (1.0, (-9, 4, 0), (8, 17, np.inf)),
    (2.0, (13, 11, 0), (7, 7, np.inf)),
    (0.5, (11, -13, 0), (8, 8, np.inf)),
]


def scan(kind, degrees, shape=(1, 128), pitch=0.5, **options):
    """A circular scan whose pixels are `pitch` wide at the axis; a point source's fan is 18 degrees for 64 mm."""
    shared = {"angles": np.deg2rad(degrees), "detector_shape": shape, "check_angles": False, **options}
    if kind == "parallel":
        return pnp.parallel_beam(pixel_size=pitch, **shared)
    build = pnp.fan_beam if kind == "fan" else pnp.cone_beam
    return build(pixel_size=1.5 * np.array(pitch), source_to_axis=200, source_to_detector=300, **shared)


def line_integrals(geometry, ellipsoids, shift=0.0):
    """(view, row, column), along the rays that pass `shift` columns to the right of each pixel's centre."""
    beam, middle, across, up = geometry.vectors().swapaxes(0, 1)[:, :, None, None]
    rows, columns = (np.arange(count) - (count - 1) / 2 for count in geometry.detector_shape)
    point = middle + (columns[:, None] + shift) * across + rows[:, None, None] * up
    ray = point - beam if geometry.divergent else beam
    if isinstance(geometry, FanBeam):
        ray = ray * [1, 1, 0]
    ray = ray / np.linalg.norm(ray, axis=-1, keepdims=True)
    total = 0
    for value, centre, axes in ellipsoids:
        start, step = (point - centre) / axes, ray / axes
        a, b, c = (step**2).sum(-1), (start * step).sum(-1), (start**2).sum(-1) - 1
        total = total + 2 * value * np.sqrt(np.maximum(b**2 - a * c, 0)) / a
    return total


def derivatives(geometry, ellipsoids):
    difference = line_integrals(geometry, ellipsoids, 0.5) - line_integrals(geometry, ellipsoids, -0.5)
    return difference * geometry.magnification / geometry.pixel_size[1]


def projections(A, ellipsoids):
    if isinstance(A, pnp.DifferentialPhase):
        return A.sensitivity * derivatives(A.geometry, ellipsoids)
    return line_integrals(A.geometry, ellipsoids)


def radii(grid, ellipsoid):
    """Each voxel's distance from the ellipsoid's centre, in units that put its surface at 1."""
    _, centre, axes = ellipsoid
    z, y, x = np.meshgrid(*map(grid.coordinates, range(3)), indexing="ij")
    return np.linalg.norm((np.stack([x, y, z], -1) - centre) / axes, axis=-1)
