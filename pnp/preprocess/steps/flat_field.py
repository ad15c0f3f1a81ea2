"""An absorption scan's frames to transmission: darks, flats and the beam's drift."""

import numpy as np

from pnp.preprocess.references import LARGEST_COUNT, dead_pixels, mean_frame, stuck_pixels
from pnp.preprocess.repair import fill
from pnp.preprocess.slab import Slab
from pnp.preprocess.step import Step
from pnp_runtime.arrays import Doubles, Floats
from pnp_runtime.threads import run_tasks


class FlatField(Step):
    """Reads the slab's rows. Dead and stuck pixels come out as NaN."""

    scan_types = ("absorption",)
    result_bytes = 4

    def memory(self, rows: int) -> int:
        scan, row_bytes = self.scan, self.region.row_bytes
        return rows * (4 * self.region.samples + row_bytes(scan.projections) + 4 * row_bytes(scan.flats, scan.darks))

    def apply(self, slab: Slab) -> None:
        calibration, raw = self.calibration, self.region.read(self.scan.projections, slab.rows)
        dark, dark_variance = np.zeros((2, *raw.shape[1:]), np.float32)
        darks, lit = self.scan.darks, calibration.lit_darks
        if darks is not None and len(lit) < darks.shape[0] and calibration.kind == "counts":
            dark, dark_variance = mean_frame(np.delete(self.region.read(darks, slab.rows), lit, 0))
            dark_variance[:] = np.median(dark_variance, axis=1, keepdims=True)
        positions, flats = self._flats(slab.rows, dark)
        flats[:, stuck_pixels(raw)] = np.nan
        # Views are taken between the positions of flats, so view 0 is at 0.5.
        place = np.interp(np.arange(len(raw)) + 0.5, positions, np.arange(len(positions)))
        transmission = np.empty(raw.shape, np.float32)
        batch = 2**16 // dark.size + 1  # views that fit the cache

        def task(number: int) -> None:
            views = slice(number * batch, (number + 1) * batch)
            frames, flat = transmission[views], flats[0]
            if len(flats) > 1:
                index, share = np.divmod(place[views], 1)
                flat, later = (flats.take(index.astype(int) + step, 0, mode="clip") for step in (0, 1))
                flat += share.astype(np.float32)[:, None, None] * (later - flat)
            with np.errstate(all="ignore"):
                frames[:] = raw[views]
                if calibration.kind == "line-integrals":
                    np.exp(frames / np.float32(-(calibration.log_unit or 1)), out=frames)
                frames -= dark
                frames /= flat * calibration.brightness[views, None, None].astype(np.float32)
                frames[np.abs(frames) > LARGEST_COUNT] = np.nan

        run_tasks(task, -(-len(raw) // batch))
        beam = flats.mean(0) * np.float32(np.median(calibration.brightness))
        fill(beam[None], np.zeros(1, np.intp), blank=LARGEST_COUNT)  # a filled value has its neighbours' noise
        photon, floor = np.float32(calibration.gain) / beam, dark_variance / beam / beam
        slab.arrays = {"transmission": transmission, "beam": beam, "photon": photon, "floor": floor}

    def _flats(self, rows: range, dark: Floats) -> tuple[Doubles, Floats]:
        """Each position at which flats were taken, and the mean flat there above the dark, with NaN at dead pixels."""
        taken = self.calibration.flat_positions
        if self.scan.flats is None or taken is None:
            return np.zeros(1), np.ones((1, *dark.shape), np.float32)
        frames, positions = self.region.read(self.scan.flats, rows), np.unique(taken[np.isfinite(taken)])
        flats = np.stack([mean_frame(frames[taken == position])[0] - dark for position in positions])
        flats[dead_pixels(flats)] = np.nan
        return positions, np.where(np.isnan(flats), np.fmax.reduce(flats), flats)
