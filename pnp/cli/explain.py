"""`pnp explain`."""

from pathlib import Path
from typing import Annotated

import typer

from pnp.cli.flags import Output, Overwrite, Select, with_settings
from pnp.config.denoising import DenoiserOptions
from pnp.files import check_output


@with_settings(DenoiserOptions)
def explain(
    output: Output,
    settings: DenoiserOptions,
    images: Annotated[
        Path | None, typer.Argument(help="Noisy slices; the middle one is used. Simulated by default.")
    ] = None,
    truth: Annotated[Path | None, typer.Option(help="Their clean counterparts, for the error by layer.")] = None,
    select: Select = None,
    overwrite: Overwrite = False,
) -> None:
    """Picture an INSIDEnet's filters and thresholds, the image after each layer, and the error by layer, in a PNG."""
    check_output(output, filter(None, (images, truth)), overwrite, (".png",))
    if truth is not None and images is None:
        raise ValueError("--truth is given without the noisy images that belong to it.")

    from denoisers import registry
    from denoisers.insidenet.model import INSIDEnet
    from denoisers.noise import estimate_sigma
    from pnp import explanation, figures

    network = registry.denoiser(settings.denoiser, weights=settings.weights)
    if not isinstance(network, INSIDEnet):
        raise ValueError(f"Only insidenet and insidenet-gated can be explained, not {settings.denoiser}.")
    noisy, clean = explanation.example() if images is None else explanation.middle_slices(images, truth, select)
    sigma = float(estimate_sigma(noisy[None])) if settings.sigma is None else settings.sigma
    if not sigma:
        raise ValueError("The image shows no noise, so no layer would change it; give --sigma.")
    figure, errors = explanation.explain(network, noisy, sigma, clean)
    figures.save_figure(figure, output)
    measure = "change" if clean is None else "error"
    print(f"Mean squared {measure} after each scale:", ", ".join(f"{each:.3g}" for each in errors[:, -1]))
    print(f"Wrote {output}.")
