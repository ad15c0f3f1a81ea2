"""Denoisers by name."""

import inspect
from collections.abc import Callable
from importlib.metadata import entry_points
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from denoisers.base import Denoiser

# Name to "module:factory". Nothing is imported until it is asked for.
BUILT_IN = {
    "bm3d": "denoisers.bm3d:BM3D",
    "insidenet": "denoisers.insidenet.model:NonexpansiveINSIDEnet.load",
    "insidenet-gated": "denoisers.insidenet.model:GatedINSIDEnet.load",
    "noise2inverse": "denoisers.noise2inverse:Noise2Inverse.load",
    "noise2self": "denoisers.noise2self.model:Noise2Self",
    "unet": "denoisers.unet:UNet.load",
    "tv": "denoisers.tv:TotalVariation",
}


def _factories() -> dict[str, str]:
    return {point.name: point.value for point in entry_points(group="pnp.denoisers")} | BUILT_IN


def denoiser_names() -> list[str]:
    """Every name that `denoiser` takes, those of installed plug-ins too."""
    return sorted(_factories())


def denoiser(name: str, **options: Any) -> "Denoiser":
    """The denoiser of that name. Networks take `weights`: a shipped name or the path of a .safetensors file.

    An option that is None is left at its default.
    """
    target = BUILT_IN.get(name) or _factories().get(name)
    if target is None:
        raise ValueError(f"There is no denoiser {name!r}; choose from {', '.join(denoiser_names())}.")
    factory = resolve_name(target)
    options = {key: value for key, value in options.items() if value is not None}
    try:
        inspect.signature(factory).bind(**options)
    except TypeError as error:
        raise ValueError(f"The denoiser {name!r} cannot be made with these options: {error}.") from None
    return as_denoiser(factory(**options))


def as_denoiser(thing: str | Callable[..., Any]) -> "Denoiser":
    """A Denoiser from a name, a Denoiser, a torch module on [B, C, H, W], or a function of one image and its sigma."""
    import torch

    from denoisers.base import Denoiser
    from denoisers.outside import OutsideFunction, OutsideModule

    if isinstance(thing, str):
        return denoiser(thing)
    if isinstance(thing, Denoiser):
        return thing
    if not callable(thing):
        raise ValueError(f"Expected a denoiser's name or a callable (x, sigma), but got a {type(thing).__name__}.")
    return OutsideModule(thing) if isinstance(thing, torch.nn.Module) else OutsideFunction(thing)
