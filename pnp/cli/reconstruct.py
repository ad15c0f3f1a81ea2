"""`pnp reconstruct`."""

from pathlib import Path
from typing import Annotated, Any

import typer

from pnp.cli.flags import Output, Overwrite, with_settings
from pnp.cli.progress import Display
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
    """Reconstruct a raw scan into a .h5, .tif or .npy volume. A preview with FBP beside it is saved as NAME.png.

    A scan of any size is streamed within --memory. If the run is cut short, the same command resumes it.
    """
    preview, plot = output.with_suffix(".png"), output.with_name(f"{output.stem}-convergence.png")
    scan.stat()
    check_output(output, [scan], overwrite)
    for picture in [preview] if settings.method == "fbp" else [preview, plot]:
        try:
            check_output(picture, [scan], overwrite, (".png",))
        except ValueError as error:
            raise ValueError(f"The run saves a picture beside {output}, but {error}") from None

    with Display(output) as display:
        from pnp.acquisition.settings import read_scan
        from pnp.pipeline import reconstruct_to

        data = read_scan(scan, settings)
        print(f"Reconstructing {scan}: projections of {' x '.join(map(str, data.projections.shape))}.")
        one_shot = data.projections.shape[1:-2] == (1,)  # its fit has a prior under any method
        if settings.method == "fbp" and not one_shot and (unused := _solver_flags(settings)):
            print(f"FBP has no prior, so this has no effect: {', '.join(unused)}. --post NAME denoises its slices.")
        print("".join(f"{note}\n" for note in data.notes), end="", flush=True)  # before a long run, or its refusal
        result = reconstruct_to(
            output, data, settings, overwrite=overwrite, callback=display.iteration, progress=display.advance
        )
    _draw(result, preview, plot)
    for note in result.notes[len(data.notes) :]:
        print(note)
    print(f"Wrote {output} ({' x '.join(map(str, result.volume.shape))}, in {result.units}) and {preview}.")


def _solver_flags(settings: Config) -> list[str]:
    """Those that are not at their defaults."""
    names = {"denoiser", "strength", "depth", "nonnegative", "iterations", "tolerance", "restore"}
    return [f"--{name}" for name in settings.model_dump(include=names, exclude_defaults=True)]


def _draw(result: Any, preview: Path, plot: Path) -> None:
    from pnp import figures

    settings, panels = result.config, {"FBP": result.fbp_slice}
    if settings.method != "fbp" or settings.post:
        method = "FBP" if settings.method == "fbp" else f"{settings.method.upper()} with {settings.denoiser}"
        panels[", then ".join(filter(None, [method, settings.post]))] = result.volume[len(result.volume) // 2]
    figures.save_figure(figures.slices_figure([panels], [result.units]), preview)
    if result.history:
        residuals, applications, _ = zip(*result.history, strict=True)
        curves = {settings.method: (applications, residuals)}
        figures.save_figure(figures.curves_figure(curves, "applications of AᵀA", "fixed-point residual", "log"), plot)
