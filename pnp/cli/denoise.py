"""`pnp denoise`."""

from pathlib import Path
from typing import Annotated

import typer

from pnp.cli.flags import Output, Overwrite, Select, with_settings
from pnp.config.denoising import DenoisingOptions


@with_settings(DenoisingOptions)
def denoise(
    images: Annotated[Path, typer.Argument(help="A TIFF, HDF5, .npy or DICOM file, or a folder of TIFF or DICOM.")],
    output: Output,
    settings: DenoisingOptions,
    select: Select = None,
    overwrite: Overwrite = False,
) -> None:
    """Denoise reconstructed slices. The output is .h5, .tif or .npy, or without a suffix a folder of TIFF or DICOM."""
    from pnp.images.denoising import denoise_stack
    from pnp.images.reading import read_stack

    stack = read_stack(images, select)
    for note in stack.notes:
        print(note)
    denoise_stack(stack, output, settings, overwrite)
    print(f"Wrote {output}: {' x '.join(map(str, stack.slices.shape))}, denoised by {settings.denoiser}.")
