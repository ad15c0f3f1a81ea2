"""The default: fixed filters that cannot see the pixel they predict, mixed at each pixel by a small network.

Blindness is built in, so every pixel gives a loss and prediction sees what training saw. The filters cover the pixel's
own view with a hole, and the nearest views without. Whatever pools over pixels sees those other views only.
"""

from collections.abc import Iterator
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import nn

from denoisers.noise2self.detector import DetectorNoise
from denoisers.noise2self.recipe import Method, Recipe
from denoisers.training import descend, draw_corners, reduced_precision, windows

VIEWS = 3  # on each side
REACH = 6  # of the filters, in pixels
# Gaussians: the standard deviations along and across a line, and its angle from the rows in degrees.
SHAPES = ((3.5, 3.5, 0), (1.5, 1.5, 0), (0.7, 0.7, 0), (3, 0.7, 0), (3, 0.7, 45), (3, 0.7, 90), (3, 0.7, 135))
FILTERS = len(SHAPES) + 1  # the last is the hole itself
OTHERS = VIEWS * FILTERS  # the features that come from other views; they come first
FEATURES = OTHERS + FILTERS  # the first (the base less itself) and the last (the hole) are zero
CELL = 4  # pixels a side that share their context
# Without it the blend is the best for each view. But backprojection adds up lost detail and averages noise away, so
# where the prediction's error nears the noise, the volume is better with the measured pixel.
# Blurred noise averages away less, so it gets less caution.
CAUTION = 12
RUN, POOL, REUSE = 4, 8, 2  # adjacent views cut together; batches filtered together; how often those are shuffled


class Crops(NamedTuple):
    """Each is (crop, row, column)."""

    features: torch.Tensor  # with a last axis of FEATURES; in standard deviations of the noise, relative to `base`
    base: torch.Tensor  # the adjacent views, stabilised and smoothed
    measured: torch.Tensor
    beam: torch.Tensor


class GatedFilters(Method):
    """Predicts each pixel's mean and how unsure that is, and blends the mean with the measured pixel accordingly."""

    default = Recipe(batch=32, crop=32, learning_rate=0.01, momentum=0.9, channels=32, blocks=1)
    halo = 24
    alignment = CELL
    filters: torch.Tensor
    whitening: torch.Tensor
    linear: torch.Tensor

    def __init__(self, recipe: Recipe, radius: tuple[int, int]) -> None:
        super().__init__(recipe, radius)
        self.register_buffer("filters", _filters(radius), persistent=False)
        self.register_buffer("whitening", torch.eye(FEATURES))  # triangular: OTHERS stay free of the pixel's view
        self.register_buffer("linear", torch.zeros(FEATURES))  # the best filter for all pixels, where training starts
        width = recipe.channels
        self.context = nn.Sequential(
            nn.Conv2d(OTHERS + 1, width, 1),
            nn.ReLU(),
            nn.AvgPool2d(2, ceil_mode=True),
            nn.Conv2d(width, width, 3, padding=1),
            nn.ReLU(),
            nn.Conv2d(width, width, 3, padding=1),
        )
        self.first = nn.Linear(FEATURES, width)
        self.blocks = nn.ModuleList(nn.Linear(width, width) for _ in range(recipe.blocks))
        self.gates, self.last = nn.Linear(width, FEATURES), nn.Linear(width, 2)
        for parameter in (*self.gates.parameters(), *self.last.parameters()):
            nn.init.zeros_(parameter)

    def forward(self, crops: Crops, noise: DetectorNoise) -> tuple[torch.Tensor, torch.Tensor]:
        """The blind mean, and the variance of its error over that of the noise."""
        features, (rows, columns) = crops.features, crops.base.shape[1:]
        base, beam = crops.base[:, ::2, ::2], crops.beam[:, ::2, ::2]
        graininess = noise.gain / (noise.variance(noise.restore(base, beam), beam) * beam**2 + noise.gain**2).sqrt()
        others = torch.cat([_squashed(features[:, ::2, ::2, :OTHERS]), (graininess[..., None] + 0.01).log() / 3], -1)
        features = features.flatten(0, 2)  # on more axes a layer gives a view, whose change in place autograd copies
        own = _squashed(features)
        with reduced_precision(features.device):
            context = F.interpolate(self.context(others.permute(0, 3, 1, 2)), scale_factor=CELL, mode="bilinear")
            hidden = self.first(own).add_(context.permute(0, 2, 3, 1)[:, :rows, :columns].flatten(0, 2)).relu_()
            for block in self.blocks:
                hidden = hidden + block(hidden).relu_()
            gates, last = self.gates(hidden), self.last(hidden).float()
        step = features @ self.linear + 0.05 * ((gates * features).sum(-1) + last[:, 0])
        doubt = (last[:, 1] + own[:, 0] - 3).clamp(-12, 20).exp()
        step, doubt = step.view_as(crops.base), doubt.view_as(crops.base)
        return noise.restore(crops.base + step * noise.unit(crops.beam), crops.beam), doubt

    def learn(self, frames: torch.Tensor, beam: torch.Tensor, noise: DetectorNoise) -> None:
        steps, crop = self.recipe.plan(frames.shape)
        size, generator = (1, min(RUN, frames.shape[1]), *crop), torch.Generator().manual_seed(0)
        runs, pools = -(-POOL * self.recipe.batch // size[1]), -(-steps // (POOL * REUSE))
        corners = draw_corners(frames.shape, size, (pools + 2) * runs, generator).to(frames.device)

        def pooled(part: torch.Tensor) -> Crops:
            return Crops(*map(torch.cat, zip(*self._cut(frames, beam, noise, part, size), strict=True)))

        self._start(pooled(corners[: 2 * runs]), noise)
        orders = torch.rand(REUSE, runs * size[1], generator=generator).argsort(1).to(frames.device)

        def losses() -> Iterator[torch.Tensor]:
            for part in corners[2 * runs :].split(runs):
                pool = pooled(part)
                for chosen in orders.flatten().split(self.recipe.batch):
                    crops = Crops(*(each.index_select(0, chosen) for each in pool))
                    mean, doubt = self(crops, noise)
                    # On the counts, with blind weights only: the minimum is then their mean, however few they are.
                    misfit = (crops.measured - mean).square() / noise.variance(mean.detach(), crops.beam)
                    yield (misfit / (1 + doubt) + doubt.log1p()).mean()

        descend(self, losses(), steps, {"": self.recipe.learning_rate}, self.recipe.momentum)

    def predict(self, frames: torch.Tensor, beam: torch.Tensor, noise: DetectorNoise, views: range) -> torch.Tensor:
        corners = torch.zeros(len(frames), 4, dtype=torch.long, device=frames.device)
        corners[:, 0], corners[:, 1] = torch.arange(len(frames), device=frames.device), views.start
        parts = []
        for crops in self._cut(frames, beam, noise, corners, (1, len(views), *frames.shape[2:])):
            mean, doubt = self(crops, noise)
            # Where the network is surer than the pixels round about bear out, as on an unfamiliar scan, they decide.
            misfit = (crops.measured - mean).square() / noise.variance(mean, crops.beam)
            seen = misfit[:, None]
            for window, padding in (((1, 7), (0, 3)), ((7, 1), (3, 0))):
                seen = F.avg_pool2d(seen, window, 1, padding, count_include_pad=False)
            doubt = doubt.maximum(seen[:, 0] / 1.6 - 1)
            parts.append(crops.measured.lerp(mean, 1 / (1 + doubt + CAUTION / (1 + min(self.radius)) ** 2 * doubt**2)))
        return torch.stack(parts, 1)

    def _cut(
        self,
        frames: torch.Tensor,
        beam: torch.Tensor,
        noise: DetectorNoise,
        corners: torch.Tensor,
        size: tuple[int, ...],
    ) -> Iterator[Crops]:
        """The first view of every window of the frames, then the second, and so on."""
        (_, views, rows, columns), run = frames.shape, size[1]
        series, view, row, column = windows(corners, (1, run + 2 * VIEWS, size[2] + 2 * REACH, size[3] + 2 * REACH))
        view, row, column = view - VIEWS, row - REACH, column - REACH
        inside = ((row >= 0) & (row < rows) & (column >= 0) & (column < columns))[:, 0]
        # Past the ends, near views stand in. Mirroring would make some views their own neighbours.
        view = torch.where(view < 0, view + VIEWS + 1, torch.where(view >= views, view - VIEWS - 1, view))
        row, column = row.clamp(0, rows - 1), column.clamp(0, columns - 1)
        values = frames[series, view.clamp(0, views - 1), row, column][:, 0]
        # With the mask as one more view, each filter can be normalised to what lies on the detector.
        stack = torch.cat([noise.stabilise(values) * inside, inside], 1)
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):  # the signal can be a thousand times the noise
            filtered = F.conv2d(stack.flatten(0, 1)[..., None].permute(0, 3, 1, 2), self.filters)
        filtered = filtered.permute(0, 2, 3, 1).unflatten(0, stack.shape[:2])
        inner = (..., slice(REACH, -REACH), slice(REACH, -REACH))
        beams = beam[series, 0, row, column][:, 0, 0][inner]
        filtered, unit = filtered[:, :-1].div_(filtered[:, -1:] + 1e-20), noise.unit(beams)[..., None]
        for own in range(VIEWS, VIEWS + run):
            pairs = [filtered[:, own - by].lerp(filtered[:, own + by], 0.5) for by in range(1, VIEWS + 1)]
            features = torch.cat([*pairs, filtered[:, own]], -1)
            if views <= VIEWS:
                features[..., :OTHERS] = 0
            base = features[..., 0].clone()
            features[..., -1] = base
            features = features.sub_(base[..., None]).div_(unit) @ self.whitening
            yield Crops(features, base, values[:, own][inner], beams)

    def _start(self, crops: Crops, noise: DetectorNoise) -> None:
        """Whiten the features and solve for the best linear filter. Edges are few and large, so they count less."""
        target = (noise.stabilise(crops.measured) - crops.base) / noise.unit(crops.beam)
        samples = torch.cat([crops.features.flatten(0, 2), target.reshape(-1, 1)], 1)[::5].cpu().double()
        weights, identity = torch.ones_like(samples[:, :1]), torch.eye(FEATURES + 1, dtype=samples.dtype)
        for _ in range(6):
            gram = samples.T @ (weights * samples) / weights.sum()
            factor = torch.linalg.cholesky(gram + (1e-4 + 1e-10 * gram.trace()) * identity)
            whitening = torch.linalg.solve_triangular(factor, identity, upper=False).T[:-1, :-1].triu()
            weights = 1 / (1 + (samples[:, :-1] @ whitening).square().mean(1, keepdim=True))
        self.whitening.copy_(whitening)
        self.linear.copy_(factor[-1, :-1])


def _squashed(features: torch.Tensor) -> torch.Tensor:
    """The features at a bounded size. The first, which was zero, is the logarithm of the size that they had."""
    size = 1 + torch.linalg.vector_norm(features, dim=-1).square() / features.shape[-1]
    result = features * size.rsqrt()[..., None]
    result[..., 0] = size.log()
    return result


def _filters(radius: tuple[int, int]) -> torch.Tensor:
    """(filter, 1, row, column), positive, at any scale."""
    offsets = torch.arange(-REACH, REACH + 1.0)
    y, x = torch.meshgrid(offsets, offsets, indexing="ij")
    along, across, degrees = torch.tensor(SHAPES).T[..., None, None]
    cos, sin = degrees.deg2rad().cos(), degrees.deg2rad().sin()
    exponents = (((x * cos + y * sin) / along) ** 2 + ((y * cos - x * sin) / across) ** 2) / 2
    hole = (y.abs() <= radius[0]) & (x.abs() <= radius[1])
    exponents -= exponents[:, ~hole].amin(1)[:, None, None]
    inner = (y / (radius[0] + 1)) ** 2 + (x / (radius[1] + 1)) ** 2
    filters = torch.cat([torch.exp(-exponents.clamp(0, 20)) * ~hole, (torch.exp(-4 * inner) * hole)[None]])
    return filters[:, None]
