"""`pnp compare`."""

import itertools
import time
from pathlib import Path
from typing import Annotated

import typer

from pnp.cli.flags import Output, Overwrite, with_settings
from pnp.config import Config
from pnp.files import check_output

MOST_PANELS = 24


@with_settings(Config)
def compare(
    scan: Annotated[Path, typer.Argument(help="The scan, as for pnp reconstruct.")],
    output: Output,
    settings: Config,
    denoisers: Annotated[str, typer.Option(metavar="NAME,NAME", help="The priors, one for each row.")] = "",
    strengths: Annotated[str, typer.Option(metavar="FACTOR,FACTOR", help="The strengths, one for each column.")] = "",
    overwrite: Overwrite = False,
) -> None:
    """Reconstruct one slice with several priors or strengths, side by side in a PNG. By default, three strengths."""
    check_output(output, [scan], overwrite, (".png",))
    if settings.method == "fbp":
        raise ValueError("FBP has no prior to compare, and is shown anyway; choose --method admm or pgd.")
    names = denoisers.replace(",", " ").split() or [settings.denoiser]
    factors = strengths.replace(",", " ").split() or ([str(settings.strength)] if denoisers else ["0.5", "1", "2"])
    if len(names) * len(factors) > MOST_PANELS:
        raise ValueError(f"That makes {len(names) * len(factors)} panels, and the limit is {MOST_PANELS}.")
    trials = [
        Config.load(**settings.model_dump() | {"denoiser": name, "strength": factor})
        for name, factor in itertools.product(names, factors)
    ]

    from pnp import figures
    from pnp.acquisition.settings import read_scan
    from pnp.pipeline import reconstruct
    from pnp.preprocess.region import detector_region

    data = read_scan(scan, settings)
    rows: dict[str, dict[str, object]] = {trial.denoiser: {} for trial in trials}
    chosen = detector_region(data, settings).slices(settings.slices)
    middle = chosen[len(chosen) // 2]
    fixed: dict[str, object] = {"slices": f"{middle}:{middle + 1}"}
    for trial in trials:
        began = time.perf_counter()
        result = reconstruct(data, trial.model_copy(update=fixed | {"checks": False}))
        fixed["center"] = result.center
        title = f"{trial.denoiser}, strength {trial.strength:g}"
        print(f"{title}: {len(result.history)} iterations in {time.perf_counter() - began:.1f} s.", flush=True)
        rows[trial.denoiser] |= {"FBP": result.fbp_slice, title: result.volume[0]}
    figures.save_figure(figures.slices_figure([*rows.values()], [result.units] * len(rows)), output)
    print(f"Wrote {output}: slice {middle}.")
