import numba
import numpy as np
import pytest

from pnp_runtime import vectors as v
from pnp_runtime.vectors import LANES


@numba.njit
def evaluate(floats, integers, out):
    a, b, i = v.load(floats, 1), v.load(floats, LANES + 1), v.load(integers, 0)
    running = v.splat(1.0)
    running += a
    running *= 2
    spare = v.scratch(64, np.float32)
    v.store(spare, 0, a)
    results = (
        (a + b) * 3 - 1 / b,
        v.fma(a, 2.0, b),
        v.minimum(a, b) + v.maximum(-a, 0),
        v.sqrt(abs(a)) + v.floor(b) + v.iota(),
        v.to_float(v.minimum(v.to_int(a) + (i << 1), v.splat(9)) & 7),
        v.where((a < b) | (i == 3), a, 5.0),
        v.permute(a, i),
        v.gather(floats, 1, i),
        v.splat(v.total(a) + b[2] + v.element(floats, 3)),
        v.reinterpret(v.reinterpret(a) & 0x7FFFFFFF),
        running,
        v.splat_four(floats, 2)[3] - v.splat_four(floats, 2)[0],
        v.load(spare, 0) + v.load(spare, LANES),
    )
    for row in range(len(results)):
        v.store(out, row * LANES, results[row])


def test_primitives_match_numpy():
    random = np.random.default_rng(0)
    floats = random.normal(0, 4, 2 * LANES + 1).astype(np.float32)
    i = random.integers(0, 2 * LANES, LANES, dtype=np.int32)
    a, b = floats[1:].reshape(2, LANES)
    expected = [
        (a + b) * 3 - 1 / b,
        2 * a + b,
        np.minimum(a, b) + np.maximum(-a, 0),
        np.sqrt(abs(a)) + np.floor(b) + np.arange(LANES),
        np.minimum(a.astype(int) + 2 * i, 9) & 7,
        np.where((a < b) | (i == 3), a, 5),
        a[i % LANES],
        floats[1 + i],
        np.full(LANES, a.sum() + b[2] + floats[3]),
        abs(a),
        2 + 2 * a,
        np.full(LANES, floats[5] - floats[2]),
        a,
    ]
    out = np.zeros((len(expected), LANES), np.float32)
    evaluate(floats, i, out)
    np.testing.assert_allclose(out, expected, rtol=1e-5, atol=1e-5)


def test_transpose_moves_one_block():
    source = np.arange(40 * 37, dtype=np.float32).reshape(40, 37)
    target, expected = np.zeros((2, 30, 21), np.float32)
    numba.njit(lambda a, b: v.transpose(a, 2 * 37 + 3, 37, b, 21 + 4, 21))(source, target)
    expected[1 : 1 + LANES, 4 : 4 + LANES] = source[2 : 2 + LANES, 3 : 3 + LANES].T
    np.testing.assert_array_equal(target, expected)


def test_bounds_checking_covers_every_lane():
    last_lane = numba.njit(lambda array, offset: v.load(array, offset)[LANES - 1], boundscheck=True)
    array = np.arange(LANES + 1, dtype=np.float32)
    assert last_lane(array, 1) == LANES
    for offset in (-1, 2):
        with pytest.raises(IndexError):
            last_lane(array, offset)
