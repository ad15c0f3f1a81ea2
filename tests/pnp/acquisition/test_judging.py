import numpy as np
import pytest

from pnp.acquisition.judging import check_order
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
