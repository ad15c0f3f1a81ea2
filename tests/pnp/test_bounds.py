"""What is known of the object beforehand, and what an output keeps of its calibration."""

import json

import h5py
import numpy as np
import pytest

import pnp
from tests.pnp.preprocess.scans import calibrated, expose, parallel, project, rod, scan_of
from tests.pnp.preprocess.test_calibration import hardened

PARTS = [rod(0.03, 2, -3, 24), rod(-0.03, 8, 2, 5), rod(-0.03, -6, -10, 4)]
TV = {"denoiser": "tv", "iterations": 12, "nonnegative": True}


def arc(span, change=lambda lines: lines):
    geometry = parallel(30 + np.arange(0.0, span, 2), columns=64)
    return scan_of(geometry, expose(change(project(geometry, PARTS)), 1e6, seed=0), 1e6)


def picture(parts, margin=0):
    y, x = np.mgrid[:64, :64] - 31.5
    return sum(value * (np.hypot(x - at[0], y - at[1]) < size[0] + margin) for value, at, size in parts)


@pytest.mark.parametrize("span", [60, 180])
@pytest.mark.parametrize("change", [lambda lines: lines, hardened])
def test_the_disc_and_its_material_are_measured(span, change):
    found = calibrated(arc(span, change), support="disc", upper_bound="auto", beam_hardening="auto").calibration
    assert found.support[:2] == pytest.approx((2, -3), abs=0.2)
    assert 24 < found.support[2] < 25.5
    assert found.upper_bound == pytest.approx(0.03, rel=0.06)


@pytest.mark.slow
def test_bounds_hold_and_mend_a_limited_angle_scan():
    known = pnp.Config(**TV, support="disc", upper_bound="auto")
    (plain,), (bounded,) = (pnp.reconstruct(arc(60), each).volume for each in (pnp.Config(**TV), known))
    assert bounded.max() < 0.032 and not bounded[picture(PARTS[:1], 2) == 0].any()
    assert np.std(bounded - picture(PARTS)) < 0.7 * np.std(plain - picture(PARTS))


@pytest.mark.parametrize("support", ["field", "mask.npy"])
def test_a_given_bound_and_support_hold(support, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    allowed = picture(PARTS[:1], 3) > 0 if support == "mask.npy" else picture([rod(1, 0, 0, 32.01)]) > 0
    np.save("mask.npy", np.uint8(allowed))
    config = pnp.Config(denoiser="tv", iterations=2, support=support, upper_bound=0.02, center=31.5)
    (image,) = pnp.reconstruct(arc(60), config).volume
    assert image.max() == np.float32(0.02) and np.array_equal(image != 0, allowed)


def test_bounds_that_can_not_be_had_are_refused(tmp_path):
    np.save(tmp_path / "mask.npy", np.ones((9, 9)))
    wide = arc(60, lambda lines: lines + np.linspace(0.3, 0.5, 64))
    for options in ({"support": "disc"}, {"upper_bound": "auto"}, {"support": tmp_path / "mask.npy"}):
        with pytest.raises(ValueError, match="--" + next(iter(options)).replace("_", "-")):
            pnp.reconstruct(wide, pnp.Config(**TV, center=31.5, **options))


@pytest.mark.parametrize("name", ["first.h5", "first.tif"])
def test_what_was_fitted_is_stored_and_serves_the_next_scan(name, tmp_path):
    first = pnp.reconstruct_to(tmp_path / name, arc(180, hardened), pnp.Config(method="fbp", beam_hardening="auto"))
    config = pnp.Config(method="fbp", calibration=tmp_path / name)
    assert (config.center, config.tilt, config.calibration) == (first.center, 0, None)
    assert list(config.beam_hardening) == first.fitted["beam_hardening"] != "off"
    np.testing.assert_allclose(pnp.reconstruct(arc(180, hardened), config).volume, first.volume[:], atol=1e-6)
    assert pnp.Config(calibration=tmp_path / name, center=3).center == 3


def test_an_output_from_before_these_corrections_loads_with_them_off(tmp_path):
    pnp.reconstruct_to(path := tmp_path / "old.h5", arc(180), pnp.Config(method="fbp"))
    assert pnp.Config.load(path).tilt is None
    with h5py.File(path, "r+") as file:
        facts = file["volume"].attrs
        stored = json.loads(facts["config"])
        facts["config"] = json.dumps({key: stored[key] for key in stored.keys() - pnp.Config.when_absent.keys()})
        del facts["fitted"]
    old = pnp.Config.load(path)
    assert (old.tilt, old.beam_hardening) == (0, "off")
    assert not (old.align is not False or old.refine_center or old.repair_frames or old.remove_wide_rings)
    with pytest.raises(ValueError, match="holds no calibration"):
        pnp.Config.load(calibration=path)
