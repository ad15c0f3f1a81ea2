"""`pnp evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

from pnp.cli.flags import Overwrite, Select

_BOX = "Y0:Y1,X0:X1"


def evaluate(
    images: Annotated[list[Path], typer.Argument(help="The results to compare, in any format that denoise reads.")],
    truth: Annotated[Path | None, typer.Option(help="The true or reference slices.")] = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", help="A figure: .png, .pdf or .svg.")] = None,
    csv: Annotated[Path | None, typer.Option(help="Save the table as a .csv file too.")] = None,
    slices: Annotated[str | None, typer.Option(metavar="A:B", help="Only these slices, counted as in Python.")] = None,
    region: Annotated[
        str | None, typer.Option(metavar=_BOX, help="A uniform box for SNR and CNR. Found in the truth by default.")
    ] = None,
    background: Annotated[str | None, typer.Option(metavar=_BOX, help="The second uniform box, for CNR.")] = None,
    select: Select = None,
    overwrite: Overwrite = False,
) -> None:
    """Score slices by nMAE, SNR, CNR, SSIM, PSNR, edge width and noise spectrum, as a table and a figure."""
    from pnp.files import atomic, check_output
    from pnp.images import evaluation, report

    for path, suffixes in ((output, (".png", ".pdf", ".svg")), (csv, (".csv",))):
        if path:
            check_output(path, [*images, *filter(None, [truth])], overwrite, suffixes)
    result = evaluation.evaluate(images, truth, slices=slices, region=region, background=background, select=select)
    print(report.table(result))
    for path, save in ((output, report.save_figure), (csv, report.save_csv)):
        if path:
            with atomic(path) as temporary:
                save(result, temporary)
            print(f"Wrote {path}.")
