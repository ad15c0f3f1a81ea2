"""INSIDEnet's parameters, and its two ways of joining the scales. docs/insidenet.md has the proof of the guarantee."""

from abc import abstractmethod

import torch
import torch.nn.functional as F
from torch import nn

from denoisers.insidenet import migration, patches
from denoisers.insidenet.layers import Layers, Level, Stage, in_chunks, stages_for
from denoisers.insidenet.prior import GuidedPrior
from denoisers.insidenet.transforms import bounded_exp, cosines, folded, orthogonal
from denoisers.network import Network

SCALES, LAYERS, COEFFICIENTS = 4, 10, patches.SIZE**2
PAPER_SIGMA = 0.03  # the noise level, on the paper's images from 0 to 1, at which its constants are converted to sigmas


class INSIDEnet(Network):
    """Four scales of ten layers `p <- Q^T shrink(Q p)` on the patches of `image / sigma`, their means set aside."""

    alignment = 2**SCALES
    first_thresholds: tuple[float, ...]  # where training starts, for each scale

    def __init__(self) -> None:
        super().__init__()
        self.generators = nn.Parameter(0.012 * torch.randn(SCALES, LAYERS, COEFFICIENTS, COEFFICIENTS))
        self.log_thresholds = nn.Parameter(
            torch.tensor(self.first_thresholds).log()[:, None, None].repeat(1, LAYERS, COEFFICIENTS)
        )
        self._cached: dict[object, tuple[list[torch.Tensor], list[Layers]]] = {}

    def start_as_published(self) -> None:
        """Random transforms, and thresholds so low that nothing is removed, in place of the start near the DCT."""
        nn.init.normal_(self.generators)
        nn.init.constant_(self.log_thresholds, torch.tensor(1e-6 / PAPER_SIGMA).log().item())

    def transforms(self) -> torch.Tensor:
        """(scale, layer, coefficient, pixel), in float64: the Cayley transform of each generator, times the DCT."""
        return orthogonal(self.generators) @ cosines(self.generators.device)

    def thresholds(self) -> torch.Tensor:
        """(scale, layer, coefficient), in sigmas."""
        return bounded_exp(self.log_thresholds)

    @abstractmethod
    def layers(self) -> list[Layers]:
        """For each scale."""

    @abstractmethod
    def noise(self, stages: list[Stage], images: torch.Tensor) -> torch.Tensor:
        """What `stages`, one for this scale and each coarser one, take out of images that are in units of sigma."""

    def denoise(self, images: torch.Tensor, sigma: torch.Tensor) -> torch.Tensor:
        stages = stages_for(self._remembered(images.device), images, sigma)

        def denoised(part: torch.Tensor, level: torch.Tensor) -> torch.Tensor:
            return torch.addcmul(part, level, self.noise(stages, part / level), value=-1)

        result: torch.Tensor = in_chunks(denoised, images, sigma)
        return result

    def _remembered(self, device: torch.device) -> list[Layers]:
        """The layers, kept for as long as no gradient is wanted and the parameters are unchanged."""
        parameters = list(self.parameters(recurse=False))
        if torch.is_grad_enabled() and any(each.requires_grad for each in parameters):
            return self.layers()
        key = device, parameters[0].device
        old, layers = self._cached.get(key, ([], []))
        if not old or not all(map(torch.equal, old, parameters)):
            with torch.inference_mode(False), torch.no_grad():
                layers = [each.to(device) for each in self.layers()]
                self._cached[key] = [each.clone() for each in parameters], layers
        return layers


class NonexpansiveINSIDEnet(INSIDEnet):
    """Soft thresholds, and the patches' means as the next scale's image, so each scale has a subspace of its own."""

    name = "insidenet"
    averagedness = LAYERS / (LAYERS + 1)
    halo = 96
    memory = 35
    first_thresholds = (0.13, 0.013, 0.006, 0.003)

    def __init__(self) -> None:
        super().__init__()
        self.prior: GuidedPrior | None = None  # until weights are loaded

    def prepared_for(self, tensors: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        tensors = migration.with_prior(tensors)
        self.prior = GuidedPrior(migration.layout_of(tensors))
        return tensors

    def as_prior(self) -> GuidedPrior | None:
        return self.prior or self.holding(self.state_dict()).prior

    def layers(self) -> list[Layers]:
        return list(map(Layers, folded(self.transforms(), self.thresholds())))

    def noise(self, stages: list[Stage], images: torch.Tensor) -> torch.Tensor:
        return Level.nested(Level.pyramid(images, len(stages)), stages)


class GatedINSIDEnet(INSIDEnet):
    """The published model: a sigmoid gate, and a Gaussian pyramid whose scales are denoised in sequence."""

    name = "insidenet-gated"
    halo = 128
    memory = 55
    first_thresholds = (1.5, 0.5, 0.3, 0.2)

    def layers(self) -> list[Layers]:
        thresholds = self.thresholds()
        return list(map(Layers, folded(self.transforms(), thresholds), 100 * PAPER_SIGMA * thresholds))

    def noise(self, stages: list[Stage], images: torch.Tensor) -> torch.Tensor:
        noise = stages[0](Level.of(images))
        if not stages[1:]:
            return noise
        # Halving lowers the noise; the factor of 2 keeps it in the range that the gate's fixed steepness suits.
        coarse = 2 * F.avg_pool2d(_blur(images - noise), 2, ceil_mode=True)
        low = F.interpolate(self.noise(stages[1:], coarse)[:, None] / 2, scale_factor=2)
        return noise + _blur(low[:, 0, : images.shape[1], : images.shape[2]])


def _blur(images: torch.Tensor) -> torch.Tensor:
    side = 0.19697  # a 3-tap Gaussian with a standard deviation of 0.667
    wide = F.pad(images[:, None], (1, 1, 1, 1), mode="replicate")[:, 0]
    wide = torch.lerp(wide[:, 1:-1], (wide[:, :-2] + wide[:, 2:]) / 2, 2 * side)
    return torch.lerp(wide[..., 1:-1], (wide[..., :-2] + wide[..., 2:]) / 2, 2 * side)
