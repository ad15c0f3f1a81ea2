import numpy as np
import pytest

import pnp
from operators.geometry import ConeBeam, FanBeam, ParallelBeam, VectorGeometry
from operators.interop import as_operator
from tests.operators.ellipsoids import line_integrals, radii, scan

ANGLES = np.linspace(0, 2 * np.pi, 40, endpoint=False)
GRID = pnp.Grid((5, 6, 7), (0.5, 0.6, 0.7), (1, -2, 3))
BALL = (1.0, (3, -2, 1), (6, 6, 6))
GEOMETRIES = {
    "parallel": scan("parallel", -np.arange(0, 400, 30), (4, 9), (0.4, 0.3), center=2.2, center_row=1),
    "cone": scan("cone", np.arange(5, 400, 30), (4, 9), (0.4, 0.3), center=2.2, center_row=1),
    "free": pnp.vector_geometry(
        detector_shape=(4, 9),
        source=(1, -90, 5),
        detector_center=(0, 9, 0),
        column_step=(1, 0, 0.1),
        row_step=(0, 0, 1),
    ),
}


@pytest.fixture
def astra():
    return pytest.importorskip("astra")


@pytest.fixture
def ts():
    return pytest.importorskip("tomosipo")


def assert_same(pair, geometry, grid):
    assert type(pair[0]) is type(geometry)
    assert (pair[0].shape, pair[1].shape) == (geometry.shape, grid.shape)
    np.testing.assert_allclose(pair[0].vectors(), geometry.vectors(), atol=1e-9)
    np.testing.assert_allclose([pair[1].voxel_size, pair[1].offset], [grid.voxel_size, grid.offset], atol=1e-9)


@pytest.mark.parametrize("name", GEOMETRIES)
def test_astra_round_trip(name):
    assert_same(pnp.from_astra(*pnp.to_astra(GEOMETRIES[name], GRID)), GEOMETRIES[name], GRID)


@pytest.mark.parametrize("name", GEOMETRIES)
def test_tomosipo_round_trip(ts, name):
    theirs = pnp.to_tomosipo(GEOMETRIES[name], GRID)
    np.testing.assert_allclose([theirs[1].size, theirs[1].pos[0]], [(2.5, 3.6, 4.9), GRID.offset])
    assert_same(pnp.from_tomosipo(*theirs), GEOMETRIES[name], GRID)


def test_astra_projects_our_fan_beam_as_we_do(astra):
    geometry, grid = scan("fan", np.arange(0, 360, 20), (1, 50), center=27.3), pnp.Grid((1, 60, 70), 0.3, (0, -1, 2))
    image = np.clip(0.5 + (1 - radii(grid, BALL)) * 20, 0, 1).astype(np.float32)
    projector = astra.create_projector("line_fanflat", *pnp.to_astra(geometry, grid))
    _, sinogram = astra.create_sino(image[0, ::-1].copy(), projector)
    chords = line_integrals(geometry, [BALL])[:, 0]
    assert np.linalg.norm(sinogram - chords) < 0.02 * np.linalg.norm(chords)


@pytest.mark.parametrize(
    ("arguments", "model", "kind"),
    [
        (("parallel", 0.5, 50, ANGLES), "linear", ParallelBeam),
        (("fanflat", 0.8, 50, ANGLES, 60, 30), "line_fanflat", FanBeam),
    ],
)
def test_we_project_astras_2d_scans_as_it_does(astra, arguments, model, kind):
    theirs = astra.geom_postalignment(astra.create_proj_geom(*arguments), 2.5)
    volume = astra.create_vol_geom(60, 70, -8, 13, -10, 8)
    geometry, grid = pnp.from_astra(theirs, volume)
    image = np.exp(-(radii(grid, BALL) ** 2) * 3).astype(np.float32)
    _, sinogram = astra.create_sino(image[0, ::-1].copy(), astra.create_projector(model, theirs, volume))
    assert type(geometry) is kind
    assert np.linalg.norm(pnp.Absorption(geometry, grid)(image)[:, 0] - sinogram) < 0.01 * np.linalg.norm(sinogram)


def test_astras_cone_beam_is_ours(astra):
    pair = pnp.from_astra(
        astra.create_proj_geom("cone", 0.3, 0.4, 4, 9, ANGLES, 60, 30), astra.create_vol_geom(6, 7, 5)
    )
    ours = pnp.cone_beam(
        angles=ANGLES, detector_shape=(4, 9), pixel_size=(0.4, 0.3), source_to_axis=60, source_to_detector=90
    )
    assert_same(pair, ours, pnp.Grid((5, 6, 7)))


@pytest.mark.parametrize("name", ["parallel", "cone"])
@pytest.mark.parametrize("entry", [0, 3, 5, 8, 9])
def test_one_view_off_the_circle_makes_it_a_per_view_geometry(name, entry):
    theirs, volume = pnp.to_astra(GEOMETRIES[name], GRID)
    theirs["Vectors"][1, entry] += 0.05
    assert type(pnp.from_astra(theirs, volume)[0]) is VectorGeometry


def test_a_tomosipo_operator_is_taken_with_its_own_axis_order(ts):
    theirs = ts.cone(angles=60, shape=(60, 64), size=(36, 32), src_orig_dist=100, src_det_dist=150)
    A = ts.operator(ts.volume(shape=(20, 24, 28), size=(15, 18, 21)), theirs)
    ours = as_operator(A)
    assert type(ours.geometry) is ConeBeam
    y = line_integrals(ours.geometry, [BALL])
    centre = theirs.project_point(BALL[1][::-1]) + np.array([29.5, 31.5])  # tomosipo's word on where the ball is seen
    found = np.stack([np.average(np.tile(np.arange(y.shape[3 - axis]), (60, 1)), 1, y.sum(axis)) for axis in (2, 1)], 1)
    np.testing.assert_allclose(found, centre, atol=0.1)
    np.testing.assert_allclose(pnp.fbp(A, y.swapaxes(0, 1))[radii(ours.grid, BALL) < 0.7], 1, atol=0.02)
    assert pnp.dot_test(A) < 1e-5
    assert pnp.operator_norm(A) == pnp.operator_norm(ours)


def test_a_turned_tomosipo_volume_turns_the_scan(ts):
    turn = ts.rotate(pos=0, axis=(1, 0, 0), angles=ANGLES)
    A = ts.operator(turn * ts.volume(shape=8).to_vec(), ts.parallel(angles=1, shape=8).to_vec())
    geometry = as_operator(A).geometry
    assert type(geometry) is ParallelBeam
    np.testing.assert_allclose(np.abs(geometry.angles), ANGLES, atol=1e-9)


def test_other_things_are_refused():
    with pytest.raises(ValueError, match="Expected an operator"):
        pnp.dot_test(np.eye(3))
    with pytest.raises(ValueError, match="and then a volume"):
        pnp.from_astra(*pnp.to_astra(GEOMETRIES["cone"], GRID)[::-1])
