import pytest
import torch

from pnp.streaming.paged import Pager

VALUES = torch.randn(7, 5, 6, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def paged(tmp_path):
    return Pager(tmp_path, 3000, torch.device("cpu")).made(
        (7, 5, 6), lambda array: array.__setitem__(slice(None), VALUES)
    )


@pytest.mark.parametrize(
    "operation",
    [
        lambda x: (2 * x - VALUES[:, :1, :1]).add_(x, alpha=3).clamp(min=0),
        lambda x: x.sum((-2, -1), keepdim=True) + x.square().mean((-3, -2, -1), keepdim=True),
        lambda x: torch.linalg.vector_norm(x, dim=(-3, -2, -1)) * torch.aminmax(x)[0],
        lambda x: torch.fft.irfft2(torch.fft.rfft2(x.roll(2, -1)) / 2)[..., 2:6, 1:, :4],
        lambda x: x.diff(2).unfold(-1, 3, 1).mean(-1),
    ],
)
def test_an_operation_gives_what_it_does_in_memory_and_leaves_no_files(operation, paged, tmp_path):
    torch.testing.assert_close(operation(paged).cpu(), operation(VALUES))
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize("operation", [lambda x: x.roll(1, 0), lambda x: x[2:], lambda x: x.diff(dim=0), torch.median])
def test_an_operation_across_slices_is_refused(operation, paged):
    with pytest.raises(NotImplementedError, match="a block at a time"):
        operation(paged)
