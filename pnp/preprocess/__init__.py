"""From a raw scan to one signal and its weights: calibrate once, then run the steps on any range of rows."""

from collections import Counter
from dataclasses import replace

from pnp.config import Config
from pnp.preprocess.fitting import calibrate
from pnp.preprocess.preprocessor import Preprocessor
from pnp.scan import Measurements, Scan


def prepare(scan: Scan, config: Config | None = None) -> Measurements:
    """Calibrate, and measure the rows of the slices that `config` asks for."""
    config = config or Config()
    if config.slices is None and config.crop_rows is None:  # all of it is needed, so read it only once
        scan = replace(scan, projections=scan.projections[:])
    preprocessor = calibrate(Preprocessor.plan(scan, config))
    region = preprocessor.region
    slices = region.slices(config.slices)
    measured = preprocessor.measure(region.binned_rows(slices))
    notes = tuple(map(str, preprocessor.findings(sum(measured.counts, Counter()))))
    return replace(measured, grid=preprocessor.grid(slices), notes=notes)
