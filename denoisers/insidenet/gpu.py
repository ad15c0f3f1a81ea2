"""One scale of INSIDEnet on CUDA: a block of patches stays in registers through all layers."""

import torch
import triton
import triton.language as tl

from denoisers.insidenet.context import FEATURES
from denoisers.insidenet.layers import Layers

BLOCK, WARPS, STAGES = 128, 8, 2


def removed(
    layers: Layers,
    padded: torch.Tensor,
    offsets: torch.Tensor,
    guide: torch.Tensor | None,
    features: torch.Tensor | None,
    rows: torch.Tensor,
    columns: torch.Tensor,
) -> torch.Tensor:
    """See `layers.removed`; the result still has its margins."""
    result = torch.zeros_like(padded)
    with torch.cuda.device_of(padded):
        _removed[(triton.cdiv(offsets.numel(), BLOCK),)](
            *(
                *layers,
                padded,
                guide,
                features,
                offsets,
                rows,
                columns,
                result,
                offsets.numel(),
                len(rows),
                len(columns),
            ),
            LAYERS=len(layers.matrices) - 1,
            FEATURES=FEATURES,
            BLOCK=BLOCK,
            num_warps=WARPS,
            num_stages=STAGES if guide is None else 1,  # two would need more shared memory than most cards have
        )
    return result


@triton.jit
def _centred(padded, corner, place):  # type: ignore[no-untyped-def]
    values = tl.load(padded + place) - tl.load(padded + corner)[:, None]
    return values - tl.sum(values, 1)[:, None] / 64


@triton.jit(do_not_specialize=["total", "height", "width"])
def _removed(  # type: ignore[no-untyped-def]
    matrices, steepness, guiding, mixing, padded, guide, features, offsets, rows, columns, result, total, height, width,
    LAYERS: tl.constexpr, FEATURES: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    patch = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    inside = patch < total
    patch = tl.minimum(patch, total - 1)
    column, row, image = patch % width, patch // width % height, patch // width // height
    pixel = tl.arange(0, 64)
    pitch = 2 * width + 6
    corner = (image * (2 * height + 6) + 2 * row) * pitch + 2 * column
    place = corner[:, None] + (pixel // 8 * pitch + pixel % 8)[None, :]
    if guiding is not None:
        leading = _centred(guide, corner, place) * tl.load(features + patch * FEATURES)[:, None]
        feature = tl.arange(0, 16)  # the shortest axis that a product may have
        kinds = tl.load(
            features + patch[:, None] * FEATURES + feature[None, :], mask=feature[None, :] < FEATURES, other=0.0
        )
        mixes = mixing + (feature % FEATURES)[:, None] * 64 + pixel[None, :]

    # Three TF32 products give float32 accuracy on the tensor cores.
    entries = pixel[:, None] * 64 + pixel[None, :]
    values = tl.dot(_centred(padded, corner, place), tl.load(matrices + entries), input_precision="tf32x3")
    for layer in range(LAYERS):
        if steepness is not None:
            values *= tl.sigmoid(tl.load(steepness + layer * 64 + pixel)[None, :] * (tl.abs(values) - 1))
        elif guiding is not None:
            strength = tl.dot(leading, tl.load(guiding + layer * 4096 + entries), input_precision="tf32x3")
            trust = tl.dot(
                kinds, tl.load(mixes + 2 * layer * FEATURES * 64), tl.abs(strength), input_precision="tf32x3"
            )
            values *= trust
            values -= tl.minimum(tl.maximum(values, -1.0), 1.0)
            values /= tl.dot(kinds, tl.load(mixes + (2 * layer + 1) * FEATURES * 64), trust, input_precision="tf32x3")
        else:
            values -= tl.minimum(tl.maximum(values, -1.0), 1.0)
        values = tl.dot(values, tl.load(matrices + (layer + 1) * 4096 + entries), input_precision="tf32x3")

    taken = _centred(padded, corner, place) - values + tl.load(offsets + patch)[:, None]
    share = tl.load(rows + row) * tl.load(columns + column)
    tl.atomic_add(result + place, taken * share[:, None], mask=inside[:, None], sem="relaxed")
