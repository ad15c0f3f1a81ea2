import numpy as np
import pytest
from scipy import ndimage, signal
from skimage import data
from skimage.transform import iradon, resize


@pytest.fixture(scope="session")
def phantom():
    """Shepp and Logan's, 128 x 128 from 0 to 1."""
    return resize(data.shepp_logan_phantom(), (128, 128)).astype(np.float32)


@pytest.fixture(scope="session")
def foam():
    """128 x 128 from 0 to 1000, with pores so small that every block holds edges."""
    field = ndimage.gaussian_filter(np.random.default_rng(3).standard_normal((128, 128)), 2)
    return ndimage.gaussian_filter(1000.0 * (field > 0), 0.7).astype(np.float32)


@pytest.fixture(scope="session")
def slice_noise():
    """Makes 128 x 128 noise of variance 1 by scikit-image's FBP, with `zoom` voxels to a detector pixel."""

    def make(window="ramp", zoom=1, phase=False):
        columns = 192 // zoom
        sinogram = np.random.default_rng(0).standard_normal((columns, 180))
        if phase:  # the Hilbert filter in place of the ramp
            smoothed = ndimage.convolve1d(sinogram, [1, 2, 1] if window == "hann" else [1], axis=0)
            sinogram, window = signal.hilbert(smoothed, axis=0).imag, None
        coarse = iradon(sinogram, filter_name=window, output_size=128 // zoom, circle=False)
        noise = resize(coarse, (128, 128), order=3, clip=False)
        return ((noise - noise.mean()) / noise.std()).astype(np.float32)

    return make
