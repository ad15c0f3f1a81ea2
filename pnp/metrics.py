"""Image quality against a known truth. Images are (..., y, x), NumPy or torch; docs/slices.md has the formulas."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import fft, ndimage

_REACH = 6  # pixels of profile on each side of an edge


def nmae(image: ArrayLike, truth: ArrayLike) -> float:
    """The mean absolute error over the truth's mean absolute value."""
    image, truth = _pair(image, truth)
    return _ratio(np.abs(image - truth).mean(), np.abs(truth).mean())


def psnr(image: ArrayLike, truth: ArrayLike, data_range: float | None = None) -> float:
    """The peak signal-to-noise ratio in dB. The peak is `data_range`, by default the truth's maximum minus minimum."""
    image, truth = _pair(image, truth)
    return float(20 * np.log10(_ratio(_range(truth, data_range), np.sqrt(np.square(image - truth).mean()))))


def ssim(image: ArrayLike, truth: ArrayLike, data_range: float | None = None) -> float:
    """Wang et al.'s structural similarity (a Gaussian window of 1.5 pixels), averaged over the slices."""
    from skimage.metrics import structural_similarity

    image, truth = (_slices(each) for each in _pair(image, truth))
    smallest = min(truth.shape[1:])
    window = {"gaussian_weights": True, "use_sample_covariance": False, "win_size": min(11, smallest - 1 | 1)}
    return float(structural_similarity(image, truth, data_range=_range(truth, data_range), channel_axis=0, **window))


def snr(image: ArrayLike, region: Any) -> float:
    """The mean over the standard deviation in `region`: a mask or slices, where the truth is constant."""
    values = _values(image)[region]
    return _ratio(abs(values.mean()), values.std())


def cnr(image: ArrayLike, region: Any, background: Any) -> float:
    """The difference of two regions' means over the root of their mean variance."""
    one, other = (_values(image)[each] for each in (region, background))
    return _ratio(abs(one.mean() - other.mean()), np.sqrt((one.var() + other.var()) / 2))


def flat_regions(truth: ArrayLike, tolerance: float = 0.01) -> list[np.ndarray]:
    """Masks of the two commonest materials other than air, the commonest first; fewer if there are no two.

    Across a mask, and for 2 pixels round it, the smoothed truth varies by at most `tolerance` of its range.
    """
    truth = _values(truth)
    smooth = ndimage.gaussian_filter(truth, 1, axes=(-2, -1))
    width = tolerance * _range(truth)
    spread = ndimage.maximum_filter(smooth, 5, axes=(-2, -1)) - ndimage.minimum_filter(smooth, 5, axes=(-2, -1))
    border = np.median(np.concatenate([smooth[..., [0, -1], :].ravel(), smooth[..., [0, -1]].ravel()]))
    free = (spread <= width) & (np.abs(smooth - min(0, border)) > 5 * width)  # air is 0, or less in Hounsfield units
    regions: list[np.ndarray] = []
    while len(regions) < 2 and free.any():
        values = np.sort(smooth[free])
        low = values[np.argmax(np.searchsorted(values, values + width) - np.arange(len(values)))]
        region = free & (smooth >= low) & (smooth <= low + width)
        if region.sum() < 25:
            break
        regions.append(region)
        free &= np.abs(smooth - smooth[region].mean()) > 2 * width
    return regions


def edge_profile(image: ArrayLike, truth: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    """Distances in pixels, and the image's mean profile across the truth's isolated steps, which go from 0 to 1.

    Every step of more than 3% of the range counts alike, so faint edges cannot hide behind the outline. NaN if none.
    """
    image, truth = _pair(image, truth)
    distance, least = np.linspace(-_REACH, _REACH, 8 * _REACH + 1), 0.03 * _range(truth)
    pairs = zip(_slices(image), _slices(truth), strict=True)
    profiles = np.concatenate([_profiles(*pair, distance, least) for pair in pairs])
    return distance, profiles.mean(0) if len(profiles) else np.full_like(distance, np.nan)


def edge_width(image: ArrayLike, truth: ArrayLike) -> float:
    """The 10% to 90% `rise` of the `edge_profile`, in pixels. Compare it with the truth's own."""
    return rise(*edge_profile(image, truth))


def rise(distance: np.ndarray, profile: np.ndarray) -> float:
    """The distance over which a profile goes from 10% to 90% of the way between its ends; NaN if it does not rise."""
    if not profile[-4:].mean() > profile[:4].mean():
        return np.nan
    rising = np.maximum.accumulate((profile - profile[:4].mean()) / (profile[-4:].mean() - profile[:4].mean()))
    return float(np.ptp(np.interp([0.1, 0.9], rising, distance)))


def noise_spectrum(noise: ArrayLike, bins: int = 32) -> tuple[np.ndarray, np.ndarray]:
    """Frequencies in cycles per pixel, and the noise's mean power on rings. White noise gives its variance."""
    noise = _slices(_values(noise))
    power = np.square(np.abs(fft.fft2(noise - noise.mean((1, 2), keepdims=True), norm="ortho"))).mean(0)
    radius = np.hypot(*np.meshgrid(*map(fft.fftfreq, power.shape), indexing="ij"))
    count, total, frequency = (
        np.histogram(radius, bins, (1e-9, 0.5), weights=weights)[0] for weights in (None, power, radius)
    )
    return frequency[count > 0] / count[count > 0], total[count > 0] / count[count > 0]


def _profiles(image: np.ndarray, truth: np.ndarray, distance: np.ndarray, least: float) -> np.ndarray:
    from skimage.feature import canny

    def sample(values: np.ndarray, along: np.ndarray) -> np.ndarray:  # (edge, distance)
        return ndimage.map_coordinates(values, points[..., None] + normal[..., None] * along, mode="nearest")

    edges = canny(truth / least, 1, 0.5, 0.5, mode="nearest")
    normal = np.stack([ndimage.gaussian_filter(truth, 1.5, order)[edges] for order in ((1, 0), (0, 1))])
    normal /= np.maximum(np.hypot(*normal), np.finfo(float).tiny)
    points = np.array(edges.nonzero(), float)
    for along in (np.array([-_REACH, -4, 4, _REACH]), distance):  # a textured truth fails at the first few samples
        true = sample(truth, along)
        low, step = true[:, :1], true[:, -1:] - true[:, :1]
        true = (true - low) / np.maximum(step, least)
        isolated = (step[:, 0] > least) & (np.abs(true - (along > 0))[:, np.abs(along) >= 4].max(1) < 0.1)
        points, normal = points[:, isolated], normal[:, isolated]
    points += normal * (_REACH - np.trapezoid(true[isolated], distance))  # centre each step between the pixels
    return (sample(image, distance) - low[isolated]) / step[isolated]


def _values(image: Any) -> np.ndarray:
    return np.asarray(image.detach().cpu() if hasattr(image, "detach") else image, np.float64)


def _slices(values: np.ndarray) -> np.ndarray:
    return values.reshape(-1, *values.shape[-2:])


def _pair(image: ArrayLike, truth: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    image, truth = _values(image), _values(truth)
    if image.squeeze().shape != truth.squeeze().shape:
        raise ValueError(f"The image has shape {image.shape}, but the truth has {truth.shape}; they must match.")
    return image.reshape(truth.shape), truth


def _range(truth: np.ndarray, given: float | None = None) -> float:
    return float(given or np.ptp(truth) or abs(truth.flat[0]) or 1)


def _ratio(top: float, bottom: float) -> float:
    with np.errstate(divide="ignore", invalid="ignore"):
        return float(np.float64(top) / bottom)
