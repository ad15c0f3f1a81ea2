import pickle

import numpy as np
import pytest
import tifffile
from scipy import ndimage

import pnp
from pnp.acquisition.settings import complete
from pnp.config.reading import ReadingOptions
from tests.pnp.preprocess.scans import OBJECTS, parallel, project

DEGREES = np.arange(30) * 6.0
THROUGH = np.exp(-project(parallel(DEGREES, 4), OBJECTS["ellipses"], samples=1))[:, None]
COLUMNS = THROUGH.shape[-1]


def scan_of(photons, steps, visibility=0.0, fringes=3, left=1.0, flicker=0.0, blur=0.0):
    """The object leaves the share `left` of the visibility. A scintillator blurs the noise."""
    rng = np.random.default_rng(0)
    curve = visibility * np.cos(
        2 * np.pi * (np.arange(steps)[:, None, None] / steps + np.linspace(0, fringes, COLUMNS))
    )

    def expose(mean):
        mean = photons * mean * rng.normal(1, flicker, (*mean.shape[:2], 1, 1))
        return 100 + mean + ndimage.gaussian_filter(rng.poisson(mean) - mean, (0, 0, blur, blur))

    views, flats = expose(THROUGH * (1 + left * curve)), expose(np.ones((1, 1, 4, 1)) + curve)
    return pnp.Scan(projections=views, flats=flats, darks=np.full((4, COLUMNS), 100), angles=np.deg2rad(DEGREES))


@pytest.mark.parametrize("more", [{}, {"flicker": 0.03}, {"blur": 1.5}])
@pytest.mark.parametrize(("photons", "steps"), [(20, 3), (1e6, 2), (1e4, 8)])
def test_frames_without_modulation_are_averaged(photons, steps, more):
    scan = scan_of(photons, steps, **more)
    done = pickle.loads(pickle.dumps(complete(scan, ReadingOptions())))
    np.testing.assert_allclose(done.projections[3:9, 1:3], scan.projections.mean(1)[3:9, 1:3], rtol=1e-6)
    np.testing.assert_array_equal(done.flats[1:, 2], scan.flats[0, 1:, 2])
    assert complete(done, ReadingOptions()).notes == done.notes and "repeats" in done.notes[0]


@pytest.mark.parametrize(
    "given",
    [
        {"photons": 20, "visibility": 0.2},
        {"photons": 1e4, "visibility": 0.04, "fringes": 0},
        {"photons": 1e4, "visibility": 0.2, "fringes": 25, "flicker": 0.02},
        {"photons": 1e4, "visibility": 0.2, "left": 0},
    ],
)
def test_a_faint_grating_is_still_a_grating(given):
    assert complete(scan_of(steps=4, **given), ReadingOptions()).projections.shape[1] == 4


@pytest.mark.parametrize(("steps", "flats"), [(3, 3), (3, 5), (2, 1), (4, 0)])
def test_repeats_in_a_folder_need_no_whole_series_of_flats(tmp_path, steps, flats):
    views = np.float32(scan_of(1e4, steps).projections)
    for view, step in np.ndindex(views.shape[:2]):
        tifffile.imwrite(tmp_path / f"ct_{view}_{step}.tif", views[view, step])
    for index in range(flats):
        tifffile.imwrite(tmp_path / f"ob_{index}.tif", np.full((4, COLUMNS), 10100, np.float32))
    done = complete(pnp.read_scan(tmp_path), ReadingOptions(angles="0:180"))
    np.testing.assert_allclose(done.projections, views.mean(1), rtol=1e-6)
    assert np.shape(done.flats) == ((flats, 4, COLUMNS) if flats else ())


def test_a_grating_does_need_one():
    scan = scan_of(1e4, 4, 0.2)
    with pytest.raises(ValueError, match="3 flats are not whole series of 4 steps"):
        complete(pnp.Scan(projections=scan.projections, flats=scan.flats[0, :3], angles=scan.angles), ReadingOptions())
