"""Learned orthogonal transforms of a patch, and their folding into one matrix a layer."""

import torch
import torch.nn.functional as F

from denoisers.insidenet.patches import SIZE


def orthogonal(generators: torch.Tensor) -> torch.Tensor:
    """The Cayley transform of each matrix's skew part, in float64."""
    skew = (generators - generators.mT).double()
    identity = torch.eye(SIZE**2, dtype=skew.dtype, device=skew.device)
    return identity - 2 * _inverse(skew + identity)  # (A - I)(A + I)^-1


def cosines(device: torch.device) -> torch.Tensor:
    """The DCT, as (coefficient, pixel)."""
    index = torch.arange(SIZE, dtype=torch.float64, device=device)
    rows = F.normalize(torch.cos(torch.pi * index[:, None] * (index + 0.5) / SIZE))
    return torch.kron(rows, rows)


def haar(device: torch.device) -> torch.Tensor:
    """The Haar wavelets, as (coefficient, pixel)."""
    basis = torch.ones(1, 1, dtype=torch.float64, device=device)
    for size in (1, 2, SIZE // 2):
        low, high = (torch.kron(torch.eye(size).to(basis), basis.new_tensor([[1, sign]])) for sign in (1, -1))
        details = (torch.kron(*pair) for pair in ((low, high), (high, low), (high, high)))
        basis = torch.cat([basis @ torch.kron(low, low), *details]) / 2
    return basis


def shifted_haar(device: torch.device) -> torch.Tensor:
    """The Haar wavelets, a pixel over."""
    return haar(device).unflatten(1, (SIZE, SIZE)).roll((1, 1), (1, 2)).flatten(1)


BASES = {"cosines": cosines, "haar": haar, "shifted haar": shifted_haar}


def folded(transforms: torch.Tensor, thresholds: torch.Tensor) -> torch.Tensor:
    """For each scale, the `matrices` of its `Layers`."""
    into, back = (transforms / thresholds[..., None]).mT, transforms * thresholds[..., None]
    last = back[:, -1:] - back[:, -1:].mean(3, keepdim=True)
    return torch.cat([into[:, :1], back[:, :-1] @ into[:, 1:], last], 1).float()


def bounded_exp(logarithms: torch.Tensor) -> torch.Tensor:
    return logarithms.clamp(-14, 14).exp()  # so that any weights fold into finite float32 matrices


def _inverse(matrices: torch.Tensor) -> torch.Tensor:
    """Of matrices whose singular values are at least 1."""
    if not (matrices.is_cuda and torch.cuda.is_current_stream_capturing()):
        return torch.linalg.inv(matrices)
    # Training's CUDA graph cannot hold the library's solver. Newton's last step gives the exact gradient.
    inverse = matrices.detach().mT / matrices.detach().square().sum((-2, -1), keepdim=True)
    for given in [matrices.detach()] * 20 + [matrices]:
        inverse = 2 * inverse - inverse @ given @ inverse
    return inverse
