"""What the values are, which part of the detector is used, and the measured scans."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import pnp
from pnp.config.correction import CorrectionOptions
from tests.pnp.preprocess.scans import DARK, FULL, OBJECTS, corrected, error, expose, parallel, project, scan_of

CONE = {"source_to_axis": 300, "source_to_detector": 450, "pixel_size": 1.5}


def bare(geometry, projections, **parts):
    return pnp.Scan(projections=projections, angles=geometry.angles, **parts)


@pytest.mark.parametrize("geometry", [parallel(), parallel(FULL, center=30.6), parallel(FULL, center=128.4)])
@pytest.mark.parametrize("name", ["ellipses", "wires", "in water", "wide"])
@pytest.mark.parametrize("said", ["transmission", "line integrals"])
def test_processed_data_is_read_for_what_it_is(said, name, geometry):
    transmission = (expose(project(geometry, OBJECTS[name]), seed=0) - DARK) / 20000
    values, ones = transmission if said == "transmission" else -np.log(transmission), np.ones((1, 1, 160))
    for parts in ({}, {"flats": ones, "darks": 0 * ones}, {"flats": 20100 * ones, "darks": 100 * ones}):
        result = corrected(bare(geometry, values, **parts), center=geometry.center)
        assert np.abs(result.values + np.log(transmission)).max() < 0.005
        assert said in result.notes[0]


@pytest.mark.parametrize("geometry", [parallel(), parallel(FULL, center=30.6)])
@pytest.mark.parametrize("missing", [["darks"], ["flats"], ["flats", "darks"]])
def test_counts_without_flats_or_darks(missing, geometry):
    counts = expose(project(geometry, OBJECTS["ellipses"]), seed=0)
    dark = DARK * ("darks" in missing)
    scan = scan_of(geometry, (counts - dark).astype(np.uint16), 20000 - dark, **dict.fromkeys(missing))
    result = corrected(scan)
    assert error(geometry, result.values, -np.log((counts - DARK) / 20000)) < 0.005
    assert all(any(f"{name};" in note for note in result.notes) for name in missing)


@pytest.mark.parametrize("unit", [1, 200, 1e-4])
def test_line_integrals_with_even_noise_get_even_weights(unit):
    geometry = parallel()
    values = unit * np.random.default_rng(0).normal(project(geometry, OBJECTS["ellipses"]), 0.02)
    result = corrected(bare(geometry, values))
    assert (result.weights == 1).all()
    assert error(geometry, result.values, values) < 0.002


def test_ambiguous_values_are_refused_until_named():
    geometry = parallel()
    values = np.round(1000 * project(geometry, OBJECTS["ellipses"])).astype(np.uint16)
    with pytest.raises(ValueError, match="--values"):
        corrected(bare(geometry, values))
    assert error(geometry, corrected(bare(geometry, values), values="line-integrals").values, values) < 0.002


def test_any_array_gives_the_same_and_is_not_changed():
    geometry = parallel(rows=2)
    counts = expose(project(geometry, OBJECTS["ellipses"]), seed=0).astype(np.float32)
    counts[5, 0, 60] = 0
    counts.flags.writeable = False
    expected = corrected(scan_of(geometry, counts)).values
    for odd in (counts.astype(">u2"), counts.astype(np.float64, order="F"), np.repeat(counts, 2, 2)[..., ::2]):
        np.testing.assert_array_equal(corrected(scan_of(geometry, odd)).values, expected)


@pytest.mark.parametrize("options", [{}, {"binning": 2}, {"crop_rows": "3:20"}, {"beam": "fan"}, {"beam": "cone"}])
def test_slices_do_not_depend_on_each_other(options):
    rng = np.random.default_rng(0)
    geometry = parallel(FULL[::4], rows=22, center=82.2)
    integrals = project(geometry, OBJECTS["ellipses"], samples=1) + rng.normal(0, 0.02, (22, 160))
    counts = expose(integrals, 500, seed=0) + 3000 * (rng.random(geometry.shape) < 0.003)
    counts[:, 8] = 0
    scan = scan_of(geometry, counts, 500, **(CONE if "beam" in options else {}))
    whole, part = corrected(scan, **options), corrected(scan, slices="4:9", **options)
    first = round(whole.geometry.center_row - part.geometry.center_row)
    rows = slice(first, first + part.values.shape[1])
    np.testing.assert_allclose(part.values, whole.values[:, rows], atol=1e-6)
    np.testing.assert_array_equal(part.weights, whole.weights[:, rows])
    assert part.center == whole.center
    assert part.values.shape[1] < whole.values.shape[1]
    ours, all_of_it = (pnp.fbp(pnp.Absorption(each.geometry, each.grid), each.values) for each in (part, whole))
    np.testing.assert_allclose(ours, all_of_it[4:9], atol=1e-5)


@pytest.mark.parametrize("options", [{"binning": 3}, {"binning": 2, "crop_columns": "7:-4", "crop_rows": "1:"}])
def test_binning_and_cropping_keep_the_centre_and_the_coefficients(options):
    geometry = parallel(rows=6, center=83.7)
    scan = scan_of(geometry, expose(project(geometry, OBJECTS["ellipses"])), pixel_size=1.0)
    result = corrected(scan, **options)
    assert result.center == pytest.approx(83.7, abs=0.1)
    result = corrected(scan, center=83.7, **options)
    assert np.abs(result.values - project(result.geometry, OBJECTS["ellipses"], 3 * options["binning"])).max() < 0.03
    assert result.weights[0, 0, 0] == pytest.approx(20000 * options["binning"] ** 2, rel=0.01)
    assert result.length_unit == "mm"


def test_only_an_offset_full_circle_widens_the_grid():
    for degrees, center, width in ((FULL, 15.5, 288), (FULL, 84, 160), (FULL / 2, 15.5, 160)):
        geometry = parallel(degrees, center=center)
        result = corrected(scan_of(geometry, expose(project(geometry, OBJECTS["wide"], 1))), center=center)
        assert result.grid.shape == (1, width, width)


def test_a_small_object_far_from_the_middle_row_shows_the_axis():
    geometry = parallel(FULL[::3], rows=40, center=70.3)
    counts = expose(project(geometry, [(0.03, (25, 10, 15), (14, 9, 4))], samples=1), seed=0)
    assert corrected(scan_of(geometry, counts), slices="0:1").center == pytest.approx(70.3, abs=0.2)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"slices": "3"}, "slices = '3': write a range as A:B"),
        ({"slices": "1:5"}, "choose a part of 0:2"),
        ({"crop_columns": "90:80"}, "crop_columns"),
        ({"binning": 0}, "binning"),
        ({"binning": 200}, "binning"),
        ({"center": 400}, "0 to 159"),
        ({"beam": "cone"}, "--source-to-axis"),
    ],
)
def test_bad_options_are_named(options, message):
    geometry = parallel(rows=2)
    with pytest.raises(ValueError, match=message):
        corrected(scan_of(geometry, expose(np.zeros(geometry.shape))), **dict(CorrectionOptions.load(**options)))


def test_options_survive_json():
    options = CorrectionOptions(center=3.5, slices=":-2", values="line-integrals", remove_rings=False, binning=2)
    assert CorrectionOptions.model_validate_json(options.model_dump_json()) == options


@settings(
    max_examples=150,
    deadline=None,
    derandomize=True,
    database=None,
    report_multiple_bugs=False,
    phases=[Phase.generate],
)
@given(
    shape=st.tuples(*(st.sampled_from(sizes) for sizes in ([1, 2, 3, 13, 40], [1, 2, 11], [1, 2, 7, 17, 48]))),
    span=st.sampled_from([0, 20, 180, 360]),
    scale=st.sampled_from([1e-9, 1e-3, 1, 1e4, 1e12]),
    fault=st.tuples(st.sampled_from([0, -5, np.nan, np.inf, 3e38]), st.sampled_from([0, 0.05, 0.9, 1])),
    parts=st.sets(st.sampled_from(["flats", "darks", "cone"])),
    options=st.fixed_dictionaries(
        {},
        optional={
            "center": st.just(0),
            "binning": st.integers(1, 3),
            "values": st.sampled_from(["counts", "transmission", "line-integrals"]),
        },
    ),
)
@pytest.mark.filterwarnings("error")
def test_any_scan_gives_finite_values_or_one_line(shape, span, scale, fault, parts, options):
    rng = np.random.default_rng(0)
    geometry = parallel(np.linspace(0, span, shape[0]), *shape[1:])
    stacks = {"projections": np.exp(-project(geometry, [(0.1, (2, 1, 0), (9, 6, 9))], 1))}
    stacks |= {
        name: np.full((2, *shape[1:]), level) for name, level in (("flats", 1), ("darks", 0.01)) if name in parts
    }
    stacks = {
        name: np.where(rng.random(each.shape) < fault[1], fault[0], scale * each) for name, each in stacks.items()
    }
    try:
        result = corrected(bare(geometry, **stacks, **(CONE if "cone" in parts else {})), **options)
    except ValueError as problem:
        assert "--" in str(problem) or "binning" in str(problem)
        assert "\n" not in str(problem)
    else:
        assert result.values.shape == result.weights.shape == result.geometry.shape
        assert np.isfinite(result.values).all()
        assert (np.isfinite(result.weights) & (result.weights >= 0)).all()


def full_circle(path):
    scan = pnp.read_scan(path, angles="0:360")
    return replace(scan, angles=np.linspace(0, 2 * np.pi, len(scan.angles)))


def test_tooth(measured):
    assert 295 < corrected(pnp.read_scan(measured / "tooth" / "tooth.h5")).center < 296.5


def test_neutron_sinogram_has_no_arcs(measured):
    result = corrected(full_circle(measured / "neutron-sinogram" / "sinogram_360_neutron_image.tif"))
    assert result.center == pytest.approx(244.95, abs=0.5)
    assert list(np.flatnonzero((result.weights == 0).any((0, 1)))) == [139, 314, 346]
    assert np.abs(np.diff(result.values.mean((0, 1)), 2)).max() < 0.02


def test_neutron_stack_has_no_streaks(measured):
    scan = full_circle(measured / "neutron-stack")
    result, raw = (corrected(scan, slices="10:14", remove_spots=on) for on in (True, False))
    assert result.center == pytest.approx(399.1, abs=0.5)
    air, raw_air = result.values[:, :, :120], raw.values[:, :, :120]
    assert np.mean(air < -0.35) < 0.03 * np.mean(raw_air < -0.35)  # 10 standard deviations too bright
    assert air.std() < 0.7 * raw_air.std()


def test_htc2022_keeps_its_published_image(measured):
    from scipy.io import loadmat

    sinogram = loadmat(measured / "htc2022" / "htc2022_ta_full.mat", simplify_cells=True)["CtDataFull"]["sinogram"]
    published = loadmat(measured / "htc2022" / "htc2022_ta_full_recon_fbp.mat")["reconFullFbp"][::-1]
    distances = {"source_to_axis": 410.66, "source_to_detector": 553.74, "pixel_size": 0.2}
    scan = pnp.Scan(projections=sinogram, angles=np.linspace(0, 2 * np.pi, 721), **distances)
    shadow = sinogram[:720].mean(0)  # over a full turn it is symmetric about the axis
    edges = [np.interp(shadow.max() / 2, np.maximum.accumulate(at), range(560)) for at in (shadow, shadow[::-1])]
    assert corrected(scan).center == pytest.approx((edges[0] + 559 - edges[1]) / 2, abs=0.05)
    result = corrected(scan, center=279.5)  # as the published image assumes
    grid = pnp.Grid((1, 512, 512), 0.148322)
    (image,) = pnp.fbp(pnp.Absorption(result.geometry, grid), result.values)
    seen = np.hypot(grid.coordinates(1)[:, None], grid.coordinates(2)) < 41.3  # mm, the field of view
    assert np.corrcoef(image[seen], published[seen])[0, 1] > 0.9995
    assert image[image > 0.02].mean() == pytest.approx(0.0330, rel=0.01)
