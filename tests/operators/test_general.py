import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

import pnp

GRID = pnp.Grid((44, 56, 50), (0.9, 0.7, 0.8), (1, -0.5, 0.5))
BALL, RADIUS = np.array([3.0, -2.0, 2.5]), 14.0  # xyz
TURNS = Rotation.from_rotvec(np.linspace(0, 5.5, 8)[:, None] * [0, 0, 1])
RISE = np.linspace(-6, 6, 8)[:, None] * [0, 0, 1]


def scan(pose, rise=0, tilt=(0, 0, 0), parallel=False):
    panel = pose * Rotation.from_rotvec(tilt)
    beam = {"ray": pose.apply([0, 3, 0])} if parallel else {"source": pose.apply([0, -90, 0]) + rise}
    return pnp.vector_geometry(
        detector_shape=(30, 37),
        detector_center=pose.apply([2, 40, 1]) + rise,
        column_step=panel.apply([1.7, 0, 0]),
        row_step=panel.apply([0, 0, 2.1]),
        **beam,
    )


SCANS = {
    "helical": scan(TURNS, rise=RISE),
    "tilted": scan(TURNS, tilt=(0.2, 0.3, -0.1)),
    "laminography": scan(TURNS * Rotation.from_rotvec([1.0, 0, 0])),
    "parallel laminography": scan(TURNS * Rotation.from_rotvec([0.7, 0, 0]), parallel=True),
    "any direction": scan(Rotation.random(8, 0)),
}


def ball():
    z, y, x = np.meshgrid(*(GRID.coordinates(axis) for axis in range(3)), indexing="ij")
    return np.clip((RADIUS - np.linalg.norm(np.stack([x, y, z], -1) - BALL, axis=-1)) / 0.8 + 0.5, 0, 1)


def as_vectors(geometry):
    beam, middle, across, up = geometry.vectors().swapaxes(0, 1)
    given = {"source" if geometry.divergent else "ray": beam}
    return pnp.vector_geometry(
        detector_shape=geometry.detector_shape, detector_center=middle, column_step=across, row_step=up, **given
    )


@pytest.mark.parametrize("name", SCANS)
def test_ball_has_its_chords(name):
    geometry = SCANS[name]
    beam, middle, across, up = geometry.vectors().swapaxes(0, 1)[:, :, None, None]
    row, column = (np.indices(geometry.detector_shape).T - (np.array(geometry.detector_shape) - 1) / 2).T[..., None]
    pixels = middle + row * up + column * across
    ray = pixels - beam if geometry.divergent else beam
    miss = np.linalg.norm(np.cross(pixels - BALL, ray), axis=-1) / np.linalg.norm(ray, axis=-1)
    found, inner = pnp.Absorption(geometry, GRID)(ball()), miss < 0.75 * RADIUS
    np.testing.assert_allclose(found[inner], 2 * np.sqrt(RADIUS**2 - miss[inner] ** 2), rtol=0.015)
    assert not found[miss > RADIUS + 2].any()


@pytest.mark.parametrize("name", SCANS)
def test_adjoint_is_the_transpose_on_any_number_of_threads(name, monkeypatch):
    operator, random = pnp.Absorption(SCANS[name], GRID), np.random.default_rng(0)
    volume, projections = random.normal(size=(2, *GRID.shape)), random.normal(size=(2, *SCANS[name].shape))
    back = operator.T(projections)
    assert np.vdot(volume, back) == pytest.approx(np.vdot(operator(volume), projections), rel=1e-5)
    for threads in (1, 3):
        monkeypatch.setattr(torch, "get_num_threads", lambda threads=threads: threads)
        np.testing.assert_array_equal(operator.T(projections), back)


@pytest.mark.parametrize("distances", [{}, {"source_to_axis": 150, "source_to_detector": 200}])
def test_circular_scans_agree_with_their_vectors(distances):
    geometry = (pnp.cone_beam if distances else pnp.parallel_beam)(
        angles=[0, 0.4, np.pi / 4, np.pi / 2, -2.2],
        detector_shape=(31, 40),
        pixel_size=(1.3, 1.1),
        center=17.2,
        center_row=13.6,
        **distances,
    )
    expected = pnp.Absorption(geometry, GRID)(ball())
    found = pnp.Absorption(as_vectors(geometry), GRID)(ball())
    assert np.linalg.norm(found - expected) < (1e-3 if distances else 1e-5) * np.linalg.norm(expected)


@pytest.mark.parametrize(("detector", "length"), [(2, 7), (50, 7), (-50, 13)])
def test_a_ray_starts_at_its_source_and_passes_the_detector(detector, length):
    geometry = pnp.vector_geometry(
        detector_shape=(1, 1),
        source=(0, 3, 0),
        detector_center=(0, 3 + detector, 0),
        column_step=(1, 0, 0),
        row_step=(0, 0, 1),
    )
    operator = pnp.Absorption(geometry, pnp.Grid((1, 20, 1)))
    assert operator(np.ones((1, 20, 1))).item() == pytest.approx(length)
    assert operator.T(np.ones((1, 1, 1))).sum() == pytest.approx(length)
