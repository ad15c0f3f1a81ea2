"""Phase retrieval for one material (Paganin et al., J. Microsc. 206, 2002)."""

import math
from collections import Counter

import numpy as np
from scipy import fft

from operators.geometry import DivergentBeam
from pnp.findings import Finding
from pnp.preprocess.repair import each_view
from pnp.preprocess.slab import Slab
from pnp.preprocess.step import Step
from pnp_runtime.arrays import Floats

WAVELENGTH = 1.23984198e-6  # mm, at 1 keV
REACH = 7  # of the filter's lengths; a thousandth of its weight lies in the rows beyond


class Paganin(Step):
    """Divides the transmission's spectrum by 1 + (length k)^2. The frames are mirrored at their edges."""

    scan_types = ("absorption",)
    working_bytes = 1

    @property
    def enabled(self) -> bool:
        return self.config.paganin is not None

    @property
    def halo(self) -> int:
        return math.ceil(REACH * self._lengths()[0])

    def apply(self, slab: Slab) -> None:
        frames = slab["transmission"]
        response = self._response(*frames.shape[1:])

        def task(view: int) -> None:
            frames[view] = fft.idctn(fft.dctn(frames[view]) * response, overwrite_x=True)

        each_view(task, frames)
        # The logarithm corrects only the bias of the noise that is left.
        left = np.float32(np.mean(self._response(min(2 * self.halo, len(self.region.rows)), frames.shape[2]) ** 2))
        slab["photon"], slab["floor"] = left * slab["photon"], left * slab["floor"]

    def report(self, counts: Counter[str]) -> list[Finding]:
        wording = (
            "The phase was retrieved for delta / beta = {ratio:g}, at {distance:.4g} mm and {energy:.4g} keV, by a "
            "filter {length:.3g} pixels long. The values are the attenuation of that material; others' edges are "
            "blurred or keep fringes."
        )
        values = dict(zip(("distance", "energy"), self._beam(), strict=True))
        return [Finding("paganin", wording, values | {"ratio": self.config.paganin, "length": self._lengths()[1]})]

    def _beam(self) -> tuple[float, float]:
        """The distance from the sample to the detector, and the energy."""
        config, scan, geometry = self.config, self.scan, self.region.geometry
        distance = config.propagation_distance or scan.propagation_distance
        if distance is None and isinstance(geometry, DivergentBeam):
            distance = geometry.source_to_detector - geometry.source_to_axis
        energy = config.energy or scan.energy
        if not (distance and energy and scan.pixel_size):
            known = {"--propagation-distance": distance, "--energy": energy, "--pixel-size": scan.pixel_size}
            missing = " and ".join(flag for flag, value in known.items() if not value)
            raise ValueError(f"--paganin needs {missing}, which the scan lacks; give that.")
        return distance, energy

    def _lengths(self) -> tuple[float, float]:
        """In rows and in columns. A point source's scan is a parallel one, scaled by its magnification."""
        (distance, energy), geometry = self._beam(), self.region.geometry
        area = WAVELENGTH / energy * distance * geometry.magnification * (self.config.paganin or 0) / (4 * math.pi)
        down, across = (math.sqrt(area) / pitch for pitch in geometry.pixel_size)
        if across > len(self.region.columns):
            raise ValueError(
                f"The filter of --paganin would be {across:.3g} pixels long, which is wider than the detector. Check "
                "that --pixel-size and --propagation-distance are in mm, and --energy in keV."
            )
        return down, across

    def _response(self, rows: int, columns: int) -> Floats:
        """For a cosine transform. The kernel ends at the halo, so that no row depends on how the slabs are cut."""
        (down, across), halo = self._lengths(), self.halo
        sideways = 1 + (across * np.pi * np.arange(columns) / columns) ** 2
        kernel = fft.irfft(1 / (sideways + (down * 2 * np.pi * fft.rfftfreq(4 * halo)[:, None]) ** 2), axis=0)
        taps = np.arange(-halo, halo + 1)
        response = np.cos(np.pi * np.outer(np.arange(rows) / rows, taps)) @ kernel[taps]
        return (response / (response[0] * sideways)).astype(np.float32)
