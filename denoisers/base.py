"""What every image denoiser shares: the calling convention, and what it declares about itself."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Literal, Protocol

import torch

from denoisers.noise import Noise, as_images
from pnp_runtime.arrays import Array, as_tensor, like


class Guided(Protocol):
    """A prior whose action at each place is fixed from a guide, before a solver's iterations start.

    Volumes are (..., z, y, x). If `coupled`, a slice's result depends on the two adjacent slices, or else on none.
    """

    broad_stiffness: float  # about how much of a broad pattern it removes at most

    def averagedness(self, coupled: bool) -> float:
        """Of `denoiser`, while all but the volume stays the same."""

    def features(
        self,
        guide: torch.Tensor,
        gradient: torch.Tensor,
        noise: torch.Tensor,
        sigma: torch.Tensor,
        facts: torch.Tensor,
        coupled: bool,
    ) -> tuple[torch.Tensor, ...]:
        """What to do where, from the guide, the data term's gradient there, and a sample of that gradient's noise.

        `sigma` is (..., z, 1, 1), and `facts` (..., z, 1, fact).
        """

    def denoiser(self, strength: float, coupled: bool) -> Callable[..., torch.Tensor]:
        """A function of the volume, sigma, the guide and the features."""


class Denoiser(torch.nn.Module, ABC):
    """Denoises each image in the last two axes: `clean = denoiser(noisy, sigma=None)`.

    `sigma` is the noise's standard deviation in the image's own unit: one number, or one for each image. None estimates
    it for each image. Scaling the image and sigma together scales the result.
    """

    domain: Literal["image", "projection"] = "image"

    # The guarantee: at a fixed sigma the denoiser is (1 - a) I + a N with N nonexpansive and a = averagedness.
    # 1/2 is firmly nonexpansive, like a prox. None promises nothing.
    averagedness: float | None = None

    # A tile that starts on a multiple of `alignment` and has `halo` pixels of margin gives what the whole image gives.
    # None promises nothing, so the image is never cut.
    halo: int | None = None
    alignment: int = 1

    memory: int = 620  # bytes for each pixel that it is given at once, at its peak; by default, what the U-net takes

    @abstractmethod
    def denoise(self, images: torch.Tensor, sigma: torch.Tensor) -> torch.Tensor:
        """Denoise finite float32 (image, y, x) with a positive sigma of shape (image, 1, 1), on the images' device."""

    def as_prior(self) -> Guided | None:
        """What a solver applies in place of `denoise`, if anything."""
        return None

    def adapt(self, images: torch.Tensor) -> tuple["Denoiser", torch.Tensor]:
        """What `sigma=None` means for these (image, y, x): the denoiser to apply to them, and each one's sigma."""
        noise = Noise.of(images)
        return self.for_noise(noise), noise.sigma

    def for_noise(self, noise: Noise) -> "Denoiser":
        """The denoiser to apply to images with this estimated noise. One that can use its spectra takes them here."""
        return self

    def forward(self, image: Array, sigma: float | Array | None = None) -> Array:
        values = as_tensor(image)
        images = as_images(values)
        denoiser, level = self.adapt(images.detach()) if sigma is None else (self, _per_image(sigma, len(images)))
        level = level.to(images.device).reshape(-1, 1, 1)
        with torch.set_grad_enabled(torch.is_grad_enabled() and isinstance(image, torch.Tensor)):
            noisy = level > 0
            result = denoiser.denoise(images, torch.where(noisy, level, 1))
            if not noisy.all():
                result = torch.where(noisy, result, images)
        return like(result.reshape(values.shape), image)


def _per_image(sigma: float | Array, count: int) -> torch.Tensor:
    level = as_tensor(sigma).reshape(-1)
    if len(level) not in (1, count) or not (level.isfinite() & (level >= 0)).all():
        raise ValueError(f"sigma must be one number of 0 or more, or one for each of the {count} images, not {sigma}.")
    return level.expand(count)
