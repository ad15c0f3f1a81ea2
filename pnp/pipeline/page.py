"""The verdict and its evidence as one page, which needs no network and no other file."""

import base64
import html
import json
import os
import shlex
from collections.abc import Iterable
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Any

import numpy as np

from pnp import __version__
from pnp.checks.halves import busiest
from pnp.config import Config
from pnp.findings import headline
from pnp_runtime.arrays import Floats

WIDEST, TALLEST, DETAIL = 512, 384, 256  # pixels of a plane, of one seen from the side, and of the part in full detail
TITLES = {"xy": "Slice", "xz": "From the side (x, z)", "yz": "From the side (y, z)"}


def page(result: Any, folder: Path, output: str) -> str:
    """`result` is a `Reconstruction`, and `folder` the page's."""
    checked, (depth, height, width) = result.checked, result.grid.voxel_size
    source = result.sources[0] if result.sources else folder / "scan.h5"
    slice_ = checked.planes["xy"]
    planes = [_plane(TITLES["xy"], slice_, height / width, WIDEST)]
    if max(slice_.shape) > WIDEST:
        planes += [_plane("Part of it, in full detail", slice_[:, *busiest(slice_[1], DETAIL)], height / width, WIDEST)]
    if checked.planes["xz"].shape[1] > 1:
        planes += [_plane(TITLES[name], checked.planes[name], depth / width, TALLEST) for name in ("xz", "yz")]
    low, high = np.quantile(_finite(slice_[1]), (0.005, 0.995)).tolist()
    data = {
        "planes": planes,
        "window": [low, high if high > low else low + 1],
        "units": checked.units,
        "denoised": result.config.method != "fbp" or result.config.post is not None,
        "misfit": None if checked.misfit is None else _plane("", checked.misfit[None], 1, TALLEST),
        "residuals": [each.residual for each in result.history[:: len(result.history) // 500 + 1] if each.residual > 0],
        "iterations": len(result.history),
    }
    kinds = ["failed" if each.failed else "warning" if each.warning else "passed" for each in result.verdict]
    texts = {
        "source": source.name,
        "headline": headline(result.verdict).capitalize(),
        "state": "passed" if result.passed else "failed",
        "size": " x ".join(map(str, result.grid.shape))
        + f" voxels of {width:.4g} {result.length_unit}".replace("pixel", "pixels"),
        "command": command(os.path.relpath(source, folder), output, result.config),
        "version": __version__,
    }
    return Template(files(__package__).joinpath("page.html").read_text("utf-8")).substitute(
        {name: html.escape(text) for name, text in texts.items()},
        verdict=_items(zip(kinds, result.verdict, strict=True)),
        notes=_items(("note", note[:1000]) for note in result.notes[:100]),
        data=json.dumps(data).replace("<", "\\u003c"),
    )


def is_page(path: Path) -> bool:
    """Whether a run wrote this file."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return b'<meta name="generator" content="pnp-ct">' in file.read(200)


def command(source: str, output: str, config: Config) -> str:
    """For a POSIX shell."""
    words = ["pnp", "reconstruct", f"./{source}" if source.startswith("-") else source, f"--output={output}"]
    for name, value in config.model_dump(mode="json", exclude_defaults=True).items():
        flag, text = name.replace("_", "-"), ",".join(map(str, value)) if isinstance(value, list) else value
        words.append(f"--{'' if value else 'no-'}{flag}" if isinstance(value, bool) else f"--{flag}={text}")
    return shlex.join(words)


def _items(items: Iterable[tuple[str, object]]) -> str:
    return "\n".join(f'<li class="{kind}">{html.escape(str(text))}</li>' for kind, text in items)


def _plane(title: str, images: Floats, aspect: float, tallest: int) -> dict[str, Any]:
    """(image, y, x) in 16 bits. Voxels are skipped and not averaged, so that the noise looks as strong as it is."""
    down, across = (-(-length // most) for length, most in zip(images.shape[1:], (tallest, WIDEST), strict=True))
    shown = _finite(images[:, ::down, ::across])
    low, step = float(shown.min()), float(np.ptp(shown)) / 65535 or 1.0
    stored = base64.b64encode(np.rint((shown - low) / step).astype("<u2").tobytes()).decode()
    return {
        "title": title,
        "shape": shown.shape,
        "aspect": aspect * down / across,
        "low": low,
        "step": step,
        "values": stored,
    }


def _finite(values: Floats) -> Any:
    return np.nan_to_num(values.astype(np.float64), posinf=0, neginf=0)
