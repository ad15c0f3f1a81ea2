"""`--post noise2inverse`: the pairs of slices that it learns from."""

import math
from collections.abc import Callable

import numpy as np
import torch

from denoisers.noise2inverse import Noise2Inverse
from operators.fbp import fbp
from operators.geometry import CircularGeometry
from operators.linear import Operator
from pnp.config import Config
from pnp.preprocess.region import around_circle
from pnp.solvers.solve import Result

SPLITS = 4  # interleaved sets of views; one is the target, and the others make the input
SOLVED = 2  # of them, where each input costs a solve
PIXELS = 2**23  # of the slices that are kept from each reconstruction
LEARNT_FROM = 2**22  # voxels that are reconstructed for it
MEMORY = 48  # bytes for each of those, besides reconstructing them

Solve = Callable[[Operator, torch.Tensor, torch.Tensor], Result]  # from an operator, its values and their weights


def training_slices(every: range, middle: int, area: int) -> range:
    """Those about `middle` that it learns from, if a slice has this area."""
    height = min(max(LEARNT_FROM // area, 1), len(every))
    return every[int(np.clip(middle - height // 2, 0, len(every) - height)) :][:height]


def fit_post(
    start: Noise2Inverse, A: Operator, values: torch.Tensor, weights: torch.Tensor, config: Config, solve: Solve
) -> Noise2Inverse:
    """A denoiser for what FBP or `solve`, as `config` says, makes of the scan. `A` and `values` may be a slab of it."""
    geometry, (slices, height, width) = A.geometry, A.grid.shape
    assert isinstance(geometry, CircularGeometry)
    if geometry.views < 2 * SPLITS:
        raise ValueError(f"noise2inverse needs {2 * SPLITS} views, but there are {geometry.views}; use another --post.")
    order = around_circle(geometry.angles)[0]
    kept = slice(None, None, math.ceil(slices * height * width / PIXELS))

    def part(views: np.ndarray) -> tuple[Operator, torch.Tensor]:
        return A.on(geometry=geometry.select(views=views)), values[torch.from_numpy(views)]

    splits = [order[first::SPLITS].copy() for first in range(SPLITS)]
    targets = torch.stack([fbp(*part(views), config.window)[kept].clone() for views in splits])
    if config.method == "fbp":
        inputs = (targets.sum(0) - targets) / (SPLITS - 1)
    else:
        others = [np.setdiff1d(order, views) for views in splits[:SOLVED]]
        inputs = torch.stack([solve(*part(views), weights[views]).volume[kept].clone() for views in others])
    # Two inputs differ in one split of their SPLITS - 1.
    sigma = _rms(inputs[0] - inputs[1]) * math.sqrt((SPLITS - 1) / 2)
    model = start.fitted(inputs.flatten(0, 1), targets[: len(inputs)].flatten(0, 1), sigma, config.noise2inverse_steps)
    # All the views give less noise, and none of the splits' streaks. Even less odd views shows how much is left.
    whole, split = (targets[::2] - targets[1::2]).mean(0) / 2, (targets[0] - targets[1]) / math.sqrt(2 * (SPLITS - 1))
    model.sigma = sigma and sigma * _rms(whole) / _rms(split)
    return model


def _rms(values: torch.Tensor) -> float:
    return float(values.square().mean().sqrt())
