"""Which way a fan or cone scan turns."""

import numpy as np

from pnp.acquisition.views import transmission
from pnp.preprocess.opposites import misfits_by_direction
from pnp.scan import Scan


def turns_backwards(scan: Scan, notes: list[str]) -> bool:
    """Whether the rays that a fan or cone scan measures twice agree clearly better with its angles negated."""
    assert scan.angles is not None and scan.pixel_size and scan.source_to_detector
    rows, columns = scan.projections.shape[-2:]
    level = int(np.clip(rows // 2 if scan.center_row is None else scan.center_row, 0, rows - 1))
    views = np.sort(np.argsort(scan.angles % (2 * np.pi))[:: max(len(scan.angles) // 360, 1)])
    sinogram = transmission(scan, views, slice(max(level - 2, 0), level + 3), 1, 256)[:, 0]
    focal = scan.source_to_detector / (scan.pixel_size[1] * -(-columns // 256))
    forward, backward = misfits_by_direction(sinogram, scan.angles[views], focal)
    if backward < min(0.6 * forward, 0.5):
        notes.append("The angles were negated, as opposite rays agree only then (--no-reverse-rotation keeps them).")
        return True
    if forward >= 0.6 * backward:
        notes.append("The data do not confirm the direction of rotation; if edges double, try --reverse-rotation.")
    return False
