"""Which way the translations that a file records move the image. No format says so, but the views do."""

from dataclasses import replace
from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from pnp.acquisition.views import transmission
from pnp.scan import Scan
from pnp_runtime.arrays import Doubles

PAIRS = 12  # of adjacent views, for each translation
MOST = (48, 256)  # rows and columns that are compared
VISIBLE = 1.3  # the misfit of the worst direction, over the best one's
AGREED = 0.75  # the share of the pairs that must favour the best direction
WAYS = {  # (row, column)
    "not at all": (0, 0),
    "towards the last column": (0, 1),
    "towards the first column": (0, -1),
    "towards the last row": (1, 0),
    "towards the first row": (-1, 0),
}


def with_translations_placed(scan: Scan) -> Scan:
    """`scan`, with its translations turned into `shifts`. It is refused if the views don't show their directions."""
    if scan.translations is None:
        return scan
    assert scan.angles is not None
    tracks = (scan.translations - scan.translations.mean(0)).T
    order = np.argsort(scan.angles, kind="stable")
    jumps = np.diff(tracks[:, order])
    pairs = [np.argsort(-np.abs(each))[:PAIRS] for each in jumps]
    compared = np.unique(pairs)
    frames, binning = _frames(scan, order[compared], order[compared + 1], np.ptp(scan.angles) / len(order))
    ways = np.array([*WAYS.values()][: 5 if frames.shape[2] >= 8 else 3])
    misfits = np.empty((len(ways),) * len(tracks) + compared.shape)
    for chosen in product(range(len(ways)), repeat=len(tracks)):
        misfits[chosen] = [*map(_misfit, *frames, jumps[:, compared].T @ ways[[*chosen]] / binning)]
    best = np.unravel_index(misfits.sum(-1).argmin(), misfits.shape[:-1])

    notes = []
    for number, track in enumerate(tracks):
        others = misfits[(*best[:number], slice(None), *best[number + 1 :])][:, np.isin(compared, pairs[number])]
        own = others[best[number]]
        if others.sum(1).max() <= VISIBLE * own.sum() or np.mean(own <= 1.1 * others.min(0)) < AGREED:
            raise ValueError(
                f"it records a translation of {np.ptp(track):.3g} pixels during the scan, but the views don't show "
                "which way that moves the image. --nominal-geometry reconstructs as if it were not so."
            )
        way = [*WAYS][best[number]]
        ending = "; that was undone." if best[number] else ", so it was ignored."
        notes.append(f"A recorded translation of {np.ptp(track):.3g} pixels moves the image {way}{ending}")
    shifts = tracks.T @ ways[[*best]] + (0 if scan.shifts is None else scan.shifts)
    return replace(scan, shifts=shifts if shifts.any() else None, translations=None, notes=(*scan.notes, *notes))


def _frames(scan: Scan, firsts: NDArray[np.intp], seconds: NDArray[np.intp], step: float) -> tuple[Doubles, Doubles]:
    """(2, pair, row, column), blurred over the object's own motion, and how many pixels each stands for."""
    rows, columns = scan.projections.shape[-2:]
    binning = np.array([-(-columns // MOST[1])] * 2)
    height = min(rows, MOST[0] * binning[0])
    band, binning[0] = slice((rows - height) // 2, (rows + height) // 2), -(-height // MOST[0])
    frames = np.array([[transmission(scan, view[None], band, *MOST)[0] for view in each] for each in (firsts, seconds)])
    return ndimage.gaussian_filter(frames, (0, 0, 1, max(step * frames.shape[-1] / 2, 1.5))), binning


def _misfit(first: Doubles, second: Doubles, moved: Doubles) -> float:
    """Each goes half the way, so that interpolation smooths both alike. A change of brightness is no misfit."""
    here, there = (ndimage.shift(*each, order=1, mode="nearest") for each in ((first, moved / 2), (second, -moved / 2)))
    return float(np.var(here - there * here.mean() / there.mean()))
