"""Whether the prior removed anything but noise."""

import torch

from pnp.findings import Finding
from pnp.solvers.restoration import proved

MOST = 0.6  # of the noise's size
FAINTEST = 0.01  # of the image's contrast: on an almost noise-free scan, less than this is of no account


def structure(image: torch.Tensor, removed: torch.Tensor, noise: torch.Tensor) -> float:
    """What stands out from `noise` in `removed`, away from sharp edges, over that noise. All are (1, y, x)."""
    y, x = (torch.linspace(-1, 1, length) for length in image.shape[1:])
    seen = torch.hypot(y[:, None], x) < 0.95
    sigma = noise[:, seen].square().mean().sqrt().maximum(FAINTEST * image[:, seen].std()).clamp(min=1e-30)
    return float(proved(image, removed, noise, sigma.reshape(1, 1, 1))[:, seen].square().mean().sqrt() / sigma)


def check(share: float, flag: str) -> Finding:
    """`flag` is the setting that would remove less."""
    if share <= MOST:
        return Finding("removal", "What was removed looks like noise.", {"structure": share})
    wording = "Structure was removed with the noise, {structure:.1f} times as strong as it. Try {flag}."
    return Finding("removal", wording, {"structure": share, "flag": flag}, failed=True)
