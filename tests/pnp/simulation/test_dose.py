import numpy as np
import pytest

import pnp


@pytest.mark.parametrize("gain", [1, 2.5])
def test_thinned_counts_are_poisson_at_the_lower_dose(gain):
    counts = gain * np.random.default_rng(0).poisson(400, 100_000)
    thinned = pnp.thin(counts, 0.05, gain=gain)
    assert thinned.mean() == pytest.approx(20 * gain, rel=0.005)
    assert thinned.var() == pytest.approx(20 * gain**2, rel=0.02)
    assert (thinned <= counts).all() and (pnp.thin(counts, 0.05, gain=gain) == thinned).all()


def test_what_cannot_be_thinned_is_refused():
    with pytest.raises(ValueError, match="dose is 5"):
        pnp.thin(np.ones(3), 5)
    with pytest.raises(ValueError, match="2 of the counts"):
        pnp.thin(np.array([3, -4, np.nan]), 0.5)
