"""`pnp simulate`."""

from typing import Annotated

import typer

from pnp.cli.flags import Output, Overwrite, with_settings
from pnp.config.simulation import Simulation
from pnp.files import check_output


@with_settings(Simulation)
def simulate(
    output: Output,
    settings: Simulation,
    seed: Annotated[int, typer.Option(min=0, help="Sets the anatomy, the scanner's unevenness and the noise.")] = 0,
    device: Annotated[str, typer.Option(help="cpu or cuda. The noise differs between them.")] = "cpu",
    overwrite: Overwrite = False,
) -> None:
    """Simulate a scan of a breast phantom. The true volumes are saved beside it, as NAME-truth-SIGNAL.h5."""
    signals = ["absorption"]
    if settings.scan != "absorption":
        signals += ["phase", "dark-field"] if settings.lesion_scattering else ["phase"]
    check_output(output, (), overwrite, (".h5", ".hdf5"))
    truths = {signal: output.with_stem(f"{output.stem}-truth-{signal}") for signal in signals}
    for path in truths.values():
        check_output(path, (), overwrite)

    from pnp.devices import choose_device
    from pnp.files import volume_writer, write_scan
    from pnp.simulation.scanner import simulate as run

    simulated = run(settings, seed, choose_device(device))
    write_scan(output, simulated.scan)
    print(f"Wrote {output}: counts of shape {simulated.scan.projections.shape}.")
    for signal, path in truths.items():
        with volume_writer(
            path,
            simulated.truth.grid.shape,
            voxel_size=settings.voxel_size,
            units="1/mm",
            length_unit="mm",
            center=simulated.geometry.center,
            config=settings.model_dump_json(),
        ) as write:
            write(simulated.truth.volumes[signal].cpu().numpy())
        print(f"Wrote {path}.")
