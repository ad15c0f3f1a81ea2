"""A projection denoiser's size and training, and what both methods provide."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch

from denoisers.noise2self.detector import DetectorNoise

MOST_STEPS = 2000


@dataclass(frozen=True, kw_only=True)
class Recipe:
    """`batch` counts crops of `crop` pixels a side. Training ends after `steps` or `epochs`, whichever is first.

    With neither, the steps grow with the root of the number of samples, up to MOST_STEPS.
    """

    steps: int | None = None
    epochs: float | None = None
    batch: int
    crop: int
    learning_rate: float
    momentum: float
    channels: int
    blocks: int

    def __post_init__(self) -> None:
        limits = {"steps": 1e7, "epochs": 1e4, "batch": 1024, "crop": 1e6, "channels": 256, "blocks": 32}
        for name, limit in (limits | {"learning_rate": 0.1}).items():
            if (value := getattr(self, name)) is not None and not 0 < value <= limit:
                raise ValueError(f"{name} is {value}, but must be above 0 and at most {limit:g}.")

    def plan(self, shape: torch.Size) -> tuple[int, tuple[int, int]]:
        """The number of steps and the crop's shape for frames shaped (..., row, column)."""
        height, width = min(shape[-2], self.crop), min(shape[-1], max(self.crop, self.crop**2 // shape[-2]))
        limits = [self.steps, self.epochs and self.epochs * shape.numel() / (self.batch * height * width)]
        steps = min(filter(None, limits), default=min(math.sqrt(shape.numel()) / 4, MOST_STEPS))
        return math.ceil(steps), (height, width)


class Method(torch.nn.Module, ABC):
    """Frames are (series, view, row, column) in order of angle; their beam is (series, 1, row, column)."""

    default: Recipe
    halo: int
    alignment: int

    def __init__(self, recipe: Recipe, radius: tuple[int, int]) -> None:
        super().__init__()
        self.recipe, self.radius = recipe, radius  # the blind spot reaches this many (rows, columns) from its pixel

    @abstractmethod
    def learn(self, frames: torch.Tensor, beam: torch.Tensor, noise: DetectorNoise) -> None: ...

    @abstractmethod
    def predict(self, frames: torch.Tensor, beam: torch.Tensor, noise: DetectorNoise, views: range) -> torch.Tensor:
        """These views, denoised."""
