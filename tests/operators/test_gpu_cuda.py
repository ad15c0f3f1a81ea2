"""The Triton kernels against the CPU's, at sizes that only a GPU gets through."""

import numpy as np
import pytest
import torch

import pnp

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA GPU")

DEGREES = np.arange(0, 360, 9.7)
# (slices, ny, nx), the voxel's size in pixels, and the detector's shape
SIZES = {
    "cube": ((150, 160, 170), 1, (150, 200)),
    "slice": ((1, 512, 500), 1, (1, 600)),
    "thin": ((11, 1536, 1536), 2.3, (26, 3500)),
    "fine": ((70, 200, 190), 0.25, (20, 60)),
    "coarse": ((20, 70, 60), 4, (90, 300)),
}


def distant(kind, detector, width):
    given = {"angles": np.deg2rad(DEGREES), "detector_shape": detector, "center": detector[1] / 2 - 3.2}
    if kind == "parallel":
        return pnp.parallel_beam(**given)
    make = pnp.fan_beam if kind == "fan" else pnp.cone_beam
    return make(**given, pixel_size=1.5, source_to_axis=2 * width, source_to_detector=3 * width)


def difference(found, expected):
    return ((found.cpu() - expected.cpu()).norm() / expected.norm()).item()


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("kind", ["parallel", "fan", "cone"])
def test_cuda_agrees_with_the_cpu_and_repeats_itself(kind, size):
    shape, voxel, (rows, columns) = SIZES[size]
    geometry = distant(kind, (shape[0] if kind == "fan" else rows, columns), shape[1] * voxel)
    A, random = pnp.Absorption(geometry, pnp.Grid(shape, voxel, (0, 1.3, -2))), torch.Generator().manual_seed(0)
    x, y = torch.randn(2, *shape, generator=random), torch.randn(2, *geometry.shape, generator=random)
    for apply, values in (A, x), (A.T, y), (lambda y: pnp.fbp(A, y), y):
        found = apply(values.cuda())
        assert found.is_cuda and difference(found, apply(values)) < 1e-3
        assert torch.equal(found, apply(values.cuda()))
    assert pnp.dot_test(A, device="cuda") < 1e-5


@pytest.mark.parametrize("operator", [pnp.Absorption, pnp.DifferentialPhase])
@pytest.mark.parametrize("kind", ["parallel", "fan", "cone"])
def test_projecting_never_waits_for_the_gpu(kind, operator):
    A = operator(distant(kind, (8, 40), 40))
    x = torch.ones(A.grid.shape, device="cuda")
    expected = A.T(A(x))
    torch.cuda.set_sync_debug_mode("error")
    try:
        found = A.T(A(x))
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert torch.equal(found, expected)


@pytest.mark.parametrize("kind", ["parallel", "cone"])
def test_offsets_beyond_32_bits(kind):
    """The top of a volume of over 2 ** 31 voxels projects as it does by itself."""
    if torch.cuda.mem_get_info()[0] < 45e9:
        pytest.skip("needs 45 GB on the GPU")
    grid = pnp.Grid((540, 2048, 2048))
    geometry = distant(kind, (540, 2048), 50 * 2048).select(views=[3, 11])
    whole, top = pnp.Absorption(geometry, grid), pnp.Absorption(geometry, grid.slab(520, 540))
    x = torch.zeros(grid.shape, device="cuda")
    x[520:].uniform_()
    y = top(x[520:])
    assert difference(whole(x), y) < 1e-4
    del x
    assert difference(whole.T(y)[520:], top.T(y)) < 1e-4
