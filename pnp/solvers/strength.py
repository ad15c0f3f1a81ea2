"""How strong the prior should be, from the scan alone."""

import torch

from operators.linear import Operator
from pnp.preprocess.noise import noise_scale


def noise_level(
    A: Operator,
    values: torch.Tensor,
    weights: torch.Tensor,
    factor: torch.Tensor,
    first: torch.Tensor,
    axes: tuple[int, ...],
) -> torch.Tensor:
    """For each problem, the sigma of its prior. `factor` x `weights` gives the Hessian a diagonal of 1."""
    if len(axes) == 2:
        values, weights = (each.transpose(-3, -2)[..., None, :] for each in (values, weights))
    problems = zip(*(each.reshape(-1, *each.shape[-3:]) for each in (values, weights)), strict=True)
    scales = factor.new_tensor([noise_scale(*problem) for problem in problems]).reshape(factor.shape)
    noise = scales * factor.sqrt()
    return torch.maximum(noise, 0.002 * first.square().mean(axes, keepdim=True).sqrt())
