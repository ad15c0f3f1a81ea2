"""The Triton projectors beside ASTRA's, on one GPU: `python benchmarks/gpu_projectors.py`."""

import numpy as np
import torch
from timing import best_time

import pnp
from operators.geometry import Geometry


def circle(views: int) -> np.ndarray:
    return np.arange(views) * 2 * np.pi / views


def cone(views: int, detector: tuple[int, int], pixel: float, magnification: float) -> Geometry:
    distances = {"source_to_axis": 1000, "source_to_detector": 1000 * magnification}
    return pnp.cone_beam(angles=circle(views), detector_shape=detector, pixel_size=pixel, **distances)


CUBE = pnp.Grid((512, 512, 512))
PAIRS = {
    "parallel, 512^3, 720 x 512 x 512": (pnp.parallel_beam(angles=circle(720) / 2, detector_shape=(512, 512)), CUBE),
    "cone, 512^3, 720 x 512 x 512": (cone(720, (512, 512), 1.5, 1.5), CUBE),
    "cone, 512^3, 720 x 768 x 768": (cone(720, (768, 768), 1.5, 1.5), CUBE),
    "cone, 44 x 1536^2, 600 x 104 x 3524": (cone(600, (104, 3524), 0.075, 1.72), pnp.Grid((44, 1536, 1536), 0.1)),
}


def measure(A: pnp.Absorption, x: torch.Tensor, y: torch.Tensor) -> float:
    """Print one back end's figures, and return the time of the pair."""
    left, right = (A(x) * y).sum(dtype=torch.float64), (x * A.T(y)).sum(dtype=torch.float64)
    forward, adjoint = best_time(lambda: A(x), 2, warm_up=False), best_time(lambda: A.T(y), 2, warm_up=False)
    print(f"  {A.backend:7} forward {forward:.3f} s, adjoint {adjoint:.3f} s, dot test {abs(left / right - 1):.0e}")
    return forward + adjoint


def main() -> None:
    print(torch.cuda.get_device_name())
    torch.manual_seed(0)
    for name, (geometry, grid) in PAIRS.items():
        print(name)
        x = torch.randn(grid.shape, device="cuda")
        ours, astra = (pnp.Absorption(geometry, grid, backend) for backend in ("triton", "astra"))
        y = ours(x)
        y = y / y.std() + torch.randn_like(y)  # with an unrelated y, the products could cancel to nothing
        time = measure(ours, x, y)
        print(f"  the pair is {measure(astra, x, y) / time:.1f} times as fast as ASTRA's")

    A = pnp.Absorption(cone(680, (768, 1024), 0.388, 1.5), pnp.Grid((256, 512, 512), (1, 0.5, 0.5)))
    y = torch.rand(A.geometry.shape, device="cuda")
    print(f"FDK, 680 x 768 x 1024 into 256 x 512 x 512: {best_time(lambda: pnp.fbp(A, y), 3):.3f} s")


if __name__ == "__main__":
    main()
