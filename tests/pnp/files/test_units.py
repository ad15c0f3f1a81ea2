import numpy as np
import pytest

from pnp.config.reading import ReadingOptions
from pnp.files.found import Found
from pnp.files.units import radians

SCANS = {
    "half": np.linspace(0, 180, 181),
    "descending": np.linspace(90, -270, 50, endpoint=False),
    "steps near the golden radian": np.arange(0, 360, 1.2),
    "such steps that wrap": (np.arange(150) * 1.2 + 300) % 360,
    "such steps from -180 to 180": (np.arange(200) * 1.2 + 270) % 360 - 180,
    "span near 113 pi": np.arange(0, 360, 5.0),
    "continuous stage": np.linspace(40000, 40180, 900),
    "golden": np.arange(300) * 180 * (np.sqrt(5) - 1) / 2,
    "jittered": np.linspace(0, 180, 100) + np.random.default_rng(0).normal(0, 0.1, 100),
    "limited arc": np.linspace(-60, 60, 41),
}


@pytest.mark.parametrize("degrees", SCANS.values(), ids=SCANS)
@pytest.mark.parametrize(
    ("scale", "label"),
    [(1, "deg"), (1, "Degrees "), (1, "°"), (1, None), (1, "a.u.")]
    + [(np.pi / 180, label) for label in ("rad", "RADIANS", "")]
    + [(np.pi / 0.18, "mrad")],
)
def test_any_unit_or_none_gives_the_same_angles(degrees, scale, label):
    found = Found(ReadingOptions())
    np.testing.assert_allclose(radians(degrees * scale, label, found), np.deg2rad(degrees))
    assert len(found.notes) == (label in (None, "", "a.u."))


@pytest.mark.parametrize(
    ("values", "label"),
    [
        (np.linspace(0, 4 * np.pi, 100), None),
        (np.linspace(0, 20 * np.pi, 1000), None),
        (np.linspace(0, 40, 4000), None),
        (np.arange(170) * 1.2 + np.random.default_rng(0).normal(0, 0.002, 170), None),
        (np.linspace(0, np.pi, 100), "degrees"),
        (np.linspace(0, 180, 100), "rad"),
    ],
)
def test_doubt_is_refused_until_the_user_settles_it(values, label):
    with pytest.raises(ValueError, match="--angle-unit"):
        radians(values, label, Found(ReadingOptions()))
    np.testing.assert_array_equal(radians(values, label, Found(ReadingOptions(angle_unit="radians"))), values)


def test_a_stated_unit_wins_over_a_likeness_to_the_golden_angle():
    values = np.arange(200) * np.pi * (3 - np.sqrt(5)) / 2
    np.testing.assert_allclose(radians(values, "degrees", Found(ReadingOptions())), np.deg2rad(values))
