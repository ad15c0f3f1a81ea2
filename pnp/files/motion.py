"""What a file records that a circular scan with an upright detector has no place for."""

import numpy as np

from pnp.files.found import Found
from pnp_runtime.arrays import Doubles

HARMLESS = 0.5  # pixels, from end to end


def refuse_departure(found: Found, what: str) -> None:
    """Stop, unless the user takes the scan for a plain one regardless."""
    if not found.options.nominal_geometry:
        raise ValueError(f"{what}. That can't be corrected; --nominal-geometry reconstructs as if it were not so.")
    found.notes.append(f"As asked, this was ignored: {what}.")


def check_still(found: Found, name: str, positions: Doubles, pixels_each: float | None) -> None:
    """Refuse a position that changes from view to view. `pixels_each` is its unit in pixels, if that is known."""
    positions = positions[np.isfinite(positions)]
    if positions.size < 2 or (travel := np.ptp(positions)) <= 1e-6 * np.abs(positions).max():
        return
    if pixels_each is None or travel * pixels_each > HARMLESS:
        far = f"{travel:.3g}" if pixels_each is None else f"{travel * pixels_each:.3g} pixels"
        steady = abs(np.corrcoef(positions, np.arange(len(positions)))[0, 1]) > 0.99
        kind = "steadily, as in a helical scan" if steady else "from view to view"
        refuse_departure(found, f"by {name}, a translation of {far} happens during the scan, {kind}")
