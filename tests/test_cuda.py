"""The whole product on a GPU, against the CPU."""

import warnings

import numpy as np
import pytest
import torch

import pnp

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def distance(one, other):
    one, other = (torch.as_tensor(each).cpu() for each in (one, other))
    return float((one - other).norm() / other.norm())


@pytest.mark.parametrize("name", ["insidenet", "insidenet-gated", "unet", "tv", "bm3d"])
def test_denoisers(name):
    torch.manual_seed(0)
    image = torch.rand(2, 5, 6).repeat_interleave(15, 1).repeat_interleave(15, 2) + 0.1 * torch.randn(2, 75, 90)
    result = pnp.denoiser(name)(image.cuda())
    assert result.is_cuda and distance(result, pnp.denoiser(name)(image)) < 1e-3


@pytest.mark.parametrize(
    ("scanner", "options"),
    [
        ({"scan": "absorption"}, {}),
        ({"scan": "absorption"}, {"method": "pgd", "denoiser": "tv", "post": "unet"}),
        ({"scan": "absorption", "beam": "cone"}, {}),
        ({"scan": "stepping", "beam": "cone"}, {"method": "fbp"}),
        ({"scan": "stepping"}, {}),
        ({"scan": "one-shot"}, {}),
    ],
)
def test_the_pipeline(scanner, options):
    scan = pnp.simulate(pnp.Simulation(size=64, slices=4, views=120, voxel_size=1.5, **scanner)).scan
    fixed = {"iterations": 6, "tolerance": 0} | options
    on_gpu, on_cpu = (pnp.reconstruct(scan, pnp.Config(device=each, **fixed)).volume for each in ("cuda", "cpu"))
    assert distance(on_gpu, on_cpu) < 1e-3


@pytest.mark.parametrize("solver", [pnp.admm, pnp.pgd])
def test_an_iteration_waits_only_for_the_convergence_test(solver):
    A = pnp.Absorption(pnp.parallel_beam(angles=np.linspace(0, np.pi, 60, endpoint=False), detector_shape=(4, 64)))
    y = A(torch.nn.functional.pad(torch.ones(4, 30, 30, device="cuda"), (17,) * 4)) + torch.randn(60, 4, 64).cuda()
    counts = []
    with warnings.catch_warnings(record=True) as waits:
        warnings.simplefilter("always")
        torch.cuda.set_sync_debug_mode("warn")
        try:
            result = solver(A, y, depth=4, iterations=5, tolerance=0, callback=lambda _: counts.append(len(waits)))
        finally:
            torch.cuda.set_sync_debug_mode("default")
    assert result.volume.is_cuda and set(np.diff(counts)) == {1}


def test_retrieval():
    scan = pnp.simulate(pnp.Simulation(size=32, slices=2, views=20, voxel_size=0.1)).scan
    steps, reference = torch.tensor(scan.projections), torch.tensor(scan.flats[0])
    on_gpu, on_cpu = pnp.retrieve(steps.cuda(), reference.cuda()), pnp.retrieve(steps, reference)
    for name in ("transmission", "differential_phase", "dark_field", "differential_phase_variance"):
        assert getattr(on_gpu, name).is_cuda and distance(getattr(on_gpu, name), getattr(on_cpu, name)) < 1e-3
