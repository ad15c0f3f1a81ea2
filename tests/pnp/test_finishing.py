"""The region of interest, the mask of the field of view, and Hounsfield units."""

import numpy as np
import pytest

import pnp
from pnp.pipeline.finishing import field_radius
from tests.operators import ellipsoids
from tests.pnp.rods import COEFFICIENT, assert_same, cramp, rods

TV = {"denoiser": "tv", "iterations": 2}


@pytest.mark.parametrize(
    ("kind", "settings", "on_disk"),
    [
        ("parallel", {"method": "fbp"}, False),
        ("fan", {"method": "fbp", "voxel_size": 0.4}, False),
        ("cone", {"method": "fbp"}, False),
        ("cone", {"method": "fbp"}, True),
        ("parallel", {"method": "fbp", "post": "tv"}, False),
        ("parallel", TV, False),
        pytest.param("cone", TV, True, marks=pytest.mark.slow),
    ],
)
def test_a_region_of_interest_is_that_part_of_the_full_volume(monkeypatch, kind, settings, on_disk):
    scan, settings = rods(kind, rows=6), settings | {"center": 24.2, "mask": True, "water": 0.05}
    full = pnp.reconstruct(scan, pnp.Config(**settings))
    if on_disk:
        cramp(monkeypatch)
    part = pnp.reconstruct(scan, pnp.Config(roi="25:, 3:-29", **settings))
    assert_same(part.volume, full.volume[:, 25:, 3:-29], 1e-3)
    assert_same(part.fbp_slice, full.fbp_slice[25:, 3:-29], 1e-3)
    np.testing.assert_allclose(part.grid.coordinates(1), full.grid.coordinates(1)[25:], atol=1e-9)
    np.testing.assert_allclose(part.grid.coordinates(2), full.grid.coordinates(2)[3:-29], atol=1e-9)


@pytest.mark.parametrize("roi", ["0:49,0:5", "5:5,0:9", "0:9,-60:", "0:9", "1:2,3:4,5:6"])
def test_a_region_that_the_slice_lacks(roi):
    with pytest.raises(ValueError, match=r"roi = .*(a slice is 0:48,0:48|the rows and then the columns)"):
        pnp.reconstruct(rods(rows=6), pnp.Config.load(method="fbp", roi=roi))


def test_water_is_zero_and_the_mask_is_air():
    plain = pnp.reconstruct(rods(rows=6), pnp.Config(method="fbp"))
    result = pnp.reconstruct(rods(rows=6), pnp.Config(method="fbp", water=COEFFICIENT, mask=True))
    distance = np.hypot(result.grid.coordinates(1)[:, None], result.grid.coordinates(2))
    assert result.units == "HU" and abs(result.volume[:, 14:24, 14:24].mean()) < 15
    assert (result.volume[:, distance > 12.5] == -1000).all()
    assert_same(result.volume[:, distance < 12], plain.volume[:, distance < 12] / COEFFICIENT * 1000 - 1000)


@pytest.mark.parametrize(("kind", "span"), [("parallel", 180), ("parallel", 360), ("fan", 360), ("cone", 360)])
@pytest.mark.parametrize("center", [23.5, 9])
def test_the_field_of_view_is_what_the_rays_reach(kind, span, center):
    geometry = ellipsoids.scan(kind, np.arange(0, span, 0.5), (22, 48), center=center)
    heights = np.array([-5.6, -5.4, -5.25, 0, 5.3])
    beam, middle, across, up = geometry.vectors().swapaxes(0, 1)

    def seen(x, z):
        """At every angle, on the detector or on its mirror image about the axis, which the opposite view covers."""
        point = np.array([x, 0, z if kind == "cone" else 0])
        ray = point - beam if geometry.divergent else beam
        column, row, _ = np.linalg.solve(np.stack([across, up, ray], -1), (point - middle)[..., None])[..., 0].T
        mirrored = 2 * (center - 23.5) - column if span == 360 else column
        return (np.minimum(abs(column), abs(mirrored)) <= 24).all() and (abs(row) <= 11).all()

    for z, radius in zip(heights, field_radius(geometry, heights), strict=True):
        assert radius < 0 or (seen(0.999 * radius, z) and seen(-0.999 * radius, z))
        assert not (seen(1.001 * max(radius, 0), z) and seen(-1.001 * max(radius, 0), z))
