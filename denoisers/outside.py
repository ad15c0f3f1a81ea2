"""Other people's denoisers, given the calling convention of ours. They see the image in its own unit."""

from collections.abc import Callable
from typing import Any

import torch

from denoisers.base import Denoiser
from pnp_runtime.arrays import as_tensor

# How a function may want one (y, x) image. Each gives a copy, which the function is free to overwrite.
_FORMS: dict[str, Callable[[torch.Tensor], Any]] = {
    "a (y, x) tensor": torch.clone,
    "a (y, x) NumPy array": lambda image: image.detach().cpu().numpy().copy(),
    "a (1, 1, y, x) tensor": lambda image: image[None, None].clone(),
}


class _Outside(Denoiser):
    """Takes over whatever the wrapped object declares about itself."""

    def __init__(self, inner: Callable[..., Any]) -> None:
        super().__init__()
        self.inner = inner
        for name in ("averagedness", "halo", "alignment", "memory"):
            setattr(self, name, getattr(inner, name, getattr(self, name)))


class OutsideModule(_Outside):
    """A torch module that takes images [B, 1, H, W] and sigma [B, 1, 1, 1]."""

    def denoise(self, images: torch.Tensor, sigma: torch.Tensor) -> torch.Tensor:
        batch = images[:, None].clone()
        return _checked(self.inner(batch, sigma[:, None]), batch.shape).to(images.device)[:, 0]


class OutsideFunction(_Outside):
    """A function of one image and a float sigma. It gets the first form of the image that it takes without an error."""

    def __init__(self, inner: Callable[..., Any]) -> None:
        super().__init__(inner)
        self._forms = _FORMS

    def denoise(self, images: torch.Tensor, sigma: torch.Tensor) -> torch.Tensor:
        results = [self._call(*pair) for pair in zip(images, sigma.flatten().tolist(), strict=True)]
        return torch.stack(results).to(images.device)

    def _call(self, image: torch.Tensor, sigma: float) -> torch.Tensor:
        errors = []
        for name, form in self._forms.items():
            given = form(image)
            try:
                result = self.inner(given, sigma)
            except Exception as error:
                error.add_note(f"The denoiser was given {name}.")
                errors.append(error)
            else:
                self._forms = {name: form}
                return _checked(result, given.shape).reshape(image.shape)
        # The forms that a function does not take all fail in their own ways; show each.
        for later in errors[1:]:
            errors[0].add_note(f"{later.__notes__[-1]} {later!r}")
        raise errors[0]


def _checked(result: Any, shape: tuple[int, ...]) -> torch.Tensor:
    found = getattr(result, "shape", None)
    if found is None or tuple(found) != tuple(shape):
        returned = type(result).__name__ if found is None else f"shape {tuple(found)}"
        raise ValueError(
            f"The denoiser must return an image of the shape it was given, {tuple(shape)}, not {returned}."
        )
    return as_tensor(result)
