"""`--pre`: a denoiser of projections is fitted once, to a sample of the scan, and then applied to any of its rows."""

import math
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from denoisers import registry
from denoisers.base import Denoiser
from denoisers.noise2self.model import Noise2Self
from denoisers.stabilised import Stabilised
from denoisers.tiling import TILE
from pnp.config.selfsupervised import SelfSupervisedOptions
from pnp.findings import Finding
from pnp.preprocess.calibration import Calibration
from pnp.preprocess.repair import fill
from pnp.preprocess.slab import Slab
from pnp.preprocess.step import Step, Upstream
from pnp_runtime.arrays import Floats

BANDS, BAND = 6, 64  # the sample is so many bands of so many rows, spread over the detector
SAMPLES = 2**26  # the most in it; beyond that each band keeps a run of views
LARGEST_HALO = 128  # rows; the most that a shipped denoiser declares


class Fitted(NamedTuple):
    """What the calibration keeps, as "pre"."""

    model: Noise2Self | Stabilised
    passed: float  # the share of a pixel's noise variance that it leaves


def pre_denoiser(options: SelfSupervisedOptions) -> Denoiser:
    """The denoiser that `options.pre` names."""
    more = options.noise2self_options() if options.pre == "noise2self" else {}
    return registry.denoiser(str(options.pre), weights=options.pre_weights, **more)


class Denoising(Step):
    """What denoising any kind of projections shares."""

    def series(self, slab: Slab) -> tuple[Floats, Floats]:
        """The flat-corrected frames, (series, view, row, column), and the flats, (series, 1, row, column)."""
        raise NotImplementedError

    @property
    def enabled(self) -> bool:
        return self.config.pre is not None

    @property
    def halo(self) -> int:
        if "pre" not in self.calibration.fitted:
            return LARGEST_HALO
        return len(self.region.rows) if self._fitted.model.halo is None else self._fitted.model.halo

    @property
    def alignment(self) -> int:
        return self._fitted.model.alignment if "pre" in self.calibration.fitted else 1

    @property
    def working_bytes(self) -> float:
        return 24 * math.prod(self.scan.projections.shape[1:-2])

    def memory(self, rows: int) -> int:
        return super().memory(rows) + self._denoiser.memory * min(rows * len(self.region.columns), TILE**2)

    @property
    def calibration_memory(self) -> int:
        """A band, the sample and its copy, and what measuring the noise takes."""
        sample = min(math.prod(self.scan.projections.shape), SAMPLES)
        return self.memory(min(BAND + BAND // 2, len(self.region.rows))) + 8 * sample + min(24 * sample, 2**26)

    def calibrate(self, upstream: Upstream) -> Calibration:
        """Measure the noise and, for Noise2Self without weights, learn."""
        frames, beam = (torch.from_numpy(each).to(self.device) for each in self._sample(upstream))
        denoiser = self._denoiser
        model = (
            denoiser.fitted(frames, beam) if isinstance(denoiser, Noise2Self) else Stabilised(denoiser, frames, beam)
        )
        noise, passed = model.noise, 1.0
        assert noise is not None
        finding = Finding("pre", "No noise was found in the projections, so --pre left them as they are.")
        if noise.sigma:
            frames, beam = frames[len(frames) // 2, None, :8], beam[len(beam) // 2, None]
            spread = 0.5 * noise.variance(frames, beam).sqrt()
            probe = spread * torch.randn(frames.shape, generator=torch.Generator().manual_seed(0)).to(self.device)
            response = (model.predict(frames + probe, beam) - model.predict(frames, beam)) / spread
            passed = min(float(response.square().mean()), 1)
            wording = "Before the logarithm, {denoiser} left {left:.0%} of the noise (gain {gain:.3g})."
            values = {"denoiser": self.config.pre, "left": math.sqrt(passed), "gain": noise.gain}
            if isinstance(model, Noise2Self) and model.network is not None:
                wording += " Its blind spot is {tall} x {wide} pixels."
                values["tall"], values["wide"] = (2 * radius + 1 for radius in model.network.radius)
            finding = Finding("pre", wording, values)
        return self.calibration.updated(finding, fitted=self.calibration.fitted | {"pre": Fitted(model, passed)})

    @cached_property
    def _denoiser(self) -> Denoiser:
        return pre_denoiser(self.config)

    @property
    def _fitted(self) -> Fitted:
        return self.calibration.fitted["pre"]

    def _denoised(self, frames: Floats, beam: Floats) -> Floats:
        order = self.region.order
        given = (torch.from_numpy(each).to(self.device) for each in (frames[:, order], beam))
        result = np.empty_like(frames)
        result[:, order] = self._fitted.model.predict(*given).cpu().numpy()
        return result

    def _sample(self, upstream: Upstream) -> tuple[Floats, Floats]:
        rows, order = len(self.region.rows), self.region.order
        height, bands = min(rows, BAND), min(-(-rows // BAND), BANDS)
        parts = []
        for index in range(bands):
            top = round((rows - height) * (index + 0.5) / bands)
            frames, beam = self.series(upstream(range(top, top + height)))
            count = min(max(SAMPLES // (bands * frames[:, 0].size), 16), len(order))
            first = (len(order) - count) * index // max(bands - 1, 1)
            parts.append((frames[:, order[first : first + count]], beam))
        return np.concatenate([frames for frames, _ in parts]), np.concatenate([beam for _, beam in parts])


class DenoiseTransmission(Denoising):
    """The variances shrink with the noise, so that the logarithm corrects only the bias that is left.

    The weights stay those of the raw counts: smoothing adds no information.
    """

    scan_types = ("absorption",)

    def series(self, slab: Slab) -> tuple[Floats, Floats]:
        return slab["transmission"][None], _mended(slab["beam"], slab["measured"].any(0))[None, None]

    def apply(self, slab: Slab) -> None:
        slab["transmission"] = self._denoised(*self.series(slab))[0]
        for name in ("photon", "floor"):
            slab[name] = np.float32(self._fitted.passed) * slab[name]


class DenoiseExposures(Denoising):
    """Each phase step is a series of its own. Dividing it by its flat takes the fringes out."""

    scan_types = ("stepping",)

    def series(self, slab: Slab) -> tuple[Floats, Floats]:
        flats, usable = self._usable(slab)
        beam = _mended(flats, np.isfinite(flats) & (flats > 0))[:, None]
        ratios = np.ascontiguousarray(np.where(usable, slab["exposures"], np.float32(np.nan)).swapaxes(0, 1)) / beam
        for series in ratios:
            fill(series, self.region.order, blank=1)
        return ratios, beam

    def apply(self, slab: Slab) -> None:
        frames, beam = self.series(slab)
        denoised = (self._denoised(frames, beam) * beam).swapaxes(0, 1)
        np.copyto(slab["exposures"], denoised, where=self._usable(slab)[1])

    def _usable(self, slab: Slab) -> tuple[Floats, NDArray[np.bool_]]:
        flats = slab["flats"].mean(0)
        return flats, np.isfinite(flats) & (flats > 0) & np.isfinite(slab["exposures"])


def _mended(beam: Floats, live: NDArray[np.bool_] | np.bool_) -> Floats:
    """Dead pixels get their row's beam and dead rows a live one's, since that is where their values came from."""
    usual = np.median(np.where(live, beam, 0), axis=-1, keepdims=True)
    return np.where(live, beam, np.where(usual > 0, usual, usual.max() or np.float32(1)))
