"""`pnp reconstruct`."""

from collections.abc import Sequence
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from pnp.cli.flags import Output, Overwrite, with_settings
from pnp.cli.progress import Display
from pnp.cli.verdict import FAILED_CHECK, Strict, check_strict, show_verdict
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
    strict: Strict = False,
) -> None:
    """Reconstruct a raw scan. The output is .h5, .tif, .npy, .nii, .nii.gz, .zarr, or a folder of TIFF slices.

    It ends with a verdict, and saves the evidence as NAME.html and a preview as NAME.png. A scan of any size is
    streamed within --memory. If the run is cut short, the same command resumes it.
    """
    scan.stat()
    check_strict(strict, settings)
    check_volume(output, [scan], overwrite)
    _pictures(output, [scan], settings, overwrite)
    with Display(output):  # for a Ctrl-C
        from pnp.acquisition.settings import read_scan

        data = read_scan(scan, settings)
    if not run_shown(output, data, settings, overwrite).passed and strict:
        raise typer.Exit(FAILED_CHECK)


def run_shown(output: Path, data: "Scan", settings: Config, overwrite: bool) -> "Reconstruction":
    """One run, with its progress, its notes and its pictures."""
    preview, plot, page = _pictures(output, data.sources, settings, overwrite)
    with Display(output) as display:
        from pnp.pipeline import reconstruct_to
        from pnp.pipeline.page import is_page

        print(f"Reconstructing {data.sources[0]}: projections of {' x '.join(map(str, data.projections.shape))}.")
        one_shot = data.projections.shape[1:-2] == (1,)  # its fit has a prior under any method
        if settings.method == "fbp" and not one_shot and (unused := _solver_flags(settings)):
            print(f"FBP has no prior, so this has no effect: {', '.join(unused)}. --post NAME denoises its slices.")
        print("".join(f"{note}\n" for note in data.notes), end="", flush=True)  # before a long run, or its refusal
        result = reconstruct_to(
            output, data, settings, overwrite=overwrite, callback=display.iteration, progress=display.advance
        )
    _draw(result, preview, plot)
    if result.verdict:
        result.save_page(page, overwrite=True, output=output.name)
    elif is_page(page):  # its verdict was on another volume
        page.unlink()
    for note in result.notes[len(data.notes) :]:
        print(note)
    beside = f", {preview} and {page}" if result.verdict else f" and {preview}"
    print(f"Wrote {output} ({' x '.join(map(str, result.volume.shape))}, in {result.units}){beside}.")
    show_verdict(result, "Verdict")
    return result


def _pictures(output: Path, inputs: Sequence[Path], settings: Config, overwrite: bool) -> list[Path]:
    """The names of the preview, the convergence plot and the page, checked."""
    named = output if output.name not in ("", "..") else output.resolve()
    stem = named.name[: len(named.name) - len(format_of(named))].removesuffix(".ome")
    endings = {".png": True, "-convergence.png": settings.method != "fbp", ".html": settings.checks}
    paths = [named.with_name(stem + ending) for ending in endings]
    for path in compress(paths, endings.values()):
        try:
            check_output(path, inputs, overwrite, (path.suffix,))
        except ValueError as error:
            what = "a page" if path.suffix == ".html" else "a picture"
            raise ValueError(f"The run saves {what} beside {output}, but {error}") from None
    return paths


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
