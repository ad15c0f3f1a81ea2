"""One scale of INSIDEnet on CUDA: a block of patches stays in registers through all layers."""

import torch
import triton
import triton.language as tl

from denoisers.insidenet.layers import Layers

BLOCK, WARPS, STAGES = 128, 8, 2


def removed(
    layers: Layers, padded: torch.Tensor, offsets: torch.Tensor, rows: torch.Tensor, columns: torch.Tensor
) -> torch.Tensor:
    """See `layers.removed`; the result still has its margins."""
    result = torch.zeros_like(padded)
    gated = layers.steepness is not None
    with torch.cuda.device_of(padded):
        _removed[(triton.cdiv(offsets.numel(), BLOCK),)](
            *(layers.matrices, layers.steepness if gated else layers.matrices, padded, offsets, rows, columns, result),
            *(offsets.numel(), len(rows), len(columns)),
            LAYERS=len(layers.matrices) - 1,
            GATED=gated,
            BLOCK=BLOCK,
            num_warps=WARPS,
            num_stages=STAGES,
        )
    return result


@triton.jit(do_not_specialize=["total", "height", "width"])
def _removed(  # type: ignore[no-untyped-def]
    matrices, steepness, padded, offsets, rows, columns, result, total, height, width,
    LAYERS: tl.constexpr, GATED: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    patch = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside = patch < total
    patch = tl.minimum(patch, total - 1)
    column, row, image = patch % width, patch // width % height, patch // width // height
    pixel = tl.arange(0, 64)
    pitch = 2 * width + 6
    corner = (image * (2 * height + 6) + 2 * row) * pitch + 2 * column
    place = corner[:, None] + (pixel // 8 * pitch + pixel % 8)[None, :]
    centred = tl.load(padded + place) - tl.load(padded + corner)[:, None]
    centred -= tl.sum(centred, 1)[:, None] / 64

    # Three TF32 products give float32 accuracy on the tensor cores.
    entries = pixel[:, None] * 64 + pixel[None, :]
    values = tl.dot(centred, tl.load(matrices + entries), input_precision="tf32x3")
    for layer in range(LAYERS):
        if GATED:
            values *= tl.sigmoid(tl.load(steepness + layer * 64 + pixel)[None, :] * (tl.abs(values) - 1))
        else:
            values -= tl.minimum(tl.maximum(values, -1.0), 1.0)
        values = tl.dot(values, tl.load(matrices + (layer + 1) * 4096 + entries), input_precision="tf32x3")

    taken = centred - values + tl.load(offsets + patch)[:, None]
    share = tl.load(rows + row) * tl.load(columns + column)
    tl.atomic_add(result + place, taken * share[:, None], mask=inside[:, None], sem="relaxed")
