"""`pnp train`."""

from typing import Annotated

import typer

from pnp.cli.flags import Output, Overwrite, with_settings
from pnp.config.training import Training
from pnp.files import atomic, check_output


@with_settings(Training)
def train(
    output: Output,
    settings: Training,
    device: Annotated[str, typer.Option(help="auto, cpu or cuda.")] = "auto",
    overwrite: Overwrite = False,
) -> None:
    """Train a network and save its weights, with a loss plot beside them. The same command resumes a stopped run."""
    check_output(output, (), overwrite, (".safetensors",))
    plot, checkpoint = output.with_name(f"{output.stem}-loss.png"), output.with_name(f"{output.stem}.checkpoint")
    check_output(plot, (), overwrite, (".png",))

    from tqdm import tqdm

    from pnp.devices import choose_device
    from pnp.figures import curves_figure, save_figure
    from pnp.training import loop

    with tqdm(total=settings.steps, desc="Training", unit="step", disable=None) as bar:

        def show(check: loop.Check) -> None:
            bar.set_postfix_str(f"validation {check.validation:.2f} dB", refresh=False)
            bar.update(check.step - bar.n)

        trained = loop.train(settings, choose_device(device), checkpoint, show)
    with atomic(output) as temporary:
        trained.network.save(temporary)
    steps, training, validation = zip(*trained.history, strict=True)
    curves = {"training": (steps, training), "validation": (steps, validation)}
    save_figure(curves_figure(curves, "step", "error relative to the noise (dB)"), plot)
    checkpoint.unlink()
    best = min(trained.history, key=lambda check: check.validation)
    print(f"Wrote {output} and {plot}: validation loss {best.validation:.2f} dB at step {best.step}.")
