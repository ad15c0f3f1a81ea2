"""`--pre`: a denoiser of projections is fitted once, to a sample of the scan, and then applied to any of its rows."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch

from denoisers import registry
from denoisers.base import Denoiser
from denoisers.noise2self.model import Noise2Self
from denoisers.stabilised import Stabilised
from pnp.config.selfsupervised import SelfSupervisedOptions
from pnp.files.output import atomic, check_output
from pnp.preprocess.region import Region
from pnp_runtime.arrays import Floats

BANDS, BAND = 6, 64  # the sample is so many bands of so many rows, spread over the detector
SAMPLES = 2**26  # the most in it; beyond that each band keeps a run of views

# From rows to their flat-corrected frames, (series, view, row, column), and the flats, (series, 1, row, column).
Read = Callable[[range], tuple[Floats, Floats]]


@dataclass(frozen=True, eq=False)
class Pre:
    """A fitted denoiser of projections."""

    model: Noise2Self | Stabilised
    region: Region
    device: torch.device
    passed: float  # the share of a pixel's noise variance that it leaves
    note: str

    def rows_for(self, rows: range) -> range:
        """The rows to give it, so that these come out as they would from the whole detector."""
        read = self.region.around(rows, len(self.region.rows) if self.model.halo is None else self.model.halo)
        return range(read.start - read.start % self.model.alignment, read.stop)

    def __call__(self, frames: Floats, beam: Floats) -> Floats:
        """What a `Read` gave, denoised."""
        order = self.region.order
        given = (torch.from_numpy(each).to(self.device) for each in (frames[:, order], beam))
        result = np.empty_like(frames)
        result[:, order] = self.model.predict(*given).cpu().numpy()
        return result


def pre_denoiser(options: SelfSupervisedOptions) -> Denoiser:
    """The denoiser that `options.pre` names. Whatever is wrong with the settings shows here, before any work."""
    if (path := options.save_pre_weights) is not None:
        if path.exists():
            raise ValueError(f"{path} exists; remove it, or choose another name for --save-pre-weights.")
        check_output(path, (), False, (".safetensors",))
    more = options.noise2self_options() if options.pre == "noise2self" else {}
    return registry.denoiser(str(options.pre), weights=options.pre_weights, **more)


def fit_pre(
    denoiser: Denoiser, read: Read, region: Region, options: SelfSupervisedOptions, device: torch.device
) -> Pre:
    """Measure the noise and, for Noise2Self without weights, learn. It does not depend on which slices are wanted."""
    frames, beam = (torch.from_numpy(each).to(device) for each in _sample(read, region))
    model = denoiser.fitted(frames, beam) if isinstance(denoiser, Noise2Self) else Stabilised(denoiser, frames, beam)
    noise = model.noise
    assert noise is not None
    if isinstance(model, Noise2Self) and options.save_pre_weights is not None:
        with atomic(options.save_pre_weights) as path:
            model.save(path)
    if not noise.sigma:
        return Pre(model, region, device, 1.0, "No noise was found in the projections, so --pre left them as they are.")

    frames, beam = frames[len(frames) // 2, None, :8], beam[len(beam) // 2, None]
    spread = 0.5 * noise.variance(frames, beam).sqrt()
    probe = spread * torch.randn(frames.shape, generator=torch.Generator().manual_seed(0)).to(device)
    response = (model.predict(frames + probe, beam) - model.predict(frames, beam)) / spread
    passed = min(float(response.square().mean()), 1)
    note = f"Before the logarithm, {options.pre} left {math.sqrt(passed):.0%} of the noise (gain {noise.gain:.3g})."
    if isinstance(model, Noise2Self) and model.network is not None:
        tall, wide = (2 * radius + 1 for radius in model.network.radius)
        note += f" Its blind spot is {tall} x {wide} pixels."
    return Pre(model, region, device, passed, note)


def _sample(read: Read, region: Region) -> tuple[Floats, Floats]:
    rows, order = len(region.rows), region.order
    height, bands = min(rows, BAND), min(-(-rows // BAND), BANDS)
    parts = []
    for index in range(bands):
        top = round((rows - height) * (index + 0.5) / bands)
        frames, beam = read(range(top, top + height))
        count = min(max(SAMPLES // (bands * frames[:, 0].size), 16), len(order))
        first = (len(order) - count) * index // max(bands - 1, 1)
        parts.append((frames[:, order[first : first + count]], beam))
    return np.concatenate([frames for frames, _ in parts]), np.concatenate([beam for _, beam in parts])
