"""INSIDEnet as a solver's prior: few layers, whose shrinkage is set for each patch from a guide."""

import torch
from torch import nn

from denoisers.base import Guidance
from denoisers.insidenet import patches
from denoisers.insidenet.context import TRAITS, Context
from denoisers.insidenet.layers import Layers, Level, Stage
from denoisers.insidenet.transforms import bounded_exp, cosines, folded, haar, orthogonal

SCALES, LAYERS = 3, 3
GAIN = 0.4  # of what a scale removes, in the next finer one. So the prior is supple on broad patterns.


class Guided(nn.Module):
    """For a fixed guide it is averaged, whatever the weights, by the same proof as the ten-layer denoiser."""

    guidance = Guidance(averagedness=LAYERS / (LAYERS + 1), broad_stiffness=0.03)

    def __init__(self) -> None:
        super().__init__()
        shape, coarser = (SCALES, LAYERS, patches.SIZE**2), torch.arange(SCALES)[:, None, None]
        self.generators = nn.Parameter(0.012 * torch.randn(*shape, shape[-1]))
        self.log_guiding = nn.Parameter(torch.ones(shape) + 1.5 * coarser)
        first = torch.tensor([-1.6, -3.0])[:, None, None] + 1.2 * coarser[..., None, None]
        self.log_mixing = nn.Parameter(first + 0.5 * torch.randn(SCALES, LAYERS, 2, TRAITS, shape[-1]))
        self.context = Context(SCALES)

    def layers(self) -> list[Layers]:
        """For each scale. Training starts from wavelets for edges, cosines for texture, and wavelets a pixel over."""
        wavelets = haar(self.generators.device)
        shifted = wavelets.unflatten(1, (patches.SIZE, -1)).roll((1, 1), (1, 2)).flatten(1)
        transforms = orthogonal(self.generators) @ torch.stack([wavelets, cosines(wavelets.device), shifted])
        guiding = (transforms * bounded_exp(self.log_guiding)[..., None]).mT.float().contiguous()
        matrices, mixing = folded(transforms, torch.ones_like(self.log_guiding)), bounded_exp(self.log_mixing)
        return [Layers(each, None, *more) for each, *more in zip(matrices, guiding, mixing, strict=True)]

    def noise(
        self, stages: list[Stage], images: torch.Tensor, guide: torch.Tensor, source: torch.Tensor
    ) -> torch.Tensor:
        """What the stages take out of `images`. See `Denoiser.denoise_as_prior`; here all are in sigmas."""
        guides, rest = ([level.padded for level in Level.pyramid(each, SCALES)] for each in (guide, source - guide))
        levels = zip(Level.pyramid(images, SCALES), guides, self.context(guides, rest), strict=True)
        return Level.nested([level._replace(guide=a, traits=b) for level, a, b in levels], stages, GAIN)
