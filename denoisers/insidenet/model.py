"""INSIDEnet's parameters, and its two ways of joining the scales. docs/insidenet.md has the proof of the guarantee."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import nn

from denoisers.base import Guidance
from denoisers.insidenet import patches
from denoisers.insidenet.context import TRAITS
from denoisers.insidenet.guided import Guided
from denoisers.insidenet.layers import Layers, Level, Stage, removed, removed_fused
from denoisers.insidenet.transforms import bounded_exp, cosines, folded, orthogonal
from denoisers.network import Network

SCALES, LAYERS, COEFFICIENTS = 4, 10, patches.SIZE**2
PAPER_SIGMA = 0.03  # the noise level, on the paper's images from 0 to 1, at which its constants are converted to sigmas
CPU_CHUNK, GPU_CHUNK = 2**19, 2**22  # pixels in one pass over a stack of images


class INSIDEnet(Network):
    """Four scales of ten layers `p <- Q^T shrink(Q p)` on the patches of `image / sigma`, their means set aside."""

    alignment = 2**SCALES
    first_thresholds: tuple[float, ...]  # where training starts, for each scale

    def __init__(self) -> None:
        super().__init__()
        self.generators = nn.Parameter(0.012 * torch.randn(SCALES, LAYERS, COEFFICIENTS, COEFFICIENTS))
        self.log_thresholds = nn.Parameter(_per_coefficient(self.first_thresholds))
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
        return _run(self.noise, self._remembered(self.layers, self, images.device), sigma, images)

    def _remembered(self, make: Callable[[], list[Layers]], owner: nn.Module, device: torch.device) -> list[Layers]:
        """`make()`, kept for as long as no gradient is wanted and the owner's parameters are unchanged."""
        parameters = list(owner.parameters(recurse=False))
        if torch.is_grad_enabled() and any(each.requires_grad for each in parameters):
            return make()
        key = make.__qualname__, device, parameters[0].device
        old, layers = self._cached.get(key, ([], []))
        if not old or not all(map(torch.equal, old, parameters)):
            with torch.inference_mode(False), torch.no_grad():
                layers = [each.to(device) for each in make()]
                self._cached[key] = [each.clone() for each in parameters], layers
        return layers


class NonexpansiveINSIDEnet(INSIDEnet):
    """Soft thresholds, and the patches' means as the next scale's image, so each scale has a subspace of its own.

    Weights that were trained through a solver hold a `prior`. Without one, a guide lowers the ten layers' thresholds.
    """

    name = "insidenet"
    averagedness = LAYERS / (LAYERS + 1)
    halo = 96
    memory = 35
    first_thresholds = (0.13, 0.013, 0.006, 0.003)

    def __init__(self) -> None:
        super().__init__()
        self.prior: Guided | None = None
        self.log_prior_extras = nn.Buffer(_per_coefficient((0.1, 0.02, 0.01, 0.005)))  # added to the thresholds
        self.log_guide_scales = nn.Buffer(_per_coefficient((0.3, 0.15, 0.1, 0.05)))  # such a guide halves a threshold

    @property
    def guidance(self) -> Guidance:  # type: ignore[override]
        return Guidance(self.averagedness) if self.prior is None else self.prior.guidance

    def make_room_for(self, tensors: dict[str, torch.Tensor]) -> None:
        if self.prior is None and any(key.startswith("prior.") for key in tensors):
            self.prior = Guided()

    def layers(self) -> list[Layers]:
        return list(map(Layers, folded(self.transforms(), self.thresholds())))

    def noise(self, stages: list[Stage], images: torch.Tensor) -> torch.Tensor:
        return Level.nested(Level.pyramid(images, len(stages)), stages)

    def denoise_as_prior(
        self, images: torch.Tensor, sigma: torch.Tensor, guide: torch.Tensor, source: torch.Tensor
    ) -> torch.Tensor:
        if self.prior is None:
            layers = self._remembered(self._guided_layers, self, images.device)
            return _run(self._guided_noise, layers, sigma, images, guide)
        self.prior.context.to(images.device)
        layers = self._remembered(self.prior.layers, self.prior, images.device)
        return _run(self.prior.noise, layers, sigma, images, guide, source)

    def _guided_layers(self) -> list[Layers]:
        transforms = self.transforms()
        extras, scales = bounded_exp(self.log_prior_extras), bounded_exp(self.log_guide_scales)
        guiding = (transforms / scales[..., None]).mT.float().contiguous()
        mixing = guiding.new_zeros(LAYERS, 2, TRAITS, COEFFICIENTS)
        mixing[:, 0, 0] = 1
        matrices = folded(transforms, self.thresholds() + extras)
        return [Layers(each, None, leading, mixing) for each, leading in zip(matrices, guiding, strict=True)]

    def _guided_noise(self, stages: list[Stage], images: torch.Tensor, guide: torch.Tensor) -> torch.Tensor:
        levels = [
            level._replace(guide=leading.padded, traits=images.new_ones(*level.offsets.shape, TRAITS))
            for level, leading in zip(Level.pyramid(images, SCALES), Level.pyramid(guide, SCALES), strict=True)
        ]
        return Level.nested(levels, stages)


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


def _run(
    noise: Callable[..., torch.Tensor], layers: list[Layers], sigma: torch.Tensor, *stacks: torch.Tensor
) -> torch.Tensor:
    """The first stack less its noise, a chunk at a time."""
    images = stacks[0]
    tracked = torch.is_grad_enabled() and any(each.requires_grad for each in (*stacks, sigma, layers[0].matrices))
    stages = [partial(removed if tracked else removed_fused, each.to(images.device)) for each in layers]
    count, results = max(1, (CPU_CHUNK if images.is_cpu else GPU_CHUNK) // images[0].numel()), []
    for level, *parts in zip(*(each.split(count) for each in (sigma, *stacks)), strict=True):
        results.append(torch.addcmul(parts[0], level, noise(stages, *(each / level for each in parts)), value=-1))
    return torch.cat(results) if len(results) > 1 else results[0]


def _per_coefficient(by_scale: tuple[float, ...]) -> torch.Tensor:
    """The logarithms of sizes in sigmas, shaped (scale, layer, coefficient)."""
    return torch.tensor(by_scale).log()[:, None, None].repeat(1, LAYERS, COEFFICIENTS)


def _blur(images: torch.Tensor) -> torch.Tensor:
    side = 0.19697  # a 3-tap Gaussian with a standard deviation of 0.667
    wide = F.pad(images[:, None], (1, 1, 1, 1), mode="replicate")[:, 0]
    wide = torch.lerp(wide[:, 1:-1], (wide[:, :-2] + wide[:, 2:]) / 2, 2 * side)
    return torch.lerp(wide[..., 1:-1], (wide[..., :-2] + wide[..., 2:]) / 2, 2 * side)
