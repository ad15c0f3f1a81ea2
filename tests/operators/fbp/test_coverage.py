import numpy as np
import pytest

from operators.fbp.coverage import ray_weights
from tests.operators.ellipsoids import scan


@pytest.mark.parametrize("views", [360, 721])
def test_every_16th_view_of_a_circle_is_still_a_full_scan(views):
    weights = ray_weights(scan("cone", np.linspace(0, 360, views, endpoint=views % 2)[::16]))
    assert weights.shape[1] == 1
    assert weights.sum() == pytest.approx(np.pi)
    np.testing.assert_allclose(weights[1:-1], np.median(weights))


def test_repeated_views_share_their_angle_equally():
    weights = ray_weights(scan("parallel", np.float32([0, 45, 90, 135, 180, 360])))
    np.testing.assert_allclose(np.rad2deg(weights[:, 0]), [15, 45, 45, 45, 15, 15], atol=1e-3)


def test_the_views_at_the_ends_of_a_limited_angle_count_like_the_rest():
    np.testing.assert_allclose(ray_weights(scan("parallel", np.arange(-60, 60))), np.pi / 120)


@pytest.mark.parametrize("degrees", [np.arange(200), np.arange(300, 0, -1), np.arange(0, 220, 16)])
def test_a_short_scan_counts_every_direction_once_in_each_column(degrees):
    weights = ray_weights(scan("fan", degrees))
    assert weights[[0, -1], 64].max() < 0.3 * weights.max()
    np.testing.assert_allclose((weights + weights[:, ::-1]).sum(0), 2 * np.pi, rtol=0.03)


@pytest.mark.parametrize("kind", ["parallel", "fan"])
def test_an_offset_detector_counts_every_line_once(kind):
    weights = np.rad2deg(ray_weights(scan(kind, np.arange(360), center=12)))
    np.testing.assert_allclose(weights[:, :25] + weights[:, 24::-1], 1)
    np.testing.assert_allclose(weights[:, 25:], 1)
    assert weights[:, 0].max() < 0.01
