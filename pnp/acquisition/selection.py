"""Keep some of a scan's views, without reading any."""

from dataclasses import replace
from typing import Any

import numpy as np

from pnp.config.ranges import choose
from pnp.files.frames import picked
from pnp.scan import Scan


def with_views(scan: Scan, text: str) -> Scan:
    """`scan` with only the views that "A:B" or "A:B:STEP" names."""
    frames = scan.projections
    kept = choose("views", text, frames.shape[0], stepped=True)
    numbers, part = np.array(kept), slice(kept.start, kept.stop, kept.step)
    by_view: dict[str, Any] = {"angles": scan.angles, "shifts": scan.shifts, "translations": scan.translations}
    phases, one_shot = scan.step_phases, frames.shape[1:-2] == (1,)
    if phases is not None and (phases.ndim == 2 or (one_shot and phases.size == frames.shape[0])):
        by_view["step_phases"] = phases
    changes: dict[str, Any] = {name: each[part] for name, each in by_view.items() if each is not None}
    return replace(
        scan,
        projections=frames[part] if isinstance(frames, np.ndarray) else picked(frames, numbers),
        flat_positions=None if scan.flat_positions is None else (scan.flat_positions - kept.start) / kept.step,
        view_numbers=numbers if scan.view_numbers is None else scan.view_numbers[part],
        **changes,
    )
