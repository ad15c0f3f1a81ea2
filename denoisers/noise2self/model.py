"""Noise2Self as a denoiser: fit once, apply to any rows, save for the next scan."""

import itertools
from copy import copy
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, Self

import torch

from denoisers.base import Denoiser
from denoisers.network import read_tensors, write_tensors
from denoisers.noise2self.detector import FARTHEST, DetectorNoise, measure_noise
from denoisers.noise2self.gated import GatedFilters
from denoisers.noise2self.paper import MaskedDnCNN
from denoisers.noise2self.recipe import Method

METHODS: dict[str, type[Method]] = {"gated": GatedFilters, "paper": MaskedDnCNN}
CPU_CHUNK, GPU_CHUNK = 2**19, 2**23  # pixels that are predicted at once
LEAST_VIEWS = 8  # in a chunk, since each chunk filters some views beyond its own


class Noise2Self(Denoiser):
    """Denoises (view, row, column) in order of angle. Unless it has weights, it first learns from those views.

    `method` is "gated" or "paper", and `recipe` overrides fields of its `Recipe`. `blind_radius` widens the blind spot
    by so many pixels; by default it is as wide as the noise is correlated.
    """

    domain = "projection"

    def __init__(
        self, weights: str | Path | None = None, method: str = "gated", blind_radius: int | None = None, **recipe: Any
    ) -> None:
        super().__init__()
        self.network: Method | None = None
        self.noise: DetectorNoise | None = None
        self.method, self.blind_radius = method, blind_radius
        if weights is not None:
            self._load(Path(weights))
            return
        if method not in METHODS:
            raise ValueError(f"Noise2Self has no method {method!r}; choose {' or '.join(METHODS)}.")
        if blind_radius not in (None, *range(FARTHEST + 1)):
            raise ValueError(f"blind_radius is {blind_radius}, but must be 0 to {FARTHEST}.")
        known = asdict(METHODS[method].default)
        if unknown := recipe.keys() - known:
            raise ValueError(f"Noise2Self has no option {min(unknown)!r}; choose from {', '.join(known)}.")
        self.recipe = replace(METHODS[method].default, **recipe)

    def fitted(self, frames: torch.Tensor, beam: torch.Tensor | None = None) -> Self:
        """A copy that knows this scan's noise, and has learnt from it unless there were weights.

        `frames` is (view, row, column), or (series, view, row, column) for bands of rows or phase steps. Where they
        have been divided by a flat field, `beam` is that field, shaped (row, column) or (series, 1, row, column).
        """
        frames, beam = _as_series(frames, beam)
        return self._fitted(frames, beam, measure_noise(frames, beam))

    @torch.no_grad()
    def predict(self, frames: torch.Tensor, beam: torch.Tensor | None = None) -> torch.Tensor:
        """Any rows of the fitted scan, denoised. See `halo` and `alignment` for how to cut them."""
        if self.noise is None:
            raise ValueError("This Noise2Self has not seen a scan; call fitted(frames) and use what it returns.")
        if self.network is None or not self.noise.sigma:
            return frames.clone()
        shape, network = frames.shape, self.network.to(frames.device)
        frames, beam = _as_series(frames, beam)
        (series, views, rows, columns), result = frames.shape, torch.empty_like(frames)
        chunk, halo = CPU_CHUNK if frames.is_cpu else GPU_CHUNK, network.halo
        band = max(chunk // (LEAST_VIEWS * columns), 8 * halo) // network.alignment * network.alignment
        count = max(chunk // (min(band, rows) * columns), LEAST_VIEWS)
        for index, top, first in itertools.product(range(series), range(0, rows, band), range(0, views, count)):
            read, before = slice(max(top - halo, 0), top + band + halo), min(halo, top)
            part = (slice(index, index + 1), slice(None), read)
            denoised = network.predict(frames[part], beam[part], self.noise, range(views)[first : first + count])
            result[index, first : first + count, top : top + band] = denoised[0, :, before : before + band]
        return result.reshape(shape)

    def adapt(self, images: torch.Tensor) -> tuple[Denoiser, torch.Tensor]:
        model = self if self.noise is not None else self.fitted(images)
        assert model.noise is not None
        return model, images.new_full((len(images),), model.noise.sigma)

    def denoise(self, images: torch.Tensor, sigma: torch.Tensor) -> torch.Tensor:
        frames, beam = _as_series(images, None)
        noise = (self.noise or measure_noise(frames, beam)).with_sigma(float(sigma.mean()))
        return self._fitted(frames, beam, noise).predict(images)

    def save(self, path: str | Path) -> None:
        """Write the network as safetensors. The noise is not stored, since each scan's is measured."""
        if self.network is None:
            raise ValueError("There is no model to save: Noise2Self has not learnt from a scan with noise in it.")
        header = {"method": self.method, "recipe": asdict(self.recipe), "radius": self.network.radius}
        write_tensors(Path(path), self.network.state_dict(), {"denoiser": "noise2self", **header})

    def _fitted(self, frames: torch.Tensor, beam: torch.Tensor, noise: DetectorNoise) -> Self:
        model = copy(self)
        model._modules, model.noise = dict(self._modules), noise
        if model.network is None and noise.sigma:
            radius = noise.radius if self.blind_radius is None else (self.blind_radius, self.blind_radius)
            model.network = self._untrained(radius).to(frames.device)
            model.network.learn(frames, beam, noise)
        model.halo, model.alignment = (model.network.halo, model.network.alignment) if model.network else (0, 1)
        return model

    def _untrained(self, radius: tuple[int, int]) -> Method:
        with torch.random.fork_rng(devices=[]):  # the same start every time, and the user's sequence left alone
            torch.default_generator.manual_seed(0)
            return METHODS[self.method](self.recipe, radius)

    def _load(self, path: Path) -> None:
        if not path.is_file():
            raise ValueError(f"There is no file {path}; noise2self ships no weights, so give a model that it saved.")
        tensors, header = read_tensors(path)
        if header.get("denoiser") != "noise2self":
            raise ValueError(f"{path} holds weights for {header.get('denoiser')!r}, not for 'noise2self'.")
        try:
            self.method = header["method"]
            self.recipe = replace(METHODS[self.method].default, **header["recipe"])
            tall, wide = (range(FARTHEST + 1)[each] for each in header["radius"])
            self.network = self._untrained((tall, wide)).requires_grad_(False).eval()
            self.network.load_state_dict({key: value for key, value in tensors.items() if value.isfinite().all()})
        except (LookupError, TypeError, ValueError, RuntimeError):
            raise ValueError(f"{path} is damaged: it does not hold a whole, finite Noise2Self model.") from None


def _as_series(frames: torch.Tensor, beam: torch.Tensor | None) -> tuple[torch.Tensor, torch.Tensor]:
    frames = frames.detach().reshape(-1, *frames.shape[-3:])
    return frames, (frames.new_ones(()) if beam is None else beam).expand(len(frames), 1, *frames.shape[2:])
