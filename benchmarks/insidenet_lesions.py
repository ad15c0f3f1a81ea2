"""Figures 11 and 12 of the INSIDEnet paper, and each method's detectability index."""

from pathlib import Path

import numpy as np
from insidenet_tables import Case
from matplotlib.figure import Figure
from scipy import ndimage

from pnp.figures import save_figure

CONTRASTS = np.array([1.02, 1.04, 1.06, 1.08, 1.10])
RADIUS = 5  # pixels of 0.1 mm
REACH = 12  # the tissue is uniform this far round a lesion
SPACING = 48
DISTANCE = np.hypot(*np.ogrid[-REACH : REACH + 1, -REACH : REACH + 1])
LESION = ndimage.gaussian_filter(np.clip(RADIUS + 0.5 - DISTANCE, 0, 1), 0.5)  # blurred about as FBP blurs edges
DISC, RING = DISTANCE <= RADIUS, (DISTANCE >= RADIUS + 2) & (DISTANCE <= REACH)
OBSERVER = DISC / DISC.sum() - RING / RING.sum()


def lesions(by_signal: dict[str, list[Case]], folder: Path) -> None:
    for signal, slices in by_signal.items():
        trials = [_Trial(case) for case in slices]
        level = np.concatenate([trial.level for trial in trials])
        print(f"\n| {signal}: d' and contrast kept, {len(level)} lesions |", *(f"{each:.2f} |" for each in CONTRASTS))
        responses = {name: np.concatenate([trial.responses(name) for trial in trials], 1) for name in trials[0].shown}
        ideal = np.subtract(*responses.pop("truth"))
        for name, (present, absent) in responses.items():
            cells = []
            for chosen in (level == index for index in range(len(CONTRASTS))):
                shift = (present - absent)[chosen].mean()
                spread = np.sqrt((present[chosen].var() + absent[chosen].var()) / 2)
                cells.append(f"{shift / spread:.1f} ({shift / ideal[chosen].mean():.0%}) |")
            print(f"| {name} |", *cells, flush=True)
        save_figure(trials[0].figure(), folder / f"insidenet-lesions-{signal}.png")


class _Trial:
    """A slice with lesions added wherever fat or gland is uniform. FBP is linear, so they add to the noisy slice."""

    def __init__(self, case: Case) -> None:
        uniform = [
            ndimage.minimum_filter(tissue, 2 * (REACH - 4) + 1, mode="constant") for tissue in (case.fat, case.gland)
        ]
        self.sites = SPACING * np.argwhere((uniform[0] | uniform[1])[::SPACING, ::SPACING])
        self.level = np.random.default_rng(0).permutation(len(self.sites)) % len(CONTRASTS)
        added = np.zeros_like(case.truth)
        for site, level in zip(self.sites, self.level, strict=True):
            _around(added, site)[:] = (CONTRASTS[level] - 1) * LESION * _around(case.truth, site)
        self.without = case.results | {"truth": case.truth}
        self.shown = {"truth": case.truth + added}
        self.shown |= {name: method(case.noisy + added) for name, method in case.methods.items()}

    def responses(self, name: str) -> np.ndarray:
        """(with or without the lesion, site), relative to the tissue's true value."""
        found = [
            [np.vdot(OBSERVER, _around(image, site)) for site in self.sites]
            for image in (self.shown[name], self.without[name])
        ]
        return np.array(found) / self.without["truth"][*self.sites.T]

    def figure(self) -> Figure:
        """For each contrast, the lesion nearest to the middle, where the noise is strongest."""
        figure = Figure((len(self.shown), len(CONTRASTS) + 0.4), dpi=90, layout="constrained")
        order = np.argsort(np.linalg.norm(self.sites - self.sites.mean(0), axis=1))
        for level, row in enumerate(figure.subplots(len(CONTRASTS), len(self.shown))):
            site = self.sites[order][self.level[order] == level][0]
            tissue = self.without["truth"][*site]
            for panel, (name, image) in zip(row, self.shown.items(), strict=True):
                panel.imshow(_around(image, site, 32) / tissue, "gray", vmin=0.88, vmax=1.14, interpolation="nearest")
                panel.set(xticks=[], yticks=[])
                panel.set_title("" if level else name.replace(", ", "\n"), fontsize=8)
            row[0].set_ylabel(f"{CONTRASTS[level]:.2f}")
        return figure


def _around(image: np.ndarray, site: np.ndarray, reach: int = REACH) -> np.ndarray:
    return image[*(slice(middle - reach, middle + reach + 1) for middle in site)]
