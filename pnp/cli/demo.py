"""`pnp demo`."""

import time
from pathlib import Path
from typing import Annotated, Any

import typer

from pnp.cli.flags import Overwrite
from pnp.config import Config
from pnp.config.simulation import Simulation
from pnp.files import check_output

PICTURE = Path("pnp-demo.png")  # the demo's own, which it replaces without asking
SCANS = {
    "absorption": Simulation(scan="absorption", slices=1, views=360, photons=20_000),
    "phase": Simulation(scan="stepping", slices=1, views=360, photons=6_000, visibility=0.1, defects=0.1),
}
METHODS: dict[str, dict[str, Any]] = {
    "FBP": {"method": "fbp"},
    "FBP + INSIDEnet": {"method": "fbp", "post": "insidenet"},
    "PnP ADMM": {},
}


def demo(
    output: Annotated[Path, typer.Option("--output", "-o", help="Where to save the picture.")] = PICTURE,
    overwrite: Overwrite = False,
) -> None:
    """Simulate a low-dose absorption scan and a grating scan, reconstruct each in three ways, and save a picture."""
    check_output(output, (), overwrite or output == PICTURE, (".png",))
    print("Simulating a breast phantom.", flush=True)

    import numpy as np

    from pnp import figures, metrics
    from pnp.pipeline import reconstruct
    from pnp.simulation.scanner import simulate

    print(f"\n{'signal':<12}{'method':<18}{'PSNR (dB)':>10}{'SSIM':>8}{'time (s)':>10}")
    rows, windows = [], []
    for signal, settings in SCANS.items():
        simulated = simulate(settings)
        truth, panels = simulated.truth.volumes[signal].numpy(), {}
        reconstruct(simulated.scan, Config(iterations=1))  # so that the times leave out loading the kernels
        for name, options in METHODS.items():
            began = time.perf_counter()
            volume = reconstruct(simulated.scan, Config(**options)).volume
            seconds, psnr = time.perf_counter() - began, metrics.psnr(volume, truth)
            print(f"{signal:<12}{name:<18}{psnr:>10.1f}{metrics.ssim(volume, truth):>8.3f}{seconds:>10.2f}", flush=True)
            panels[f"{name}: {psnr:.1f} dB"] = volume[0]
        rows.append(panels | {f"True {signal}": truth[0]})
        fat, gland = np.quantile(truth[truth > 0.5 * truth.max()], (0.3, 0.9))
        windows.append((1.5 * fat - 0.5 * gland, 1.3 * gland - 0.3 * fat))
    figures.save_figure(figures.slices_figure(rows, ["1/mm"] * len(rows), windows), output)
    print(f"\nWrote {output}.")
