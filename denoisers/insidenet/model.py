"""INSIDEnet's parameters, and its two ways of joining the scales. docs/insidenet.md has the proof of the guarantee."""

from abc import abstractmethod
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import nn

from denoisers.insidenet import patches
from denoisers.insidenet.layers import Layers, removed
from denoisers.network import Network

SCALES, LAYERS, COEFFICIENTS = 4, 10, patches.SIZE**2
PAPER_SIGMA = 0.03  # the noise level, on the paper's images from 0 to 1, at which its constants are converted to sigmas
CHUNK = 2**22  # pixels in one pass over a stack of images

# (scale, padded images, offsets, the images' shape) -> what that scale takes out of them
Stage = Callable[[int, torch.Tensor, torch.Tensor, torch.Size], torch.Tensor]


class INSIDEnet(Network):
    """Four scales of ten layers `p <- Q^T shrink(Q p)` on the patches of `image / sigma`, their means set aside."""

    alignment = 2**SCALES
    gate_steepness: float | None = None
    first_thresholds: tuple[float, ...]  # where training starts, for each scale

    def __init__(self) -> None:
        super().__init__()
        self.generators = nn.Parameter(0.012 * torch.randn(SCALES, LAYERS, COEFFICIENTS, COEFFICIENTS))
        start = torch.tensor(self.first_thresholds).log()
        self.log_thresholds = nn.Parameter(start[:, None, None].repeat(1, LAYERS, COEFFICIENTS))
        self._cached: tuple[list[torch.Tensor], list[Layers]] | None = None

    def start_as_published(self) -> None:
        """Random transforms, and thresholds so low that nothing is removed, in place of the start near the DCT."""
        nn.init.normal_(self.generators)
        nn.init.constant_(self.log_thresholds, torch.tensor(1e-6 / PAPER_SIGMA).log().item())

    def transforms(self) -> torch.Tensor:
        """(scale, layer, coefficient, pixel), in float64: the Cayley transform of each generator, times the DCT."""
        skew = (self.generators - self.generators.mT).double()
        identity = torch.eye(COEFFICIENTS, dtype=skew.dtype, device=skew.device)
        cayley = identity - 2 * torch.linalg.inv_ex(skew + identity).inverse  # (A - I)(A + I)^-1
        index = torch.arange(patches.SIZE, dtype=skew.dtype, device=skew.device)
        cosines = F.normalize(torch.cos(torch.pi * index[:, None] * (index + 0.5) / patches.SIZE))
        return cayley @ torch.kron(cosines, cosines)

    def thresholds(self) -> torch.Tensor:
        """(scale, layer, coefficient), in sigmas."""
        return self.log_thresholds.clamp(-14, 14).exp()

    def layers(self) -> list[Layers]:
        """Each scale's layers, folded."""
        transforms, thresholds = self.transforms(), self.thresholds()
        into, back = (transforms / thresholds[..., None]).mT, transforms * thresholds[..., None]
        last = back[:, -1:] - back[:, -1:].mean(3, keepdim=True)
        matrices = torch.cat([into[:, :1], back[:, :-1] @ into[:, 1:], last], 1).float()
        if self.gate_steepness is None:
            return [Layers(each, None) for each in matrices]
        return [Layers(*each) for each in zip(matrices, self.gate_steepness * thresholds, strict=True)]

    @abstractmethod
    def noise(self, images: torch.Tensor, stage: Stage, scale: int = 0) -> torch.Tensor:
        """What this scale and the coarser ones take out of images that are in units of sigma."""

    def denoise(self, images: torch.Tensor, sigma: torch.Tensor) -> torch.Tensor:
        tracked = any(each.requires_grad for each in (images, sigma, *self.parameters()))
        fuse = not self.training and not (tracked and torch.is_grad_enabled())
        layers = self._frozen_layers() if fuse else self.layers()
        layers = [Layers(*(each if each is None else each.to(images.device) for each in scale)) for scale in layers]

        def stage(scale: int, padded: torch.Tensor, offsets: torch.Tensor, shape: torch.Size) -> torch.Tensor:
            return removed(layers[scale], padded, offsets, shape, fuse)

        count = max(1, CHUNK // images[0].numel())
        parts = zip(images.split(count), sigma.split(count), strict=True)
        return torch.cat(
            [torch.addcmul(part, level, self.noise(part / level, stage), value=-1) for part, level in parts]
        )

    def _frozen_layers(self) -> list[Layers]:
        now = [each.detach() for each in self.parameters()]
        cached = self._cached
        if cached is None or cached[0][0].device != now[0].device or not all(map(torch.equal, cached[0], now)):
            with torch.no_grad():
                cached = self._cached = [each.clone() for each in now], self.layers()
        return cached[1]


class NonexpansiveINSIDEnet(INSIDEnet):
    """Soft thresholds, and the patches' means as the next scale's image, so that each scale has a subspace of its own."""

    name = "insidenet"
    averagedness = LAYERS / (LAYERS + 1)
    halo = 96
    first_thresholds = (0.13, 0.013, 0.006, 0.003)

    def noise(self, images: torch.Tensor, stage: Stage, scale: int = 0) -> torch.Tensor:
        height, width = images.shape[1:]
        padded = patches.pad(images)
        offsets = images.new_zeros(len(images), (height + 1) // 2, (width + 1) // 2)
        if scale + 1 < SCALES and min(height, width) > 1:
            whole = (slice(None), slice(height // 2), slice(width // 2))  # a patch that counts half keeps its mean
            offsets[whole] = self.noise(patches.means(padded)[whole], stage, scale + 1)
        return stage(scale, padded, offsets, images.shape)


class GatedINSIDEnet(INSIDEnet):
    """The published model: a sigmoid gate, and a Gaussian pyramid whose scales are denoised in sequence."""

    name = "insidenet-gated"
    halo = 128
    gate_steepness = 100 * PAPER_SIGMA
    first_thresholds = (1.5, 0.5, 0.3, 0.2)

    def noise(self, images: torch.Tensor, stage: Stage, scale: int = 0) -> torch.Tensor:
        count, height, width = images.shape
        offsets = images.new_zeros(count, (height + 1) // 2, (width + 1) // 2)
        noise = stage(scale, patches.pad(images), offsets, images.shape)
        if scale + 1 == SCALES:
            return noise
        # Halving lowers the noise; the factor of 2 keeps it in the range that the gate's fixed steepness suits.
        coarse = 2 * F.avg_pool2d(_blur(images - noise), 2, ceil_mode=True)
        low = F.interpolate(self.noise(coarse, stage, scale + 1)[:, None] / 2, scale_factor=2)
        return noise + _blur(low[:, 0, :height, :width])


def _blur(images: torch.Tensor) -> torch.Tensor:
    side = 0.19697  # a 3-tap Gaussian with a standard deviation of 0.667
    wide = F.pad(images[:, None], (1, 1, 1, 1), mode="replicate")[:, 0]
    wide = torch.lerp(wide[:, 1:-1], (wide[:, :-2] + wide[:, 2:]) / 2, 2 * side)
    return torch.lerp(wide[..., 1:-1], (wide[..., :-2] + wide[..., 2:]) / 2, 2 * side)
