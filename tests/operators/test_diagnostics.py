import numpy as np
import pytest

import pnp
from tests.operators.ellipsoids import scan

GEOMETRY = scan("parallel", np.arange(0, 180, 12), (1, 12), 1.0)


@pytest.mark.parametrize("operator", [pnp.Absorption, pnp.DifferentialPhase])
def test_the_norm_is_the_largest_singular_value(operator):
    A = operator(GEOMETRY)
    matrix = A(np.eye(144).reshape(144, *A.grid.shape)).reshape(144, -1)
    assert pnp.operator_norm(A) == pytest.approx(np.linalg.norm(matrix, 2), rel=1e-3)


def test_an_operator_that_sees_nothing_has_no_norm_and_no_mismatch():
    A = pnp.Absorption(scan("parallel", [0], (1, 4)), pnp.Grid((1, 2, 2), offset=(0, 0, 50)))
    assert pnp.operator_norm(A) == pnp.dot_test(A) == 0


@pytest.mark.parametrize("fault", [lambda volume: 1.001 * volume, lambda volume: volume.roll(1, -1)])
def test_the_dot_test_catches_a_wrong_adjoint(fault):
    class Faulty(pnp.Absorption):
        def adjoint(self, projections):
            return fault(super().adjoint(projections))

    assert pnp.dot_test(pnp.Absorption(GEOMETRY)) < 1e-6
    assert pnp.dot_test(Faulty(GEOMETRY)) > 9e-4
