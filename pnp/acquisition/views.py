"""A few views, small and roughly corrected, to judge a scan by before it is calibrated."""

import numpy as np
from numpy.typing import NDArray

from pnp.scan import Frames, Scan
from pnp_runtime.arrays import Doubles


def transmission(scan: Scan, views: NDArray[np.intp], rows: slice, *most: int) -> Doubles:
    """Some views over the flat, without bright spots, averaged over steps and binned to at most (rows, columns)."""

    def read(frames: Frames, index: NDArray[np.intp] | slice) -> Doubles:
        values = np.nan_to_num(np.asarray(frames[index, ..., rows, :], np.float64).clip(-1e12, 1e12))
        values = values.mean(1) if values.ndim == 4 else values
        left, right = np.roll(values, 1, -1), np.roll(values, -1, -1)
        values[..., 1:-1] = np.clip(values, np.minimum(left, right), np.maximum(left, right))[..., 1:-1]  # median of 3
        height, width = (-(-count // limit) for count, limit in zip(values.shape[1:], most, strict=True))
        whole = values[:, : values.shape[1] // height * height, : values.shape[2] // width * width]
        return whole.reshape(len(values), -1, height, values.shape[2] // width, width).mean((2, 4))

    dark = 0 if scan.darks is None else np.median(read(scan.darks, np.s_[:4]), 0)
    values = read(scan.projections, views) - dark
    if scan.flats is None:
        return values
    flat = np.median(read(scan.flats, np.s_[:4]), 0) - dark
    return values / np.maximum(flat, 0.05 * abs(flat.mean()) + 1e-30)
