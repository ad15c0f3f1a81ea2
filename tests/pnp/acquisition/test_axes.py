import itertools

import numpy as np
import pytest

import pnp
from pnp.acquisition.axes import check_order
from pnp.acquisition.settings import complete
from pnp.config.reading import ReadingOptions
from pnp.files import write_scan
from tests.pnp.preprocess.scans import OBJECTS, expose, parallel, project


@pytest.mark.parametrize("rows", [2, 8, 20])
@pytest.mark.parametrize("kind", [np.asarray, lambda values: expose(values, seed=0)])
def test_sinograms_of_nearby_slices_are_not_taken_for_views(rows, kind):
    frames = kind(project(parallel(rows=rows), OBJECTS["ellipses"], samples=1))
    check_order(frames)
    with pytest.raises(ValueError, match="--axes row,view,column"):
        check_order(frames.transpose(1, 0, 2))


@pytest.mark.parametrize("views", [4, 24])
@pytest.mark.parametrize("height", [12, 25, 40])
def test_a_body_that_looks_the_same_from_all_sides_is_in_order(views, height):
    frames = project(parallel(np.arange(views) * 180 / views, 32, 64), [(0.03, (0, 0, 0), (25, 25, height))], 1)
    assert check_order(frames) is None


BODY = [(0.02, (3, -2, 0), (22, 18, 99)), (0.04, (10, 5, 6), (5, 5, 5)), (-0.02, (-6, -8, -7), (4, 4, 6))]


@pytest.mark.parametrize("order", list(itertools.permutations(range(3)))[1:])
@pytest.mark.parametrize("kind", [np.asarray, lambda values: expose(values, seed=0)])
def test_any_other_order_is_refused_with_the_right_one(order, kind):
    frames = kind(project(parallel(np.arange(60) * 6.0, 32, 64), BODY, 1))
    check_order(frames)
    with pytest.raises(ValueError, match="--axes " + ",".join(np.array(["view", "row", "column"])[[*order]])):
        check_order(frames.transpose(order))


def test_a_camera_on_its_side_is_refused_though_flats_and_angles_fit(tmp_path):
    degrees = np.arange(60) * 3.0
    frames = expose(project(parallel(degrees, 32, 64), BODY, 1), seed=0)
    scan = pnp.Scan(
        projections=frames.swapaxes(1, 2), flats=np.full((64, 32), frames.max()), angles=np.deg2rad(degrees)
    )
    write_scan(tmp_path / "side.h5", scan)
    for each in scan, pnp.read_scan(tmp_path / "side.h5"):
        with pytest.raises(ValueError, match="--axes view,column,row"):
            complete(each, ReadingOptions())
    assert complete(scan, ReadingOptions(axes="view,row,column")).projections.shape == (60, 64, 32)
    upright = complete(pnp.read_scan(tmp_path / "side.h5", axes="view,column,row"), ReadingOptions())
    np.testing.assert_array_equal(upright.projections, frames)
    assert upright.flats.shape == (1, 32, 64)


@pytest.mark.parametrize(
    "parts",
    [
        [(0.02, (0, 0, 3), (90, 15, 3)), (0.02, (0, 0, -9), (15, 90, 3))],
        [(0.03, (40 * np.cos(z / 4), 40 * np.sin(z / 4), z), (5, 5, 3)) for z in range(-18, 19)],
    ],
    ids=["crossed plates", "a spring"],
)
def test_objects_wider_than_the_detector_are_not_taken_to_lie_on_their_side(parts):
    assert check_order(project(parallel(np.arange(32) * 11.25, 25, 64), parts, 1), views_known=True) is None


@pytest.mark.parametrize("order", list(itertools.permutations(range(3)))[1:])
def test_a_thin_stack_in_another_order_is_refused_and_can_be_insisted_on(tmp_path, order):
    frames = project(parallel(np.arange(60) * 3.0, 4, 64), BODY[:1], 1).transpose(order)
    np.save(tmp_path / "scan.npy", frames)
    with pytest.raises(ValueError, match="--axes"):
        pnp.read_scan(tmp_path / "scan.npy", angles="0:180")
    assert len(pnp.read_scan(tmp_path / "scan.npy", angles="0:180", axes="view,row,column").angles) == len(frames)
