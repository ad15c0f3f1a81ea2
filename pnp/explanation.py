"""A look inside INSIDEnet: its filters and thresholds, and the image and its error after each layer."""

from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

from denoisers.insidenet.inspection import progression
from denoisers.insidenet.model import LAYERS, SCALES, INSIDEnet
from pnp.config.simulation import Simulation
from pnp.figures import middle
from pnp.images.reading import read_stack
from pnp.simulation.pairs import breast_pairs
from pnp_runtime.arrays import as_tensor

SHOWN_LAYERS = range(1, LAYERS, 2)  # every second one, as in the paper's Figure 6
SIDE = 256  # pixels of the image that are shown


def example() -> tuple[torch.Tensor, torch.Tensor | None]:
    """A simulated phase slice by FBP, and its truth."""
    noisy, clean = breast_pairs(Simulation(slices=1, visibility=0.05), seed=0)["phase"]
    return noisy[0], clean[0]


def middle_slices(images: Path, truth: Path | None, select: str | None) -> tuple[torch.Tensor, torch.Tensor | None]:
    """The middle of the middle slice in each file."""
    stacks = [read_stack(path, select).slices for path in (images, truth) if path is not None]
    if stacks[0].shape != stacks[-1].shape:
        raise ValueError(f"{images} is shaped {stacks[0].shape} and {truth} {stacks[-1].shape}; they must match.")
    parts = [as_tensor(middle(stack[len(stack) // 2], 3 * SIDE)).nan_to_num(0, 0, 0) for stack in stacks]
    return parts[0], None if truth is None else parts[1]


def explain(
    network: INSIDEnet, noisy: torch.Tensor, sigma: float, truth: torch.Tensor | None
) -> tuple[Figure, np.ndarray]:
    """The figure for one (y, x) image, and (scale, layer) the mean squared difference from the truth or the input."""
    images = progression(network, noisy, sigma)
    errors = (images - (noisy if truth is None else truth)).square().mean((2, 3)).numpy()
    figure = Figure((18, 12.5), dpi=100)  # with fixed margins: fitting so many panels takes longer than the network
    top, bottom = figure.subfigures(2, height_ratios=(3, 1), squeeze=False).flat
    margins = {"left": 0.005, "right": 0.995, "bottom": 0.01, "top": 0.97, "wspace": 0.03, "hspace": 0.12}
    panels = top.subplots(SCALES, 2 + len(SHOWN_LAYERS), gridspec_kw=margins)
    shown_images, before = middle(images, SIDE).numpy(), middle(noisy, SIDE).numpy()
    low, high = np.quantile(shown_images[-1, -1], (0.005, 0.995))
    grey = {"cmap": "gray", "vmin": low - sigma, "vmax": high + sigma}
    filters = network.transforms().detach().reshape(SCALES, LAYERS, 8, 8, 8, 8)
    for scale, row in enumerate(panels):
        tiles = torch.nn.functional.pad(filters[scale, 0], (0, 1, 0, 1), value=torch.nan)
        row[0].imshow(tiles.transpose(1, 2).reshape(72, 72).numpy(), "RdBu_r", vmin=-0.3, vmax=0.3)
        row[1].imshow(shown_images[scale - 1, -1] if scale else before, **grey)
        for panel, layer in zip(row[2:], SHOWN_LAYERS, strict=True):
            panel.imshow(shown_images[scale, layer], **grey)
        titles = [f"scale {scale}: filters of layer 1", "before", *(f"after layer {n + 1}" for n in SHOWN_LAYERS)]
        for panel, title in zip(row, titles, strict=True):
            panel.set_axis_off()
            panel.set_title(title, fontsize=10)

    left, right = bottom.subplots(1, 2, gridspec_kw={"left": 0.03, "right": 0.99, "bottom": 0.16, "wspace": 0.1})
    shown = left.imshow(
        network.thresholds().detach().flatten(0, 1).numpy(), norm="log", aspect="auto", extent=(0, 64, SCALES, 0)
    )
    left.set(title="thresholds, ten layers to a scale", xlabel="coefficient", ylabel="scale", yticks=range(SCALES))
    bottom.colorbar(shown, ax=left, label="sigmas")
    for scale, curve in enumerate(errors):
        right.plot(1 + scale * LAYERS + np.arange(LAYERS), curve, marker=".", label=f"scale {scale}")
    right.set(xlabel="layer", ylabel="mean squared " + ("change from the input" if truth is None else "error"))
    right.legend()
    return figure, errors
