"""INSIDEnet's parameters, and its two ways of joining the scales. docs/insidenet.md has the proof of the guarantee."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial

import torch
import torch.nn.functional as F
from torch import nn

from denoisers.insidenet import patches
from denoisers.insidenet.layers import Layers, Level, removed, removed_fused
from denoisers.network import Network

SCALES, LAYERS, COEFFICIENTS = 4, 10, patches.SIZE**2
PAPER_SIGMA = 0.03  # the noise level, on the paper's images from 0 to 1, at which its constants are converted to sigmas
CHUNK = 2**22  # pixels in one pass over a stack of images

Stage = Callable[[Level], torch.Tensor]  # what one scale takes out of its images


class INSIDEnet(Network):
    """Four scales of ten layers `p <- Q^T shrink(Q p)` on the patches of `image / sigma`, their means set aside."""

    alignment = 2**SCALES
    first_thresholds: tuple[float, ...]  # where training starts, for each scale

    def __init__(self) -> None:
        super().__init__()
        self.generators = nn.Parameter(0.012 * torch.randn(SCALES, LAYERS, COEFFICIENTS, COEFFICIENTS))
        self.log_thresholds = _per_coefficient(self.first_thresholds)
        self._cached: tuple[object, list[torch.Tensor], list[list[Layers]]] = (None, [], [])

    def start_as_published(self) -> None:
        """Random transforms, and thresholds so low that nothing is removed, in place of the start near the DCT."""
        nn.init.normal_(self.generators)
        nn.init.constant_(self.log_thresholds, torch.tensor(1e-6 / PAPER_SIGMA).log().item())

    def transforms(self) -> torch.Tensor:
        """(scale, layer, coefficient, pixel), in float64: the Cayley transform of each generator, times the DCT."""
        skew = (self.generators - self.generators.mT).double()
        identity = torch.eye(COEFFICIENTS, dtype=skew.dtype, device=skew.device)
        cayley = identity - 2 * _inverse(skew + identity)  # (A - I)(A + I)^-1
        index = torch.arange(patches.SIZE, dtype=skew.dtype, device=skew.device)
        cosines = F.normalize(torch.cos(torch.pi * index[:, None] * (index + 0.5) / patches.SIZE))
        return cayley @ torch.kron(cosines, cosines)

    def thresholds(self) -> torch.Tensor:
        """(scale, layer, coefficient), in sigmas."""
        return _bounded_exp(self.log_thresholds)

    @abstractmethod
    def layers(self) -> list[list[Layers]]:
        """For each way in which the network is used, denoising first, each scale's layers."""

    @abstractmethod
    def noise(self, images: torch.Tensor, guide: torch.Tensor, stages: list[Stage]) -> torch.Tensor:
        """What `stages`, one for this scale and each coarser one, take out of images that are in units of sigma."""

    def denoise(self, images: torch.Tensor, sigma: torch.Tensor) -> torch.Tensor:
        return self.run(self.current_layers(images.device)[0], images, sigma, images)

    def run(self, layers: list[Layers], images: torch.Tensor, sigma: torch.Tensor, guide: torch.Tensor) -> torch.Tensor:
        """Pass images through one entry of `layers()`."""
        tracked = torch.is_grad_enabled() and any(x.requires_grad for x in (images, sigma, guide, layers[0].matrices))
        stages: list[Stage] = [partial(removed if tracked else removed_fused, x.to(images.device)) for x in layers]
        count, results = max(1, CHUNK // images[0].numel()), []
        for part, level, leading in zip(*(each.split(count) for each in (images, sigma, guide)), strict=True):
            scaled = part / level
            noise = self.noise(scaled, scaled if layers[0].guiding is None else leading / level, stages)
            results.append(torch.addcmul(part, level, noise, value=-1))
        return torch.cat(results) if len(results) > 1 else results[0]

    def current_layers(self, device: torch.device) -> list[list[Layers]]:
        """`layers()` on `device`, remembered for as long as the parameters are frozen and unchanged."""
        now = list(self.parameters())
        if any(each.requires_grad for each in now):
            return self.layers()
        key, (old_key, old, layers) = (device, now[0].device), self._cached
        if key != old_key or not all(map(torch.equal, old, now)):
            with torch.inference_mode(False):
                layers = [[each.to(device) for each in scales] for scales in self.layers()]
                self._cached = key, [each.clone() for each in now], layers
        return layers


class NonexpansiveINSIDEnet(INSIDEnet):
    """Soft thresholds, and the patches' means as the next scale's image, so each scale has a subspace of its own.

    As a prior it has thresholds of its own, which fall where the guide has a strong coefficient.
    """

    name = "insidenet"
    averagedness = LAYERS / (LAYERS + 1)
    guided = True
    halo = 96
    first_thresholds = (0.13, 0.013, 0.006, 0.003)

    def __init__(self) -> None:
        super().__init__()
        self.log_prior_extras = _per_coefficient((0.1, 0.02, 0.01, 0.005))  # added to the thresholds
        self.log_guide_scales = _per_coefficient((0.3, 0.15, 0.1, 0.05))  # a guide this strong halves a threshold

    def layers(self) -> list[list[Layers]]:
        transforms = self.transforms()
        plain = _folded(transforms, self.thresholds())
        prior = _folded(transforms, self.thresholds() + _bounded_exp(self.log_prior_extras))
        guiding = (transforms / _bounded_exp(self.log_guide_scales)[..., None]).mT.float().contiguous()
        return [list(map(Layers, plain)), [Layers(a, guiding=b) for a, b in zip(prior, guiding, strict=True)]]

    def denoise_as_prior(self, images: torch.Tensor, sigma: torch.Tensor, guide: torch.Tensor) -> torch.Tensor:
        return self.run(self.current_layers(images.device)[1], images, sigma, guide)

    def noise(self, images: torch.Tensor, guide: torch.Tensor, stages: list[Stage]) -> torch.Tensor:
        height, width = images.shape[1:]
        padded = patches.pad(images)
        level = Level(images.shape, padded, padded if guide is images else patches.pad(guide), _no_offsets(images))
        if stages[1:] and min(height, width) > 1:
            whole = (slice(None), slice(height // 2), slice(width // 2))  # a patch that counts half keeps its mean
            coarse = patches.means(padded)[whole]
            coarse_guide = coarse if guide is images else patches.means(level.guide)[whole]
            level.offsets[whole] = self.noise(coarse, coarse_guide, stages[1:])
        return stages[0](level)


class GatedINSIDEnet(INSIDEnet):
    """The published model: a sigmoid gate, and a Gaussian pyramid whose scales are denoised in sequence."""

    name = "insidenet-gated"
    halo = 128
    first_thresholds = (1.5, 0.5, 0.3, 0.2)

    def layers(self) -> list[list[Layers]]:
        thresholds = self.thresholds()
        return [list(map(Layers, _folded(self.transforms(), thresholds), 100 * PAPER_SIGMA * thresholds))]

    def noise(self, images: torch.Tensor, guide: torch.Tensor, stages: list[Stage]) -> torch.Tensor:
        padded = patches.pad(images)
        noise = stages[0](Level(images.shape, padded, padded, _no_offsets(images)))
        if not stages[1:]:
            return noise
        # Halving lowers the noise; the factor of 2 keeps it in the range that the gate's fixed steepness suits.
        coarse = 2 * F.avg_pool2d(_blur(images - noise), 2, ceil_mode=True)
        low = F.interpolate(self.noise(coarse, coarse, stages[1:])[:, None] / 2, scale_factor=2)
        return noise + _blur(low[:, 0, : images.shape[1], : images.shape[2]])


def _inverse(matrices: torch.Tensor) -> torch.Tensor:
    """Of matrices whose singular values are at least 1."""
    if not (matrices.is_cuda and torch.cuda.is_current_stream_capturing()):
        return torch.linalg.inv(matrices)
    # Training's CUDA graph cannot hold the library's solver. Newton's last step gives the exact gradient.
    inverse = matrices.detach().mT / matrices.detach().square().sum((-2, -1), keepdim=True)
    for given in [matrices.detach()] * 20 + [matrices]:
        inverse = 2 * inverse - inverse @ given @ inverse
    return inverse


def _per_coefficient(by_scale: tuple[float, ...]) -> nn.Parameter:
    """The logarithms of sizes in sigmas, shaped (scale, layer, coefficient)."""
    return nn.Parameter(torch.tensor(by_scale).log()[:, None, None].repeat(1, LAYERS, COEFFICIENTS))


def _bounded_exp(logarithms: torch.Tensor) -> torch.Tensor:
    return logarithms.clamp(-14, 14).exp()  # so that any weights fold into finite float32 matrices


def _folded(transforms: torch.Tensor, thresholds: torch.Tensor) -> torch.Tensor:
    into, back = (transforms / thresholds[..., None]).mT, transforms * thresholds[..., None]
    last = back[:, -1:] - back[:, -1:].mean(3, keepdim=True)
    return torch.cat([into[:, :1], back[:, :-1] @ into[:, 1:], last], 1).float()


def _no_offsets(images: torch.Tensor) -> torch.Tensor:
    count, height, width = images.shape
    return images.new_zeros(count, (height + 1) // 2, (width + 1) // 2)


def _blur(images: torch.Tensor) -> torch.Tensor:
    side = 0.19697  # a 3-tap Gaussian with a standard deviation of 0.667
    wide = F.pad(images[:, None], (1, 1, 1, 1), mode="replicate")[:, 0]
    wide = torch.lerp(wide[:, 1:-1], (wide[:, :-2] + wide[:, 2:]) / 2, 2 * side)
    return torch.lerp(wide[..., 1:-1], (wide[..., :-2] + wide[..., 2:]) / 2, 2 * side)
