"""A scan at a lower dose, made from its own counts."""

import torch

from pnp_runtime.arrays import Array, as_tensor, like


def thin(counts: Array, dose: float, seed: int = 0, gain: float = 1.0) -> Array:
    """Keep each photon with the probability `dose`, which turns Poisson counts into those of a weaker beam.

    `counts` are above the dark level, and one photon gives `gain` of them. Multiply the flats by `dose` to match.
    """
    if not 0 < dose <= 1 or not 0 < gain < float("inf"):
        raise ValueError(f"dose is {dose} and gain is {gain}; give a dose above 0 and up to 1, and a positive gain.")
    photons = (as_tensor(counts).detach() / gain).round_()
    if bad := int((~(photons.isfinite() & (photons >= 0))).sum()):
        raise ValueError(f"{bad} of the counts are negative or not finite; replace them before thinning.")
    generator = torch.Generator(photons.device).manual_seed(seed)
    return like(torch.binomial(photons, torch.full_like(photons, dose), generator).mul_(gain), counts)
