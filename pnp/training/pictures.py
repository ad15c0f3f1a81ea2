"""Real pictures to train on, from a folder of PNG files."""

from pathlib import Path

import torch
import torch.nn.functional as F
from skimage.io import imread

from pnp.training.textures import log_uniform

HELD_OUT = 10  # every so many pictures are for validation
TRIES = 3  # crops of which the most varied is taken, since much of a clinical slice is air


def read_pictures(folder: Path, most_pixels: int) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
    """Those for training, and those for validation."""
    paths = sorted(path for path in folder.iterdir() if path.suffix.lower() == ".png")
    if len(paths) < 2:
        raise ValueError(f"{folder} holds {len(paths)} PNG files, and training needs two or more.")
    pictures = []
    for path in paths:
        pictures.append(torch.from_numpy(imread(path, as_gray=True).astype("f4")))
        if (most_pixels := most_pixels - pictures[-1].numel()) < 0:
            raise ValueError(f"The pictures in {folder} are too large to hold in memory; use fewer.")
    return [each for index, each in enumerate(pictures) if index % HELD_OUT], pictures[::HELD_OUT]


def picture_crop(pictures: list[torch.Tensor], size: int) -> torch.Tensor:
    """A square from one of them, enlarged up to two and a half times."""
    picture = pictures[int(torch.randint(len(pictures), ()))]
    side = min(round(size / float(log_uniform(1, 1, 2.5))), *picture.shape)
    corners = ([int(torch.randint(length - side + 1, ())) for length in picture.shape] for _ in range(TRIES))
    crop = max(
        (picture[top : top + side, left : left + side] for top, left in corners), key=lambda each: float(each.std())
    )
    return F.interpolate(crop[None, None], size, mode="bicubic")[0, 0]
