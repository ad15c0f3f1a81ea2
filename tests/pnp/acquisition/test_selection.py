from dataclasses import replace

import numpy as np
import pytest

import pnp
from pnp.files.frames import LazyFrames
from tests.pnp.preprocess.scans import DARK, OBJECTS, expose, parallel, project, scan_of


@pytest.mark.parametrize(("text", "kept"), [("20:110", np.s_[20:110]), ("1::3", np.s_[1::3])])
def test_views_that_are_left_out_are_never_read(text, kept):
    geometry, read = parallel(rows=20), set()
    fading = np.linspace(1, 0.7, 180)[:, None, None]
    counts = DARK + (expose(project(geometry, OBJECTS["ellipses"], 1), seed=0) - DARK) * fading
    flats = DARK + 20000 * fading[[0, -1]] * np.ones((20, 160))
    scan = scan_of(geometry, counts, flats=flats, flat_positions=np.array([0, 180]))

    def reading(box):
        read.update(range(180)[box[0]])
        return counts[box]

    lazy = replace(scan, projections=LazyFrames(counts.shape, counts.dtype, reading), angles=None)
    config = pnp.Config(method="fbp", slices="3:4", correct_drift=False)
    result = pnp.reconstruct(lazy, config.model_copy(update={"views": text, "angles": "0:180"}))
    assert read == set(range(180)[kept])
    steady = scan_of(geometry.select(views=kept), DARK + (counts[kept] - DARK) / fading[kept])
    expected = pnp.reconstruct(steady, config).volume
    assert np.linalg.norm(result.volume - expected) < 0.01 * np.linalg.norm(expected)


def test_views_are_chosen_once(tmp_path):
    geometry = parallel()
    np.save(tmp_path / "scan.npy", project(geometry, OBJECTS["ellipses"]))
    config = pnp.Config(method="fbp", angles="0:180", views="::2")
    scan = pnp.read_scan(tmp_path / "scan.npy", config)
    np.testing.assert_allclose(scan.angles, geometry.angles[::2])
    assert pnp.reconstruct(scan, config).config.views == "::2"
    with pytest.raises(ValueError, match="views comes too late"):
        pnp.reconstruct(scan, pnp.Config(views="::3"))


@pytest.mark.parametrize(("text", "message"), [("5", "A:B:STEP"), ("0:9:0", "A:B:STEP"), ("0:200", "part of 0:180")])
def test_a_bad_range_is_named(text, message):
    geometry = parallel()
    with pytest.raises(ValueError, match=message):
        pnp.reconstruct(scan_of(geometry, np.ones(geometry.shape)), pnp.Config.load(views=text))
