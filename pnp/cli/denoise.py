"""`pnp denoise`."""

import statistics
from pathlib import Path
from typing import Annotated

import typer

from pnp.cli.flags import Output, Overwrite, Select, with_settings
from pnp.config.denoising import DenoisingOptions


@with_settings(DenoisingOptions)
def denoise(
    images: Annotated[Path, typer.Argument(help="TIFF, HDF5, .npy, NIfTI, Zarr or DICOM: a file or a folder.")],
    output: Output,
    settings: DenoisingOptions,
    select: Select = None,
    overwrite: Overwrite = False,
) -> None:
    """Denoise reconstructed slices. The output is .h5, .tif, .npy, .nii(.gz), .zarr, or a folder of slices."""
    from pnp.images.denoising import denoise_stack
    from pnp.images.reading import read_stack

    stack = read_stack(images, select)
    for note in stack.notes:
        print(note)
    sigmas = denoise_stack(stack, output, settings, overwrite, print)
    if settings.sigma is None:
        print(_estimated(sigmas.tolist(), "" if stack.units == "unknown" else f" {stack.units}"))
    print(f"Wrote {output}: {' x '.join(map(str, stack.slices.shape))}, denoised by {settings.denoiser}.")


def _estimated(sigmas: list[float], unit: str) -> str:
    if not (found := [sigma for sigma in sigmas if sigma]):
        return "Estimated sigma: 0. No noise was found, so nothing was removed; give --sigma to denoise all the same."
    low, middle, high = (f"{float(f'{pick(found):.3g}'):g}" for pick in (min, statistics.median, max))
    spread = f", from {low} to {high} across the slices" if low != high else ""
    clean = len(sigmas) - len(found)
    return f"Estimated sigma: {middle}{unit}{spread}." + f" Slices left as they were, with no noise: {clean}." * bool(
        clean
    )
