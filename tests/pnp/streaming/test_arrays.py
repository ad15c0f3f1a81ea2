import numpy as np
import pytest
import torch
from torch.nn.functional import pad

import pnp
from pnp.streaming.arrays import Store
from pnp.streaming.blocked import Blocked
from pnp.streaming.workspace import Workspace
from tests.operators import ellipsoids

VALUES = torch.randn(7, 5, 6, generator=torch.Generator().manual_seed(0))


def store(folder, budget=6000):
    return Store(Workspace(folder, {}), budget, torch.device("cpu"))


def on_disk(store, values):
    array = store.zeros(values.shape)
    array.write(slice(None), values)
    return array


@pytest.mark.parametrize(
    "operation",
    [
        lambda x: 2 * x - VALUES[:, :1, :1],
        lambda x: VALUES[:1, :1, :1] - (np.float64(0.5) + -x) * x,
        lambda x: (x * x + x * 3 + x + x * x - x)[2:6],
        lambda x: (VALUES[:, :1, :1] * x)[1::2, 1:4][1:],
    ],
)
def test_arithmetic_gives_the_bits_that_it_does_in_memory_and_leaves_no_files(operation, tmp_path):
    array = on_disk(store(tmp_path), VALUES)
    assert torch.equal(operation(array).written().load(), operation(VALUES))
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize("budget", [0, 9000, 10**6])
def test_blocks_with_a_halo_give_what_the_whole_does(budget, tmp_path):
    def function(values, scales, image):
        bend = pad(values, (0, 0, 0, 0, 1, 1)).diff(2, 0) * scales + image
        return bend, bend[..., None] > 0

    array, small = on_disk(store(tmp_path, budget), VALUES), (VALUES[:, :1, :1], VALUES[0])
    for result, expected in zip(
        array.blockwise(function, array, *small, halo=1), function(VALUES, *small), strict=True
    ):
        assert torch.equal(result.load(), expected)
    assert torch.equal(array.gathered(lambda block: block.amax((1, 2)), array), VALUES.amax((1, 2)))


def test_only_the_last_checkpoint_outlives_its_solve(tmp_path):
    first = store(tmp_path)
    first.checkpoint({"x": on_disk(first, -VALUES)})
    array, unsaved = on_disk(first, VALUES), on_disk(first, VALUES)
    first.checkpoint({"x": array, "same": array, "sigma": VALUES[:2], "running": VALUES > 0, "history": [[0.1, 2]]})
    assert set(tmp_path.glob("*.array")) == {array.file.path, unsaved.file.path}
    state = store(tmp_path).resumed()
    assert list(tmp_path.glob("*.array")) == [array.file.path] and state["history"] == [[0.1, 2]]
    assert torch.equal(state["same"].load(), VALUES) and torch.equal(state["sigma"], VALUES[:2])
    assert torch.equal(state["running"], VALUES > 0)
    array.file.path.unlink()
    assert store(tmp_path).resumed() is None


@pytest.mark.parametrize("beam", ["parallel", "fan", "cone"])
@pytest.mark.parametrize("kind", [pnp.Absorption, pnp.DifferentialPhase])
def test_a_blocked_operator_gives_what_the_whole_one_does(beam, kind, tmp_path):
    A, kept = kind(ellipsoids.scan(beam, np.arange(30) * 12, (9, 20), center=9.8)), store(tmp_path, 30_000)
    x = torch.rand(A.grid.shape, generator=torch.Generator().manual_seed(0))
    blocked, y = Blocked(A), on_disk(kept, A(x))
    pairs = [(blocked(on_disk(kept, x)), A(x)), (blocked.T(y), A.T(A(x))), (blocked.fbp(y), pnp.fbp(A, A(x)))]
    for result, expected in pairs:
        torch.testing.assert_close(result.load(), expected, rtol=0, atol=1e-5 * expected.abs().max())
    assert blocked.differential == (kind is pnp.DifferentialPhase)
