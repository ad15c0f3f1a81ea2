"""Total-variation denoising: the u that minimises |u - image|^2 / 2 + weight x sigma x sum |gradient u|.

Solved in the dual by Beck and Teboulle's fast gradient projection, with the momentum of Chambolle and Dossal. The
number of steps is fixed and there is no warm start, so the denoiser is one continuous map and a solver can converge.
"""

import numba
import numpy as np
import torch
from torch.nn.functional import pad

from denoisers.base import Denoiser
from pnp_runtime.threads import run_tasks

_STEP = 1 / 8  # the gradient's squared norm is below 8
_DAMPING = 6


class TotalVariation(Denoiser):
    """The prox of isotropic total variation, to the accuracy that `steps` gives."""

    averagedness = 0.5

    def __init__(self, weight: float = 0.8, steps: int = 150) -> None:
        super().__init__()
        if not (0 < weight < np.inf and steps >= 1):
            raise ValueError(f"tv needs a positive weight and at least one step, not {weight} and {steps}.")
        self.weight = weight
        self.halo = steps + 1  # a step reaches one pixel further
        self._momenta = (np.arange(steps) / (np.arange(steps) + _DAMPING)).astype(np.float32)

    def denoise(self, images: torch.Tensor, sigma: torch.Tensor) -> torch.Tensor:
        scale = self.weight * sigma
        scaled = images / scale
        if scaled.requires_grad or scaled.device.type != "cpu":
            return images + scale * _change_in_torch(scaled, self._momenta.tolist())
        source, change = scaled.contiguous().numpy(), np.empty(images.shape, np.float32)
        run_tasks(lambda index: _change(source[index], self._momenta, change[index]), len(source))
        return images + scale * torch.from_numpy(change)


def _change_in_torch(images: torch.Tensor, momenta: list[float]) -> torch.Tensor:
    """The prox at weight 1 minus the image, on any device and with gradients."""

    def gradient(values: torch.Tensor) -> torch.Tensor:
        return torch.stack([pad(values.diff(dim=1), (0, 0, 0, 1)), pad(values.diff(dim=2), (0, 1))])

    def divergence(field: torch.Tensor) -> torch.Tensor:  # the last row and column, which roll brings round, are zero
        return field[0] - field[0].roll(1, 1) + field[1] - field[1].roll(1, 2)

    dual = ahead = images.new_zeros(2, *images.shape)
    for momentum in momenta:
        moved = ahead + _STEP * gradient(images + divergence(ahead))
        moved = moved * moved.square().sum(0).clamp(min=1).rsqrt()
        dual, ahead = moved, dual.lerp(moved, 1 + momentum)
    return divergence(dual)


@numba.njit(nogil=True, cache=True, fastmath={"contract", "nnan", "nsz"}, error_model="numpy")
def _change(image: np.ndarray, momenta: np.ndarray, out: np.ndarray) -> None:
    """What `_change_in_torch` gives for one (y, x) image, in one pass over the rows for each step."""
    rows, columns = image.shape
    # (row + 1, y or x, column + 1): the zero row and column in front are the boundary condition.
    dual = np.zeros((rows + 1, 2, columns + 1), np.float32)
    ahead = np.zeros_like(dual)
    primal = np.zeros((2, columns + 1), np.float32)
    step, one = np.float32(_STEP), np.float32(1)
    for momentum in momenta:
        for row in range(-1, rows):
            here, below = primal[row & 1], primal[~row & 1]
            if row + 1 < rows:
                given, up, down, right = image[row + 1], ahead[row + 1, 0], ahead[row + 2, 0], ahead[row + 2, 1]
                for x in range(columns):
                    below[x] = given[x] + (down[x + 1] - up[x + 1] + right[x + 1] - right[x])
                below[columns] = below[columns - 1]
            else:
                below = here
            if row < 0:
                continue
            dual_y, dual_x, ahead_y, ahead_x = dual[row + 1, 0], dual[row + 1, 1], ahead[row + 1, 0], ahead[row + 1, 1]
            for x in range(columns):
                moved_y = ahead_y[x + 1] + step * (below[x] - here[x])
                moved_x = ahead_x[x + 1] + step * (here[x + 1] - here[x])
                shrink = one / np.sqrt(max(moved_y * moved_y + moved_x * moved_x, one))
                moved_y, moved_x = moved_y * shrink, moved_x * shrink
                ahead_y[x + 1] = moved_y + momentum * (moved_y - dual_y[x + 1])
                ahead_x[x + 1] = moved_x + momentum * (moved_x - dual_x[x + 1])
                dual_y[x + 1], dual_x[x + 1] = moved_y, moved_x
    for row in range(rows):
        for x in range(columns):
            out[row, x] = dual[row + 1, 0, x + 1] - dual[row, 0, x + 1] + dual[row + 1, 1, x + 1] - dual[row + 1, 1, x]
