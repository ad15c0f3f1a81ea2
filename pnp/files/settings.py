"""Put what the user states over what a scan's file says."""

from dataclasses import replace
from typing import Any

import numpy as np

from pnp.config.reading import ReadingOptions
from pnp.scan import Scan


def complete(scan: Scan, options: ReadingOptions) -> Scan:
    """`scan` with `options` applied and all that a reconstruction needs, or an error that says what is missing."""
    scan = applied(scan, options)
    if scan.angles is None:
        raise ValueError(f"There are 0 angles for {scan.projections.shape[0]} views; give them with --angles.")
    return scan


def applied(scan: Scan, options: ReadingOptions) -> Scan:
    names = ("pixel_size", "source_to_axis", "source_to_detector")
    changes: dict[str, Any] = {name: value for name in names if (value := getattr(options, name)) is not None}
    if options.angles is not None:
        start, stop = np.deg2rad([float(part) for part in options.angles.split(":")])
        changes["angles"] = np.linspace(start, stop, scan.projections.shape[0], endpoint=bool(options.endpoint))
    return replace(scan, **changes)
