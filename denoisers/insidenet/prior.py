"""INSIDEnet as a solver's prior: few layers, whose shrinkage is set for each patch before the iterations start.

It first shrinks the differences between adjacent slices, and then each slice itself. For fixed features both maps are
averaged, whatever the weights; docs/insidenet.md has the proof.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import nn

from denoisers.insidenet import patches
from denoisers.insidenet.context import FEATURES, Context, Limits
from denoisers.insidenet.layers import Layers, Level, in_chunks, stages_for
from denoisers.insidenet.transforms import BASES, bounded_exp, folded, orthogonal


class Layout(NamedTuple):
    """The shape of a `Shrinkage`."""

    scales: int
    bases: tuple[str, ...]  # for each layer, the transform from which training starts
    limits: tuple[Limits, ...]  # for each image that the context sees
    width: int
    gain: float  # of what a scale removes, in the next finer one. Below 1, the prior is supple on broad patterns.


WITHIN = Layout(3, ("haar", "cosines", "shifted haar"), (Limits(0.02, 30), *[Limits(0.02, 10)] * 2), 40, 0.4)
BETWEEN = Layout(3, ("cosines",), (*WITHIN.limits, WITHIN.limits[0]), 24, 0.4)  # it also sees the two slices' mean


class Shrinkage(nn.Module):
    """Layers of orthogonal transform and shrinkage at each scale, and the network that sets the shrinkage."""

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.layout, coarser = layout, torch.arange(layout.scales)[:, None, None]
        shape = (layout.scales, len(layout.bases), patches.SIZE**2)
        self.generators = nn.Parameter(0.012 * torch.randn(*shape, shape[-1]))
        self.log_guiding = nn.Parameter(torch.ones(shape) + 1.5 * coarser)
        first = torch.tensor([-1.6, -3.0])[:, None, None] + 1.2 * coarser[..., None, None]
        self.log_mixing = nn.Parameter(first + 0.5 * torch.randn(*shape[:2], 2, FEATURES, shape[-1]))
        self.context = Context(layout.scales, layout.limits, layout.width)

    def layers(self, strength: float = 1.0) -> list[Layers]:
        """For each scale. `strength` multiplies the penalty whose prox each layer is."""
        bases = torch.stack([BASES[name](self.generators.device) for name in self.layout.bases])
        transforms = orthogonal(self.generators) @ bases
        guiding = (transforms * bounded_exp(self.log_guiding)[..., None] / strength).mT.float().contiguous()
        mixing = bounded_exp(self.log_mixing) / self.log_mixing.new_tensor([strength, 1])[:, None, None]
        matrices = folded(transforms, torch.ones_like(self.log_guiding))
        return [Layers(each, None, *more) for each, *more in zip(matrices, guiding, mixing, strict=True)]

    def log_features(
        self, images: Sequence[torch.Tensor], facts: torch.Tensor, neighbours: Sequence[torch.Tensor] = ()
    ) -> list[torch.Tensor]:
        return self.context([self._padded(each) for each in images], facts, neighbours)

    def removed(
        self,
        layers: list[Layers],
        images: torch.Tensor,
        sigma: torch.Tensor,
        guide: torch.Tensor,
        *features: torch.Tensor,
    ) -> torch.Tensor:
        """What the layers take out of (image, y, x)."""
        levels = zip(Level.pyramid(images / sigma, len(layers)), self._padded(guide / sigma), features, strict=True)
        guided = [level._replace(guide=leading, features=kinds) for level, leading, kinds in levels]
        return sigma * Level.nested(guided, stages_for(layers, images, guide, *features), self.layout.gain)

    def _padded(self, images: torch.Tensor) -> list[torch.Tensor]:
        return [level.padded for level in Level.pyramid(images, self.layout.scales)]


class GuidedPrior(nn.Module):
    """See `denoisers.base.Guided`. A pair of slices has its features at the place of the first."""

    def __init__(self, layout: Layout = WITHIN) -> None:
        super().__init__()
        self.within, self.between = Shrinkage(layout), Shrinkage(BETWEEN)
        self.broad_stiffness = 0.03 if layout.gain < 1 else 1.0

    def averagedness(self, coupled: bool) -> float:
        count = len(self.within.layout.bases) + coupled * len(self.between.layout.bases)
        return count / (count + 1)

    def features(
        self,
        guide: torch.Tensor,
        gradient: torch.Tensor,
        noise: torch.Tensor,
        sigma: torch.Tensor,
        facts: torch.Tensor,
        coupled: bool,
    ) -> tuple[torch.Tensor, ...]:
        self.to(guide.device)
        slices, facts = guide.shape[:-2], facts[..., None, :]
        between: Sequence[torch.Tensor] = ()
        if coupled:
            pairs = [_stack(_following(each)) for each in (guide, gradient, noise, sigma, facts.flatten(-3, -2))]
            between = in_chunks(self._of_pairs, *map(_stack, (guide, gradient, noise, sigma)), *pairs)
            between = [each.unflatten(0, slices) for each in between]
        given = (*map(_stack, (guide, gradient, noise, sigma)), facts.flatten(0, -4))
        within = in_chunks(self._of_slices, *given, *(_of_both_sides(each).flatten(0, -4) for each in between))
        return tuple(each.exp() for each in (*(each.unflatten(0, slices) for each in within), *between))

    def denoiser(self, strength: float, coupled: bool) -> Callable[..., torch.Tensor]:
        within, between = (partial(each.removed, each.layers(strength)) for each in (self.within, self.between))

        def denoise(
            volume: torch.Tensor, sigma: torch.Tensor, guide: torch.Tensor, *features: torch.Tensor
        ) -> torch.Tensor:
            scales = min(self.within.layout.scales, min(volume.shape[-2:]).bit_length())
            if coupled and volume.shape[-3] > 1:
                halves = (
                    volume.diff(dim=-3) / 2,
                    (sigma + _following(sigma))[..., :-1, :, :] / 2,
                    guide.diff(dim=-3) / 2,
                )
                kinds = (each[..., :-1, :, :, :].flatten(0, -4) for each in features[scales:])
                removed = in_chunks(between, *map(_stack, halves), *kinds).reshape(halves[0].shape)
                volume = volume.add(F.pad(removed, (0, 0, 0, 0, 1, 1)).diff(dim=-3), alpha=0.5)
            kinds = (each.flatten(0, -4) for each in features[:scales])
            return volume - in_chunks(within, *map(_stack, (volume, sigma, guide)), *kinds).reshape(volume.shape)

        return denoise

    def _of_pairs(self, *both: torch.Tensor) -> list[torch.Tensor]:
        (*first, sigma), (*second, other_sigma, facts) = both[:4], both[4:]
        twice = sigma + other_sigma
        images = [(b - a) / twice for a, b in zip(first, second, strict=True)] + [(first[0] + second[0]) / twice]
        return self.between.log_features(images, facts[:, None])

    def _of_slices(self, *given: torch.Tensor) -> list[torch.Tensor]:
        *images, sigma, facts = given[:5]
        return self.within.log_features([each / sigma for each in images], facts, given[5:])


def _stack(volumes: torch.Tensor) -> torch.Tensor:
    return volumes.flatten(0, -3)


def _following(volumes: torch.Tensor) -> torch.Tensor:
    """Each slice's successor; the last is its own."""
    return torch.cat([volumes[..., 1:, :, :], volumes[..., -1:, :, :]], -3)


def _of_both_sides(log_features: torch.Tensor) -> torch.Tensor:
    """For each slice, the sum over the pairs that it is in, of their features and of a 1."""
    pairs = F.pad(F.pad(0.2 * log_features[..., :-1, :, :, :], (0, 1), value=0.5), (0, 0, 0, 0, 0, 0, 1, 1))
    return pairs[..., 1:, :, :, :] + pairs[..., :-1, :, :, :]
