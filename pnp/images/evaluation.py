"""Score stacks of slices, a slice at a time."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from pnp import metrics
from pnp.config.ranges import parse_range
from pnp.files.frames import LazyFrames, picked
from pnp.images.reading import read_stack

_SAMPLE_PIXELS = 2**22  # regions, edges and spectra are measured on evenly spaced slices of about this many in all


@dataclass(frozen=True)
class Score:
    name: str
    values: dict[str, float]  # by the table's heading; NaN where it cannot be measured
    profile: tuple[np.ndarray, np.ndarray] | None
    spectrum: tuple[np.ndarray, np.ndarray] | None
    picture: np.ndarray


@dataclass(frozen=True)
class Evaluation:
    scores: list[Score]  # the truth's own first, if there is one
    truth: np.ndarray | None  # this and the rest are of the pictured slice
    regions: list[np.ndarray]


def evaluate(
    images: Sequence[Path],
    truth: Path | None = None,
    *,
    slices: str | None = None,
    region: str | None = None,
    background: str | None = None,
    select: str | None = None,
) -> Evaluation:
    """What `pnp evaluate` measures. `slices` is "A:B", and the regions are "Y0:Y1,X0:X1"."""
    if not region and (background or not truth):
        raise ValueError("Give --truth, or a uniform box as --region Y0:Y1,X0:X1; --background needs --region too.")
    paths = [truth, *images] if truth else list(images)
    stacks = _open(paths, slices, select)
    count, *shape = stacks[0].shape
    wanted = min(count, 16, max(1, _SAMPLE_PIXELS // math.prod(shape)))
    numbers = ((np.arange(wanted) + 0.5) * count / wanted).astype(int)
    lows, highs = zip(*(_limits(path, stack) for path, stack in zip(paths, stacks, strict=True)), strict=True)
    true = stacks[0][numbers].astype(float) if truth else None
    boxes = [_box(text, shape) for text in (region, background) if text]
    regions = [boxes] * wanted if boxes or true is None else [metrics.flat_regions(each) for each in true]

    scores = []
    for path, stack in zip(paths, stacks, strict=True):
        sample = stack[numbers].astype(float)
        values = _against_truth(stack, stacks[0], highs[0] - lows[0]) if truth else {}
        pairs = list(zip(sample, regions, strict=True))
        values["SNR"] = _median([metrics.snr(image, masks[0]) for image, masks in pairs if masks])
        values["CNR"] = _median([metrics.cnr(image, *masks) for image, masks in pairs if len(masks) == 2])
        values["SD"] = _median([image[masks[0]].std() for image, masks in pairs if masks])
        profile = None if true is None else metrics.edge_profile(sample, true)
        if profile:
            values["edge (pixels)"] = metrics.rise(*profile)
        if true is None:
            rows, columns = boxes[0].any(1), boxes[0].any(0)
            noise = sample[:, rows][:, :, columns]
        else:
            noise = sample - true
        frequency, power = spectrum = metrics.noise_spectrum(noise)
        values["noise (1/pixel)"] = np.average(frequency, weights=power * frequency) if power.any() else np.nan
        scores.append(Score(str(path), values, profile, spectrum if power.any() else None, sample[wanted // 2]))
    return Evaluation(scores, None if true is None else true[wanted // 2], regions[wanted // 2])


def _open(paths: list[Path], slices: str | None, select: str | None) -> list[LazyFrames]:
    stacks = [read_stack(path, select).slices for path in paths]
    for path, stack in zip(paths, stacks, strict=True):
        if stack.shape != stacks[0].shape:
            raise ValueError(f"{path} is shaped {stack.shape}, but {paths[0]} is {stacks[0].shape}; they must match.")
    numbers = np.arange(len(stacks[0]))[_range(slices, "--slices")]
    if not numbers.size:
        raise ValueError(f"--slices {slices} leaves none of the {len(stacks[0])} slices of {paths[0]}.")
    return [picked(stack, numbers) for stack in stacks]


def _range(text: str | None, flag: str) -> slice:
    try:
        return parse_range(text)
    except ValueError as error:
        raise ValueError(f"{flag} has {text!r}: {error}.") from None


def _box(text: str, shape: list[int]) -> np.ndarray:
    ranges = [_range(part, "A region") for part in text.split(",")]
    mask = np.zeros(shape, bool)
    if len(ranges) == 2 and all((each.stop or 0) <= length for each, length in zip(ranges, shape, strict=True)):
        mask[*ranges] = True
    if mask.sum() < 4:
        raise ValueError(f"The region {text} must be Y0:Y1,X0:X1, of 4 pixels or more, within {shape[0]} x {shape[1]}.")
    return mask


def _limits(path: Path, stack: LazyFrames) -> tuple[float, float]:
    ends = np.array([(image.min(), image.max()) for image in map(stack.__getitem__, range(len(stack)))], float)
    if not np.isfinite(ends).all():
        raise ValueError(f"{path} has values that are NaN or infinite, which cannot be scored; set them to 0.")
    return ends.min(), ends.max()


def _against_truth(stack: LazyFrames, truth: LazyFrames, data_range: float) -> dict[str, float]:
    """nMAE, SSIM and PSNR of the whole stack. Slices are pooled, so an empty one does no harm."""
    means = np.zeros((len(stack), 4))
    for index in range(len(stack)):
        image, true = stack[index].astype(float), truth[index].astype(float)
        error = image - true
        similarity = 1 if stack is truth else metrics.ssim(image, true, data_range)
        means[index] = np.abs(error).mean(), np.abs(true).mean(), np.square(error).mean(), similarity
    error, size, square, similarity = means.mean(0)
    with np.errstate(divide="ignore", invalid="ignore"):
        return {"nMAE": error / size, "SSIM": similarity, "PSNR (dB)": 10 * np.log10(data_range**2 / square)}


def _median(values: list[Any]) -> float:
    return float(np.median(values)) if values else np.nan
