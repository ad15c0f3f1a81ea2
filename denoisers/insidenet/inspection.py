"""INSIDEnet's image after each of its layers."""

from functools import partial

import torch

from denoisers.insidenet.layers import Layers, Stage, removed_fused
from denoisers.insidenet.model import LAYERS, INSIDEnet


@torch.no_grad()
def progression(network: INSIDEnet, image: torch.Tensor, sigma: float) -> torch.Tensor:
    """(scale, layer, y, x): the result if the network stopped after that layer. The last one is its real result."""
    scales, scaled = [each.to(image.device) for each in network.layers()], image[None] / sigma
    back = network.transforms() * network.thresholds()[..., None]
    back = (back - back.mean(3, keepdim=True)).float()
    results = []
    for scale, whole in enumerate(scales):
        for layer in range(LAYERS):
            short = Layers(torch.cat([whole.matrices[: layer + 1], back[scale, layer, None]]), whole.steepness)
            stages: list[Stage] = [partial(removed_fused, each) for each in (*scales[:scale], short)]
            results.append(image - sigma * network.noise(stages, scaled)[0])
    return torch.stack(results).unflatten(0, (len(scales), LAYERS))
