import numpy as np

import pnp
from pnp import report
from tests.pnp.preprocess.scans import expose, parallel, project, rod, scan_of


def test_the_sweep_zooms_in_and_scores_the_right_axis_highest(monkeypatch):
    monkeypatch.setattr(report, "ZOOM", 48)
    geometry = parallel(np.arange(120) * 1.5, columns=128, center=66)
    wires = [rod(0.1, x, y, 1.5) for x, y in ((25, 10), (31, -4), (18, 3))]
    scan = scan_of(geometry, expose(project(geometry, wires), seed=0))
    panels = [each for each in report.center_sweep(scan, pnp.Config(), 2).axes if each.get_title()]
    best = max(panels, key=lambda each: float(each.get_title().split()[-1]))
    assert len(panels) == 9 and best.get_title().startswith("--center 66:")
    image = best.images[0].get_array()
    assert image.shape == (48, 48) and np.max(image) > 0.08
