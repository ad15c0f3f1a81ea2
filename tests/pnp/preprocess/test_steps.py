"""What the steps promise: any cut of the rows gives the same, and a new step needs nothing but its own file."""

import json
import pickle
import tracemalloc
from collections import Counter
from dataclasses import asdict, replace

import numpy as np
import pytest
from scipy import ndimage

import pnp
from pnp.files.frames import LazyFrames
from pnp.findings import Finding
from pnp.preprocess.preprocessor import Preprocessor
from pnp.preprocess.step import Step
from pnp.preprocess.steps import STEPS
from pnp.preprocess.steps.rings import Stripes
from tests.pnp.preprocess.scans import FULL, OBJECTS, calibrated, corrected, expose, parallel, project, scan_of

ROWS = 24


class Smoothing(Step):
    """A step as a newcomer would add it: with a halo, something fitted to the scan, a count and a finding."""

    halo = 3
    working_bytes = 4

    def calibrate(self, upstream):
        level = float(upstream(self.calibration.band)["values"].max() / 2)
        return self.calibration.updated(fitted=self.calibration.fitted | {"thick": level})

    def apply(self, slab):
        slab["values"] = ndimage.uniform_filter1d(slab["values"], 2 * self.halo + 1, axis=1)
        slab.counts["thick"] = (slab["values"] > self.calibration.fitted["thick"]).sum((0, 2))

    def report(self, counts):
        return [Finding("thick", "{count} samples are thick.", {"count": counts["thick"]})]


@pytest.fixture
def add_step():
    """Calling it does what the registry line does."""
    shipped = STEPS.copy()
    yield lambda: STEPS.insert(STEPS.index(Stripes) + 1, Smoothing)
    STEPS[:] = shipped


def absorption_scan(dead=(8, 12, 13, 14, 15)):
    rng = np.random.default_rng(0)
    geometry = parallel(FULL[::4], rows=ROWS, center=82.2)
    integrals = project(geometry, OBJECTS["ellipses"], samples=1) + rng.normal(0, 0.02, (ROWS, 160))
    counts = expose(integrals, 500, seed=0) + 3000 * (rng.random(geometry.shape) < 0.003)
    counts[:, list(dead)] = 0
    return scan_of(geometry, counts.astype(np.uint16), 500)


def stepping_scan(dead=(8, 12, 13)):
    scan = pnp.simulate(pnp.Simulation(size=48, voxel_size=3.2, slices=ROWS, views=40, steps=4), seed=1).scan
    counts = scan.projections * (1 + 9 * (np.random.default_rng(0).random(scan.projections.shape) < 0.001))
    counts[:, :, list(dead)] = 0
    return replace(scan, projections=counts)


@pytest.mark.parametrize("binning", [1, 2])
@pytest.mark.parametrize("make", [absorption_scan, stepping_scan])
def test_with_a_new_step_any_cut_gives_the_same_values_and_counts(add_step, make, binning):
    add_step()
    preprocessor, rows = calibrated(make(), binning=binning), range(ROWS // binning)
    whole = preprocessor.measure(rows)
    assert sum(whole.counts, Counter())["zingers"] > 50
    for size in (1, 2, 5):
        parts = [preprocessor.measure(rows[start : start + size]) for start in rows[::size]]
        np.testing.assert_allclose(np.concatenate([each.values for each in parts], 1), whole.values, atol=1e-5)
        np.testing.assert_allclose(np.concatenate([each.weights for each in parts], 1), whole.weights, rtol=1e-4)
        assert [count for each in parts for count in each.counts] == whole.counts


@pytest.mark.parametrize("make", [absorption_scan, stepping_scan])
def test_a_new_step_reaches_the_volume_and_the_notes(add_step, make):
    scan, config = make(dead=()), pnp.Config(method="fbp")
    plain = pnp.reconstruct(scan, config).volume
    add_step()
    result = pnp.reconstruct(scan, config.model_copy(update={"slices": "9:12"}))
    expected = ndimage.uniform_filter1d(plain, 7, axis=0)[9:12]  # FBP is linear, and the same for every slice
    np.testing.assert_allclose(result.volume, expected, atol=1e-3 * plain.max())
    thick = sum(corrected(scan, slices="9:12").counts, Counter())["thick"]
    assert thick > 0
    assert f"{thick} samples are thick." in result.notes


@pytest.mark.parametrize("options", [{}, {"binning": 2}, {"crop_rows": "2:"}, {"remove_spots": False}])
def test_only_the_declared_rows_are_read(options):
    scan, read = absorption_scan(), set()

    def reading(box):
        read.update(range(ROWS)[box[1]])
        return scan.projections[box]

    lazy = replace(scan, projections=LazyFrames(scan.projections.shape, scan.projections.dtype, reading))
    planned = Preprocessor.plan(lazy, pnp.Config(**options))
    assert not read
    preprocessor = planned.using(calibrated(scan, **options).calibration)
    for rows in (range(1), range(6, 7), range(8, 9)):
        read.clear()
        preprocessor.measure(rows)
        assert read <= set(preprocessor.rows_read(rows)) <= set(planned.rows_read(rows))
    assert len(planned.rows_read(range(1))) <= 11


def test_a_dead_row_takes_the_values_and_weights_of_live_ones_up_to_two_rows_away():
    measured = corrected(absorption_scan(dead=(3, 10, 11, 12, 13, 14)))
    for array in (measured.values, measured.weights):
        np.testing.assert_allclose(array[:, 3], (array[:, 2] + array[:, 4]) / 2, rtol=1e-6)
        np.testing.assert_array_equal(array[:, [10, 11, 13, 14]], array[:, [9, 9, 15, 15]])
    assert not measured.weights[:, 12].any()


@pytest.mark.parametrize("options", [{}, {"binning": 2}])
@pytest.mark.parametrize("rows", [1, 12])
def test_the_declared_memory_is_near_what_is_taken(rows, options):
    scan = absorption_scan(dead=())
    taller = replace(scan, projections=scan.projections.repeat(8, 0), angles=np.linspace(0, 2 * np.pi, 480))
    preprocessor = calibrated(taller, center=82.2, **options)
    part = range(ROWS // preprocessor.region.binning[0])[-rows - 5 :][:rows]
    preprocessor.measure(part)
    tracemalloc.start()
    preprocessor.measure(part)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak <= preprocessor.memory(rows) <= 3 * peak


@pytest.mark.parametrize("make", [absorption_scan, stepping_scan])
def test_the_calibration_is_small_and_serves_another_copy_of_the_scan(make):
    preprocessor = calibrated(make())
    stored = pickle.dumps(preprocessor.calibration)
    assert len(stored) < 6000
    again = Preprocessor(make(), pnp.Config(), pickle.loads(stored))
    np.testing.assert_array_equal(again.measure(range(2, 5)).values, preprocessor.measure(range(2, 5)).values)


@pytest.mark.parametrize("make", [absorption_scan, stepping_scan])
def test_counts_and_findings_survive_json(make):
    preprocessor = calibrated(make())
    measured = preprocessor.measure(range(ROWS))
    findings = preprocessor.findings(json.loads(json.dumps(sum(measured.counts, Counter()))))
    assert [Finding(**json.loads(json.dumps(asdict(each)))) for each in findings] == findings
    values = {each.name: each.values for each in findings}
    assert values["axis"] == {"column": measured.center}
    assert values["unusable"]["samples"] == measured.values.size
