import numpy as np
import pytest
from scipy.io import loadmat

import pnp


@pytest.mark.slow
def test_a_twelfth_of_a_measured_fan_beam_scan(measured):
    sinogram = loadmat(measured / "htc2022" / "htc2022_ta_full.mat", simplify_cells=True)["CtDataFull"]["sinogram"]
    geometry = pnp.fan_beam(
        angles=np.linspace(0, 2 * np.pi, 721),
        detector_shape=(1, 560),
        pixel_size=0.2,
        source_to_axis=410.66,
        source_to_detector=553.74,
    )
    grid, y = pnp.Grid((1, 512, 512), 0.148322), sinogram[:, None]
    full = pnp.fbp(pnp.Absorption(geometry, grid), y)
    A = pnp.Absorption(geometry.select(views=slice(None, None, 12)), grid)
    by_fbp, by_admm = (pnp.metrics.psnr(each, full) for each in (pnp.fbp(A, y[::12]), pnp.admm(A, y[::12]).volume))
    assert by_admm > by_fbp + 6
