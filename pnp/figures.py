"""The pictures that the commands save. Matplotlib is used without pyplot, so it needs no display."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from pnp.files import atomic

LARGEST = 1024  # pixels on a panel's side; a larger slice shows its middle, since scaling it down would hide the noise


def save_figure(figure: Figure, path: Path) -> None:
    """Write a PNG that appears only when whole."""
    with atomic(path) as temporary:
        figure.savefig(temporary, pil_kwargs={"compress_level": 1})


def slices_figure(rows: Sequence[Mapping[str, Any]], units: Sequence[str], windows: Sequence[Any] = ()) -> Figure:
    """Rows of titled (y, x) slices. Each row has one grey scale: its (low, high) window, or its last slice's range."""
    columns = max(map(len, rows))
    side = min(max(max(np.shape(image)) for row in rows for image in row.values()), LARGEST)
    inches = max(side, 320) / 100
    figure = Figure((columns * (inches + 0.1) + 1, len(rows) * (inches + 0.45)), dpi=100, layout="constrained")
    for row, unit, axes, window in zip_longest(
        rows, units, figure.subplots(len(rows), columns, squeeze=False), windows
    ):
        images = {title: middle(np.asarray(image), LARGEST) for title, image in row.items()}
        low, high = window or np.quantile([*images.values()][-1], (0.002, 0.998))
        margin = 0.05 * (high - low)
        for panel in axes:
            panel.set_axis_off()
        for panel, (title, image) in zip(axes, images.items(), strict=False):
            shown = panel.imshow(image, "gray", vmin=low - margin, vmax=high + margin, interpolation="nearest")
            panel.set_title(title, fontsize=10, parse_math=False)
        figure.colorbar(shown, ax=list(axes), label=unit, fraction=0.03, pad=0.01)
    return figure


def curves_figure(curves: Mapping[str, tuple[Any, Any]], across: str, up: str, scale: str = "linear") -> Figure:
    """Named (x, y) curves in one plot, with the axes' labels."""
    figure = Figure((6, 4), dpi=100, layout="constrained")
    panel = figure.subplots()
    for label, (x, y) in curves.items():
        panel.plot(x, y, marker=".", label=label)
    panel.set(xlabel=across, ylabel=up, yscale=scale)
    panel.grid(alpha=0.3)
    panel.legend()
    return figure


def middle(images: Any, side: int) -> Any:
    """At most `side` pixels each way, from the middle of (..., y, x)."""
    top, left = (max(0, (length - side) // 2) for length in images.shape[-2:])
    return images[..., top : top + side, left : left + side]
