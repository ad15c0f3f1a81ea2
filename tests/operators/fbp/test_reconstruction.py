import numpy as np
import pytest
import scipy.io
import torch

import pnp
from operators.fbp import WINDOWS, reconstruction
from tests.operators.ellipsoids import DISC, ELLIPSE_AND_DISCS, line_integrals, projections, radii, scan

KINDS = ["parallel", "fan", "cone"]
OPERATORS = [pnp.Absorption, pnp.DifferentialPhase]
CIRCLE, HALF = np.arange(360), np.arange(180)
SLICE = pnp.Grid((1, 64, 64))
RANDOM = np.random.default_rng(0)


def reconstruct(A, ellipsoids, **options):
    return pnp.fbp(A, projections(A, ellipsoids), **options)


def worst_error(A, ellipsoids, **options):
    """The largest relative error of any voxel in the inner three quarters of an ellipsoid."""
    volume = reconstruct(A, ellipsoids, **options)
    return max(np.abs(volume[radii(A.grid, part) < 0.75] / part[0] - 1).max() for part in ellipsoids)


@pytest.mark.parametrize("operator", OPERATORS)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("degrees", "center", "tolerance"),
    [
        pytest.param(CIRCLE, None, 0.01, id="circle"),
        pytest.param(-CIRCLE, 66.2, 0.01, id="backwards with the axis a little off"),
        pytest.param(np.linspace(0, 200, 201), 63.8, 0.02, id="short"),
        pytest.param(np.linspace(100, -110, 211), 58.0, 0.02, id="short, backwards and off"),
        pytest.param(CIRCLE, 63.5 - 51.2, 0.02, id="detector 40% right"),
        pytest.param(CIRCLE, 63.5 + 51.2, 0.02, id="detector 40% left"),
        pytest.param(np.delete(CIRCLE, range(50, 90)), None, 0.01, id="circle with a gap"),
    ],
)
def test_a_uniform_object_is_flat(operator, kind, degrees, center, tolerance):
    A = operator(scan(kind, degrees, (6, 128), center=center), pnp.Grid((6, 64, 64), (0.5, 1, 1)))
    assert worst_error(A, [(0.02, (3, -2, 0), (22, 22, np.inf))]) < tolerance


@pytest.mark.parametrize("operator", OPERATORS)
def test_fdk_of_a_ball(operator):
    A = operator(scan("cone", CIRCLE[::3], (72, 96)), pnp.Grid((32, 40, 40)))
    assert worst_error(A, [(0.02, (3, -2, 1), (14, 14, 14))]) < 0.01


def uneven_angles(turn):
    even = np.arange(turn, dtype=float)
    return {
        "repeated end": np.linspace(0, turn, 46),
        "descending": even[::-1],
        "golden": np.arange(233) * turn * (np.sqrt(5) - 1) / 2,
        "jittered": even + RANDOM.uniform(-1, 1, turn),
        "gap": np.delete(even, range(40, 50)),
        "denser in part": np.concatenate([even, np.arange(20.3, 70, 0.25)]),
        "three times round": np.arange(0, 3 * turn, 2) + 36000,
    }


@pytest.mark.parametrize("order", uneven_angles(180))
@pytest.mark.parametrize(("kind", "turn", "center"), [("parallel", 180, None), ("parallel", 180, 66), ("fan", 360, 64)])
def test_views_count_by_the_angle_that_they_cover(kind, turn, center, order):
    volume = reconstruct(
        pnp.Absorption(scan(kind, uneven_angles(turn)[order], center=center), SLICE), ELLIPSE_AND_DISCS
    )
    for part in ELLIPSE_AND_DISCS:
        assert volume[radii(SLICE, part) < 0.75].mean() == pytest.approx(part[0], rel=0.01)


@pytest.mark.parametrize("window", WINDOWS)
def test_windows_keep_the_values_and_lower_the_noise(window):
    A = pnp.Absorption(scan("parallel", HALF))
    assert worst_error(A, DISC, window=window) < 0.01
    noise = RANDOM.normal(size=A.geometry.shape)
    expected = {"ramp": 1, "shepp-logan": 0.81, "cosine": 0.52, "hamming": 0.41, "hann": 0.38}[window]
    assert pnp.fbp(A, noise, window).std() / pnp.fbp(A, noise).std() == pytest.approx(expected, abs=0.04)


@pytest.mark.parametrize("operator", OPERATORS)
@pytest.mark.parametrize("kind", ["parallel", "fan"])
@pytest.mark.parametrize("pixels", [0.25, 0.7, 1.0, 1.5, 4.0])
def test_no_moire_at_any_voxel_size(operator, kind, pixels):
    A = operator(scan(kind, CIRCLE), pnp.Grid((1, 71, 64), 0.5 * pixels))
    assert worst_error(A, [(1.0, (3, -2, 0), (22, 22, np.inf))]) < 0.005


@pytest.mark.parametrize("kind", ["parallel", "cone"])
@pytest.mark.parametrize("pixels", [2, 3])
def test_large_voxels_use_every_pixel(kind, pixels):
    A = pnp.Absorption(scan(kind, CIRCLE[::4], (8 * pixels, 32 * pixels), 1 / pixels), pnp.Grid((8, 32, 32)))
    y = torch.zeros(A.geometry.shape, requires_grad=True)
    (pnp.fbp(A, y) * torch.from_numpy(RANDOM.normal(size=A.grid.shape))).sum().backward()
    for other_axes in ((0, 1), (0, 2)):
        use = y.grad.square().mean(other_axes).sqrt()
        middle = use[len(use) // 2 - 2 * pixels : len(use) // 2 + 2 * pixels]
        assert middle.min() > 0.7 * middle.max()


@pytest.mark.parametrize("kind", ["parallel", "cone"])
@pytest.mark.parametrize(("slices", "height"), [(24, 0.5), (48, 0.25), (8, 1.5), (5, 2.5), (3, 0.5), (1, 12)])
def test_end_slices_are_neither_dim_nor_bright(kind, slices, height):
    A = pnp.Absorption(scan(kind, CIRCLE[::2], (24, 128)), pnp.Grid((slices, 32, 32), (height, 2, 2)))
    assert worst_error(A, DISC) < 0.005


@pytest.mark.parametrize("kind", ["parallel", "cone"])
@pytest.mark.parametrize("height", [0.3, 0.5, 1.3])
def test_a_ball_is_where_it_should_be_on_an_offset_grid(kind, height):
    geometry = scan(kind, CIRCLE[::4], (48, 64), (0.5, 0.7), center_row=15.3)
    grid = pnp.Grid((round(13 / height), 24, 20), (height, 0.6, 0.8), (4, -3, 6))
    volume = reconstruct(pnp.Absorption(geometry, grid), [(1.0, (7, -4, 4.4), (4, 4, 4))])
    volume = np.where(volume > 0.1, volume, 0)
    for axis, expected in enumerate((4.4, -4, 7)):
        profile = volume.sum(tuple({0, 1, 2} - {axis}))
        assert np.average(grid.coordinates(axis), weights=profile) == pytest.approx(expected, abs=0.05)


@pytest.mark.parametrize("operator", OPERATORS)
@pytest.mark.parametrize("kind", ["parallel", "fan"])
def test_the_corners_beyond_the_field_of_view_are_zero(operator, kind):
    volume = reconstruct(operator(scan(kind, np.arange(0, 360, 0.5)), SLICE), DISC)
    assert np.abs(volume[radii(SLICE, DISC[0]) > 1.4].mean()) < 0.002


@pytest.mark.parametrize("kind", ["parallel", "fan"])
@pytest.mark.parametrize(
    ("x", "axes", "tolerance"),
    [(0, (33, 33), 0.02), (0, (45, 45), 0.02), (0, (100, 100), 0.05), (12, (30, 30), 0.1), (0, (45, 26), 0.1)],
)
def test_a_truncated_object_keeps_its_value_up_to_the_rim(kind, x, axes, tolerance):
    wide = (1.0, (x, 0, 0), (*axes, np.inf))
    volume = reconstruct(pnp.Absorption(scan(kind, CIRCLE), SLICE), [wide])
    seen = (radii(SLICE, DISC[0]) < 31 / 24) & (radii(SLICE, wide) < 0.9)
    np.testing.assert_allclose(volume[seen], 1, atol=tolerance)
    assert volume.max() < 1.15


@pytest.mark.parametrize("kind", ["parallel", "fan"])
def test_truncated_phase_has_no_bright_rim(kind):
    volume = reconstruct(pnp.DifferentialPhase(scan(kind, CIRCLE), SLICE), [(1.0, (0, 0, 0), (40, 40, np.inf))])
    assert volume.max() < 1.01 * volume[0, 32, 32] < 1


def test_an_object_within_the_field_of_view_gives_a_linear_map():
    A = pnp.Absorption(scan("fan", CIRCLE[::8]), SLICE)
    parts = [reconstruct(A, [part]) for part in ELLIPSE_AND_DISCS]
    np.testing.assert_allclose(sum(parts), reconstruct(A, ELLIPSE_AND_DISCS), atol=1e-4)


@pytest.mark.parametrize("kind", ["parallel", "fan"])
def test_a_limited_angle_still_gives_an_image(kind):
    volume = reconstruct(pnp.Absorption(scan(kind, np.arange(100)), SLICE), DISC)
    assert volume[0, 28:36, 28:36].mean() == pytest.approx(1, abs=0.02)


@pytest.mark.parametrize("operator", OPERATORS)
@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("shape", [(1, 1, 1), (2, 1, 2), (3, 2, 5)])
def test_tiny_scans_are_finite(operator, kind, shape):
    A = operator(scan(kind, np.arange(shape[0]) * 50, shape[1:]))
    assert np.isfinite(pnp.fbp(A, np.ones(shape))).all()


def test_the_unit_of_length_and_the_sensitivity_do_not_matter():
    def volume(unit, sensitivity):
        geometry = pnp.cone_beam(
            angles=np.deg2rad(np.arange(0, 220, 5)),
            detector_shape=(8, 40),
            pixel_size=unit,
            source_to_axis=100 * unit,
            source_to_detector=200 * unit,
        )
        A = pnp.DifferentialPhase(geometry, pnp.Grid((4, 20, 20), unit), sensitivity)
        return reconstruct(A, [(1.0, (unit, 0, 0), (7 * unit,) * 3)])

    np.testing.assert_allclose(volume(1e-3, -40), volume(1, 1), atol=1e-4)


def test_any_array_gives_what_a_clean_copy_does():
    A = pnp.Absorption(scan("fan", CIRCLE[::10], (2, 24)))
    y = RANDOM.integers(0, 100, (2, 3, *A.geometry.shape))
    expected = np.array([[pnp.fbp(A, one.astype(np.float32)) for one in row] for row in y])
    frozen = y.astype(np.float32)
    frozen.flags.writeable = False
    for given in (y, y.astype(">f8"), np.asfortranarray(y), y[..., ::-1].copy()[..., ::-1], frozen, torch.tensor(y)):
        result = pnp.fbp(A, given)
        assert type(result) is type(given)
        np.testing.assert_allclose(result, expected, atol=1e-3)


@pytest.mark.parametrize("operator", OPERATORS)
def test_blocks_and_groups_of_views_add_up_to_the_whole(operator, monkeypatch):
    A = operator(scan("cone", np.arange(0, 230, 10), (6, 24)))
    y = RANDOM.normal(size=A.geometry.shape).astype(np.float32)
    before, whole = y.copy(), pnp.fbp(A, y)
    monkeypatch.setattr(reconstruction, "CPU_BLOCK", 1000)
    monkeypatch.setattr(reconstruction, "STORED", 2000)
    np.testing.assert_allclose(pnp.fbp(A, y), whole, atol=1e-5)
    np.testing.assert_array_equal(y, before)
    tracked = torch.tensor(y, requires_grad=True)
    (gradient,) = torch.autograd.grad(pnp.fbp(A, tracked), tracked, torch.from_numpy(whole))
    assert (gradient * tracked).sum().item() == pytest.approx(np.sum(whole**2), rel=1e-4)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("operator", OPERATORS)
@pytest.mark.parametrize("kind", KINDS)
def test_the_gradient_is_the_transpose(kind, operator, device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("no CUDA GPU")
    slices = 7 if kind == "fan" else 4
    A = operator(scan(kind, np.arange(0, 230, 10), (7, 21), center=8.2), pnp.Grid((slices, 13, 10), 0.9, (0, 1, 2)))
    y = torch.randn(2, *A.geometry.shape, generator=torch.Generator().manual_seed(0)).to(device).requires_grad_()
    volume = pnp.fbp(A, y)
    assert volume.device == y.device
    np.testing.assert_allclose(volume.detach().cpu(), pnp.fbp(A, y.detach().cpu().numpy()), atol=1e-4)
    probe = volume.detach() + volume.detach().flip(-1)
    (gradient,) = torch.autograd.grad(volume, y, probe)
    assert (gradient * y).sum().item() == pytest.approx((volume * probe).sum().item(), rel=1e-4)


def test_what_cannot_be_reconstructed_is_named():
    A = pnp.Absorption(scan("parallel", HALF[::10], (2, 16)))
    y = line_integrals(A.geometry, DISC)
    with pytest.raises(ValueError, match="choose ramp"):
        pnp.fbp(A, y, "hanning")
    with pytest.raises(ValueError, match=r"\(view, row, column\)"):
        pnp.fbp(A, y.swapaxes(0, 1))
    y[3, 1, 4:6] = np.nan
    with pytest.raises(ValueError, match="2 of the projections' values are NaN"):
        pnp.fbp(A, y)
    free = pnp.vector_geometry(
        detector_shape=(2, 16), ray=(0, 1, 1), detector_center=(0, 0, 0), column_step=(1, 0, 0), row_step=(0, 0, 1)
    )
    with pytest.raises(pnp.NoFBP, match="view by view"):
        pnp.fbp(pnp.Absorption(free, A.grid), y[:1])


def test_the_measured_fan_beam_scan_matches_its_published_fbp(measured):
    contents = {}
    for name in ("htc2022_ta_full.mat", "htc2022_ta_full_recon_fbp.mat"):
        contents |= scipy.io.loadmat(measured / "htc2022" / name, simplify_cells=True)
    geometry = pnp.fan_beam(
        angles=np.deg2rad(np.linspace(0, 360, 721)),
        detector_shape=(1, 560),
        pixel_size=0.2,
        source_to_axis=410.66,
        source_to_detector=553.74,
    )
    A = pnp.Absorption(geometry, pnp.Grid((1, 512, 512), 0.148322))
    (image,) = pnp.fbp(A, contents["CtDataFull"]["sinogram"][:, None])
    # Beyond the field of view the published image has 0.005 /mm in the air, from filtered rows cut at the detector.
    seen = radii(A.grid, (1, (0, 0, 0), (41.3, 41.3, np.inf)))[0] < 1
    assert np.corrcoef(image[seen], contents["reconFullFbp"][::-1][seen])[0, 1] > 0.9995
    assert abs(image[~seen].mean()) < 0.0005
    assert image[image > 0.02].mean() == pytest.approx(0.0330, rel=0.01)
