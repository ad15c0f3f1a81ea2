"""An evaluation as a table and as a figure."""

import csv
import math
from pathlib import Path

import numpy as np

from pnp.images.evaluation import Evaluation

_FORMATS = {"nMAE": ".4f", "SSIM": ".4f", "SD": ".3g", "noise (1/pixel)": ".3f"}


def table(evaluation: Evaluation) -> str:
    """One line for each stack; a dash for what could not be measured."""
    rows = [["image", *evaluation.scores[0].values]]
    for score in evaluation.scores:
        cells = ["-" if math.isnan(v) else format(v, _FORMATS.get(key, ".2f")) for key, v in score.values.items()]
        rows.append([score.name, *cells])
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    return "\n".join("  ".join([name.ljust(first), *map(str.rjust, cells, widths)]) for name, *cells in rows)


def save_csv(evaluation: Evaluation, path: Path) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(["image", *evaluation.scores[0].values])
        writer.writerows([_as_text(score.name), *score.values.values()] for score in evaluation.scores)


def _as_text(name: str) -> str:
    """A path to the same file that a spreadsheet does not take for a formula."""
    return f"./{name}" if name.lstrip(" \n").startswith(("=", "+", "-", "@", "\t", "\r")) else name


def save_figure(evaluation: Evaluation, path: Path) -> None:
    """The middle slice of each stack in one window, its error below it, then the noise spectra and edge profiles."""
    from matplotlib.figure import Figure
    from matplotlib.image import AxesImage

    scores, truth = evaluation.scores, evaluation.truth
    rows = 1 if truth is None else 2
    figure = Figure(figsize=(max(8, 3.2 * len(scores)), 3.2 * (rows + 1)), dpi=130, layout="constrained")
    top, bottom = figure.subfigures(2, height_ratios=(rows, 1), squeeze=False).flat
    panels = top.subplots(rows, len(scores), squeeze=False)
    low, high = np.percentile(scores[0].picture, (0.5, 99.5))
    for panel, score in zip(panels[0], scores, strict=True):
        shown = panel.imshow(score.picture, cmap="gray", vmin=low, vmax=high)
        panel.set_title(_short(score.name), fontsize=10, parse_math=False)
    top.colorbar(shown, ax=panels[0], shrink=0.8)
    if truth is not None:
        limit = max(np.percentile(np.abs(score.picture - truth), 99) for score in scores) or 1
        for panel, score in zip(panels[1, 1:], scores[1:], strict=True):
            shown = panel.imshow(score.picture - truth, cmap="RdBu_r", vmin=-limit, vmax=limit)
            panel.set_title("minus the truth", fontsize=10)
        top.colorbar(shown, ax=panels[1], shrink=0.8)
        panels[1, 0].imshow(truth, cmap="gray", vmin=low, vmax=high)
        panels[1, 0].set_title("region (orange), background (blue)", fontsize=10)
    for mask, colour in zip(evaluation.regions, ((255, 128, 0), (0, 128, 255)), strict=False):
        panels[-1, 0].imshow(mask[..., None] * np.array([*colour, 128], np.uint8))
    for panel in panels.flat:
        panel.set_axis_off()

    plots = bottom.subplots(1, rows, squeeze=False)[0]
    plots[0].set(xlabel="cycles per pixel", ylabel="noise power", yscale="log")
    for index, score in enumerate(scores):
        for plot, curve in zip(plots, (score.spectrum, score.profile), strict=False):
            plot.plot(*(curve or ([], [])), color=f"C{index}", label=" " + _short(score.name).replace("$", r"\$"))
    if truth is not None:
        plots[1].set(xlabel="pixels from the edge", ylabel="mean edge profile")
    plots[-1].legend(fontsize=9)
    for image in figure.findobj(AxesImage):  # picking pixels before colouring them is fast, and keeps the noise visible
        image.set(interpolation="nearest", interpolation_stage="data")
    figure.savefig(path)


def _short(name: str) -> str:
    return name if len(name) <= 36 else "…" + name[-35:]
