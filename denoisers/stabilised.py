"""An image denoiser applied to projections, whose noise grows with their counts."""

import torch
import torch.nn.functional as F

from denoisers.base import Denoiser
from denoisers.noise2self.detector import measure_noise
from denoisers.tiling import denoise_tiled

SMOOTHING = 31  # columns over which the beam's profile is averaged


class Stabilised:
    """Denoises each view after a transform that gives it unit noise. The arguments are as for `Noise2Self.fitted`."""

    def __init__(self, denoiser: Denoiser, frames: torch.Tensor, beam: torch.Tensor) -> None:
        self.denoiser, self.halo, self.alignment = denoiser.to(frames.device), denoiser.halo, denoiser.alignment
        self.noise = measure_noise(frames, beam)
        # Only the beam's smooth profile, such as a bowtie's: single pixels' gains would be printed on the image.
        profile = beam.flatten(0, -2).median(0).values[None]
        self._unit = self.noise.unit(F.avg_pool1d(profile, SMOOTHING, 1, SMOOTHING // 2, count_include_pad=False))

    @torch.no_grad()
    def predict(self, frames: torch.Tensor, beam: torch.Tensor) -> torch.Tensor:
        """Any rows of the scan, denoised."""
        result = frames.clone()
        for view in range(frames.shape[1] if self.noise.sigma else 0):
            clean = denoise_tiled(self.denoiser, self.noise.stabilise(frames[:, view]) / self._unit, 1.0)
            result[:, view] = self.noise.restore(clean * self._unit, beam[:, 0])
        return result
