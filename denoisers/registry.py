"""Denoisers by name."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from denoisers.base import Denoiser

# Name to "module:factory". Nothing is imported until it is asked for.
BUILT_IN = {
    "insidenet": "denoisers.insidenet:nonexpansive",
    "insidenet-gated": "denoisers.insidenet:gated",
    "tv": "denoisers.tv:TotalVariation",
}


def denoiser_names() -> list[str]:
    """Every name that `denoiser` takes."""
    return sorted(BUILT_IN)


def denoiser(name: str, **options: Any) -> "Denoiser":
    """The denoiser of that name. Networks take `weights`: a shipped name or the path of a .safetensors file."""
    if name not in BUILT_IN:
        raise ValueError(f"There is no denoiser {name!r}; choose from {', '.join(denoiser_names())}.")
    module, factory = BUILT_IN[name].split(":")
    result: Denoiser = getattr(import_module(module), factory)(**options)
    return result
