"""`pnp reconstruct`."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pnp.cli.flags import Output, Overwrite, with_settings
from pnp.cli.progress import Display
from pnp.config import Config
from pnp.files import check_output, check_volume
from pnp.storage.formats import format_of

if TYPE_CHECKING:
    from pnp.pipeline import Reconstruction
    from pnp.scan import Scan


@with_settings(Config)
def reconstruct(
    scan: Annotated[
        Path,
        typer.Argument(help="The scan: HDF5, NeXus, TIFF, FITS, PNG, raw, .npy, MATLAB, or a scanner's own files."),
    ],
    output: Output,
    settings: Config,
    overwrite: Overwrite = False,
) -> None:
    """Reconstruct a raw scan. The output is .h5, .tif, .npy, .nii, .nii.gz, .zarr, or a folder of TIFF slices.

    A preview with FBP beside it is saved as NAME.png. A scan of any size is streamed within --memory. If the run is cut
    short, the same command resumes it.
    """
    scan.stat()
    check_volume(output, [scan], overwrite)
    _pictures(output, [scan], settings, overwrite)
    with Display(output):  # for a Ctrl-C
        from pnp.acquisition.settings import read_scan

        data = read_scan(scan, settings)
    run_shown(output, data, settings, overwrite)


def run_shown(output: Path, data: "Scan", settings: Config, overwrite: bool) -> "Reconstruction":
    """One run, with its progress, its notes and its pictures."""
    preview, plot = _pictures(output, data.sources, settings, overwrite)
    with Display(output) as display:
        from pnp.pipeline import reconstruct_to

        print(f"Reconstructing {data.sources[0]}: projections of {' x '.join(map(str, data.projections.shape))}.")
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
    return result


def _pictures(output: Path, inputs: Sequence[Path], settings: Config, overwrite: bool) -> tuple[Path, Path]:
    """The names of the preview and the convergence plot, checked."""
    named = output if output.name not in ("", "..") else output.resolve()
    stem = named.name[: len(named.name) - len(format_of(named))].removesuffix(".ome")
    preview, plot = named.with_name(f"{stem}.png"), named.with_name(f"{stem}-convergence.png")
    for picture in [preview] if settings.method == "fbp" else [preview, plot]:
        try:
            check_output(picture, inputs, overwrite, (".png",))
        except ValueError as error:
            raise ValueError(f"The run saves a picture beside {output}, but {error}") from None
    return preview, plot


def _solver_flags(settings: Config) -> list[str]:
    """Those that are not at their defaults."""
    names = {"denoiser", "strength", "depth", "nonnegative", "iterations", "tolerance", "restore"}
    names |= {"upper_bound", "support"}
    return ["--" + name.replace("_", "-") for name in settings.model_dump(include=names, exclude_defaults=True)]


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
