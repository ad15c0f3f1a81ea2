"""The contract that every back end keeps on every device."""

import numpy as np
import pytest
import torch

import pnp
from tests.operators.ellipsoids import line_integrals, radii, scan

DEGREES = np.arange(0, 360, 15) + 1
BALL = (0.02, (3, -4, 1), (10, 10, 10))
GRID = pnp.Grid((48, 53, 60), (0.5, 0.55, 0.5), (1, -3, 2))


def helix():
    source, middle, across, up = scan("cone", DEGREES, (40, 61), 0.7).vectors().swapaxes(0, 1)
    rise = np.linspace(-3, 3, len(DEGREES))[:, None] * [0, 0, 1]
    return pnp.vector_geometry(
        detector_shape=(40, 61), source=source + rise, detector_center=middle + rise, column_step=across, row_step=up
    )


SCANS = {
    "parallel": (scan("parallel", DEGREES, (40, 61), (0.6, 0.7), center=28.4, center_row=18), GRID),
    "fan": (
        scan("fan", -DEGREES, (2, 61), (1e-3, 0.7), center=28.4),
        pnp.Grid((2, 53, 60), (1e-3, 0.55, 0.5), (0, -3, 2)),
    ),
    "cone": (scan("cone", DEGREES, (40, 61), (0.6, 0.7), center=28.4, center_row=18), GRID),
    "helix": (helix(), GRID),
}


@pytest.fixture(params=["numba-cpu", "triton-cuda", "astra-cpu", "astra-cuda"])
def place(request):
    backend, device = request.param.split("-")
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("no CUDA GPU")
    pytest.importorskip(backend)
    return backend, device


@pytest.fixture(params=SCANS)
def A(request, place):
    if place[0] == "astra" and request.param in ("cone", "helix") and not pytest.importorskip("astra").use_cuda():
        pytest.skip("ASTRA projects in 3D only on a CUDA GPU")
    if place[0] == "triton" and request.param == "helix":  # `auto` hands per-view scans to the CPU kernels
        return pnp.Absorption(*SCANS[request.param])
    return pnp.Absorption(*SCANS[request.param], backend=place[0])


def ball(grid, device):
    return torch.tensor(BALL[0] * np.clip(0.5 + (1 - radii(grid, BALL)) * 20, 0, 1), dtype=torch.float32, device=device)


def test_a_ball_projects_to_its_chords(A, place):
    y, chords = A(ball(A.grid, place[1])), line_integrals(A.geometry, [BALL])
    assert y.device.type == place[1]
    long = chords > 0.5 * chords.max()  # the voxels blur the rim
    assert np.linalg.norm((y.cpu().numpy() - chords)[long]) < 0.01 * np.linalg.norm(chords[long])


def test_the_adjoint_is_as_exact_as_it_claims(A, place):
    assert (pnp.dot_test(A, device=place[1]) < 1e-5) == A.exact_adjoint(place[1])
    x = ball(A.grid, place[1])
    assert (x * A.T(A(x))).sum().item() == pytest.approx(A(x).square().sum().item(), rel=0.03)


def test_batches_have_gradients_and_inputs_are_left_alone(A, place):
    one = ball(A.grid, place[1])
    x = torch.stack([one, one.flip(0, 1)]).requires_grad_()
    y = A(x)
    kept = y.detach().clone()
    (gradient,) = torch.autograd.grad(y, x, y.detach())
    torch.testing.assert_close(y[1], A(x[1]), rtol=1e-4, atol=1e-5)
    torch.testing.assert_close(gradient[1], A.T(kept[1]), rtol=1e-4, atol=1e-4)
    assert torch.equal(x[0], one) and torch.equal(y, kept)


@pytest.mark.parametrize("name", ["cone", "helix"])
def test_astra_in_3d_without_a_gpu_is_an_error(name):
    if pytest.importorskip("astra").use_cuda():
        pytest.skip("there is a GPU")
    with pytest.raises(ValueError, match="only on a CUDA GPU"):
        pnp.Absorption(*SCANS[name], backend="astra")(np.zeros(GRID.shape))
