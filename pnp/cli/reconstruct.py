"""`pnp reconstruct`."""

from pathlib import Path
from typing import Annotated

import typer

from pnp.cli.flags import Output, Overwrite, with_settings
from pnp.config import Config
from pnp.files import check_output


@with_settings(Config)
def reconstruct(
    scan: Annotated[
        Path, typer.Argument(help="The scan: an HDF5, NeXus, TIFF, .npy, MATLAB or .xtekct file, or a folder.")
    ],
    output: Output,
    settings: Config,
    overwrite: Overwrite = False,
) -> None:
    """Reconstruct a raw scan into a .h5, .tif or .npy volume. A preview with FBP beside it is saved as NAME.png."""
    preview, plot = output.with_suffix(".png"), output.with_name(f"{output.stem}-convergence.png")
    scan.stat()
    check_output(output, [scan], overwrite)
    for picture in (preview, plot):
        check_output(picture, [scan], overwrite, (".png",))

    import torch
    from tqdm import tqdm

    from pnp import figures, pipeline
    from pnp.files import read_scan

    if settings.threads:
        torch.set_num_threads(settings.threads)
    data = read_scan(scan, settings)
    check_output(output, data.sources, overwrite)
    print(f"Reconstructing {scan}: projections of {' x '.join(map(str, data.projections.shape))}.", flush=True)
    with tqdm(desc=settings.method, unit=" iterations", disable=settings.method == "fbp" or None, leave=False) as bar:

        def show(state: pipeline.Result) -> None:
            bar.set_postfix_str(f"residual {state.history[-1].residual:.1e}", refresh=False)
            bar.update()

        result = pipeline.reconstruct(data, settings, show)
    result.save(output, overwrite)

    panels = {"FBP": result.fbp_slice}
    if settings.method != "fbp" or settings.post:
        steps = [
            "FBP" if settings.method == "fbp" else f"{settings.method.upper()} with {settings.denoiser}",
            settings.post,
        ]
        panels[", then ".join(filter(None, steps))] = result.volume[len(result.volume) // 2]
    figures.save_figure(figures.slices_figure([panels], [result.units]), preview)
    if result.history:
        residuals, applications, _ = zip(*result.history, strict=True)
        curves = {settings.method: (applications, residuals)}
        figures.save_figure(figures.curves_figure(curves, "applications of AᵀA", "fixed-point residual", "log"), plot)
    for note in result.notes:
        print(note)
    print(f"Wrote {output} ({' x '.join(map(str, result.volume.shape))}, in {result.units}) and {preview}.")
