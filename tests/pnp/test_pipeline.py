from dataclasses import replace

import numpy as np
import pytest
import torch

import pnp
from pnp.files import write_scan
from pnp.grating import oneshot
from pnp.pipeline import methods, tasks
from pnp.pipeline.report import Report
from pnp.solvers.registry import METHODS
from pnp.solvers.solve import Iteration
from tests.pnp.rods import COEFFICIENT, TV, assert_same, cramp, rods

FBP = {"method": "fbp"}
GRATING = {"size": 32, "voxel_size": 3.6, "slices": 7, "views": 40, "steps": 3, "pitch": 0.02, "oversampling": 1}


def run(scan, **settings):
    return pnp.reconstruct(scan, pnp.Config(**settings))


def assert_streams(scan, monkeypatch, tmp_path, **settings):
    """Thin slabs into a file give what one slab in memory gives. For a solver, 1e-4 is far below 1% of the noise."""
    whole, steps = run(scan, **settings), []
    cramp(monkeypatch)
    config = pnp.Config(**settings)
    streamed = pnp.reconstruct_to(tmp_path / "out.npy", scan, config, progress=lambda *step: steps.append(step))
    assert len(steps) > 2 and steps[-1] == ("slices", *[len(whole.volume)] * 2)
    assert_same(np.load(tmp_path / "out.npy"), whole.volume)
    assert_same(streamed.fbp_slice, whole.fbp_slice)
    assert streamed.notes == whole.notes
    assert [each.residual for each in streamed.history] == pytest.approx([each[0] for each in whole.history], rel=0.01)
    assert [path.name for path in tmp_path.iterdir()] == ["out.npy"]


@pytest.mark.parametrize(
    ("beam", "settings"),
    [
        ("parallel", FBP | {"post": "tv"}),
        ("parallel", FBP | {"pre": "tv", "binning": 2}),
        pytest.param("parallel", {}, marks=pytest.mark.slow),
        ("parallel", TV | {"method": "pgd", "size": 20, "slices": "3:18"}),
        pytest.param("parallel", {"depth": 1, "iterations": 3}, marks=pytest.mark.slow),
        pytest.param("fan", {"depth": 2, "iterations": 2, "slices": "5:12"}, marks=pytest.mark.slow),
        ("fan", FBP),
        ("fan", TV | {"depth": 3}),
        ("cone", FBP | {"post": "tv", "size": 70}),
        ("cone", FBP | {"binning": 2, "slices": "1:9", "crop_rows": "2:"}),
        pytest.param("cone", {}, marks=pytest.mark.slow),
        # This strength leaves noise for `post` to measure.
        pytest.param("cone", TV | {"post": "tv", "strength": 0.05}, marks=pytest.mark.slow),
        ("cone", TV | {"method": "pgd", "slices": "15:21", "size": 24, "nonnegative": True}),
    ],
)
def test_streamed_equals_in_memory(beam, settings, monkeypatch, tmp_path):
    scan = rods(beam)
    counts = scan.projections.copy()
    counts[5, 3, 20] = counts[9, 17, 30] = counts[:, 12, 7] = 0
    assert_streams(replace(scan, projections=counts), monkeypatch, tmp_path, beam=beam, **settings)


@pytest.mark.slow
def test_a_streamed_limited_angle_scan_equals_it_in_memory(monkeypatch, tmp_path):
    scan = rods("cone")
    third = slice(len(scan.angles) // 3)
    scan = replace(scan, projections=scan.projections[third], angles=scan.angles[third])
    assert_streams(scan, monkeypatch, tmp_path, beam="cone", center=23.5, iterations=3)


@pytest.mark.slow
@pytest.mark.parametrize(("beam", "settings"), [("parallel", FBP), ("cone", FBP), ("cone", {"iterations": 3})])
def test_a_streamed_grating_scan_equals_it_in_memory(beam, settings, monkeypatch, tmp_path):
    scan = pnp.simulate(pnp.Simulation(**GRATING, beam=beam, source_to_axis=300, source_to_detector=450)).scan
    assert_streams(scan, monkeypatch, tmp_path, **settings)


def test_noise2inverse_learns_once_for_all_slabs(monkeypatch, tmp_path):
    assert_streams(rods(rows=5), monkeypatch, tmp_path, **FBP, post="noise2inverse", noise2inverse_steps=2)


def test_a_range_of_slices_is_that_part_of_the_whole():
    whole, part = run(rods(), **TV), run(rods(), **TV, slices="5:10")
    assert_same(part.volume, whole.volume[5:10])
    np.testing.assert_allclose(part.grid.coordinates(0), whole.grid.coordinates(0)[5:10])
    assert_same(part.fbp_slice, run(rods(), **FBP).volume[7])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("kind", "beam", "settings"),
    [
        ("absorption", "parallel", TV),
        ("absorption", "cone", TV),
        ("stepping", "parallel", FBP),
        ("stepping", "parallel", FBP | {"binning": 2, "voxel_size": 3.6}),
    ],
)
def test_dead_rows_leave_no_empty_slices(kind, beam, settings, monkeypatch):
    scan = pnp.simulate(pnp.Simulation(**GRATING, scan=kind, beam=beam)).scan
    counts, flats = scan.projections.copy(), scan.flats.copy()
    counts[..., 3:5, :] = flats[..., 3:5, :] = 0
    faulty = replace(scan, projections=counts, flats=flats)
    good, whole = run(scan, **settings).volume, run(faulty, **settings).volume
    np.testing.assert_allclose(*(each[:, 10:22, 10:22].mean((1, 2)) for each in (whole, good)), rtol=0.05)
    cramp(monkeypatch)
    assert_same(run(faulty, **settings).volume, whole)


def test_a_slab_of_dead_rows_does_not_stop_the_run(monkeypatch):
    counts, flats = rods().projections.copy(), rods().flats.copy()
    counts[:, :5] = flats[:, :5] = 0
    scan = replace(rods(), projections=counts, flats=flats)
    whole = run(scan, **TV)
    cramp(monkeypatch)
    assert_same(run(scan, **TV).volume, whole.volume)


@pytest.mark.parametrize("method", ["fbp", "admm", "pgd"])
@pytest.mark.parametrize(
    ("scan", "settings"),
    [({}, {}), ({"scale": 1e-3}, {}), ({"views": 96}, {}), ({}, {"binning": 2}), ({}, {"voxel_size": 0.8})],
)
def test_every_method_gives_the_same_coefficient(method, scan, settings):
    result, scale = run(rods(rows=4, **scan), method=method, **settings), scan.get("scale", 1)
    y, x = np.meshgrid(*(result.grid.coordinates(axis) / scale for axis in (1, 2)), indexing="ij")
    inside = (np.hypot(x, y) < 6.5) & (np.hypot(x - 5, y - 3) > 4)
    assert result.volume[:, inside].mean() == pytest.approx(COEFFICIENT / scale, rel=0.01)
    assert result.center == pytest.approx(24.2, abs=0.2) and result.units == "1/mm"


LANDWEBER = """
from typing import Any, NamedTuple

from pnp.solvers.method import Method
from pnp.solvers.problem import Penalty


class State(NamedTuple):
    estimate: Any
    residual: Any
    applications: int = 0


class Landweber(Method):
    strength = 0.5  # as its step is

    def start(self, image, gradient):
        return State(image, self.problem.rms(gradient))

    def step(self, state):
        descent = self.problem.damped(self.problem.gradient(state.estimate), Penalty(1.0))
        estimate = self.prior(state.estimate - 0.5 * descent)
        return State(estimate, self.problem.rms(estimate - state.estimate), state.applications + 1)
"""


@pytest.mark.slow
def test_a_new_solver_is_one_file_and_one_registry_line(monkeypatch, tmp_path):
    with pytest.raises(ValueError, match="choose from admm, pgd, fbp"):
        run(rods(rows=4), method="landweber")
    (tmp_path / "landweber.py").write_text(LANDWEBER)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(METHODS, "landweber", "landweber:Landweber")
    new, admm, plain = (run(rods("cone", 4), **TV, method=name).volume for name in ("landweber", "admm", "fbp"))
    inside = np.s_[1:3, 16:24, 16:24]
    assert new[inside].mean() == pytest.approx(COEFFICIENT, rel=0.02) and new[inside].std() < plain[inside].std() / 2
    assert np.abs(new - admm).max() > 0.01 * COEFFICIENT
    cramp(monkeypatch, 100_000)
    assert_same(run(rods("cone", 4), **TV, method="landweber").volume, new)


def test_overlapping_blocks_leave_no_seam_and_count_each_sample_once(monkeypatch):
    scan = rods(rows=24)
    counts = scan.projections.copy()
    counts[5, 15, 20] = counts[9, 17, 30] = 0
    scan = replace(scan, projections=counts)
    blocks, plain = run(scan), run(scan, **FBP)
    assert blocks.notes[:-1] == plain.notes and any(f"of {counts.size} samples" in note for note in plain.notes)
    monkeypatch.setattr("pnp.pipeline.costs.coupled_blocks", lambda *_: (24, 0))
    whole = run(scan).volume
    assert (blocks.volume - whole).std((1, 2)).max() < 0.1 * (plain.volume - whole).std()


def test_a_run_has_converged_only_if_every_slab_has():
    assert "converged in" in run(rods(rows=2), denoiser="tv").notes[-1]
    assert "stopped after 2 iterations" in run(rods(rows=2), denoiser="tv", iterations=2, tolerance=0).notes[-1]
    one = {name: Report(history=[Iteration(1, 1, 1)], sigmas=[1], outcome=name) for name in ("stopped", "diverged")}
    for reports, outcome in (([one["stopped"], Report()], "stopped"), (one.values(), "diverged")):
        assert [each.name for each in sum(reports, Report()).findings("1/mm")] == [outcome]


def test_a_one_shot_scan_is_solved_once_on_the_grid_and_within_the_bound(monkeypatch):
    scan = pnp.simulate(pnp.Simulation(size=48, voxel_size=3.2, slices=1, views=90, pitch=0.002, scan="one-shot")).scan
    results, solve = [], oneshot.solve
    monkeypatch.setattr(oneshot, "solve", lambda *given: results.append(solve(*given)) or results[-1])
    monkeypatch.setattr(methods, "solve", None)
    volume = run(scan, **TV, size=30, voxel_size=5, nonnegative=True).volume
    assert len(results) == 1 and volume.shape == (1, 30, 30) and volume.min() == 0
    np.testing.assert_array_equal(volume, results[0].volume[1])
    monkeypatch.setattr(oneshot, "solve", lambda *given: replace(solve(*given), diverged=True))
    assert "joint fit diverged" in run(scan, **TV, **FBP).notes[-1]


def test_threads_hold_for_the_run_only():
    before, seen = torch.get_num_threads(), set()
    pnp.reconstruct(rods(rows=4), pnp.Config(**TV, threads=before + 1), lambda _: seen.add(torch.get_num_threads()))
    assert seen == {before + 1} and torch.get_num_threads() == before


def test_too_little_memory_is_refused_before_any_work(monkeypatch):
    monkeypatch.setattr(tasks, "reconstruct", None)
    with pytest.raises(ValueError, match=r"needs at least [\d.]+ [MG]B of memory, more than --memory 50 MB"):
        run(rods(), memory="50MB")


@pytest.mark.parametrize(
    ("unknown", "signal", "units"),
    [("pixel_size", "phase", "1/mm"), ("pixel_size", "absorption", "1/pixel"), ("sensitivity", "phase", "relative")],
)
def test_the_unit_of_phase_comes_from_the_sensitivity(unknown, signal, units):
    simulated = pnp.simulate(pnp.Simulation(size=48, slices=1, views=90, noise=False))
    result = pnp.reconstruct(replace(simulated.scan, **{unknown: None}), pnp.Config(method="fbp", signal=signal))
    assert result.units == units
    if units == "1/mm":
        known = pnp.reconstruct(simulated.scan, pnp.Config(method="fbp"))
        np.testing.assert_allclose(result.volume, known.volume, atol=1e-3 * known.volume.max())


@pytest.mark.parametrize("settings", [{"post": "noise2self"}, {"pre": "noise2inverse"}, {"denoiser": "noise2inverse"}])
def test_a_learner_in_the_wrong_place_is_refused(settings):
    with pytest.raises(ValueError, match="learns from the scan only as --"):
        pnp.Config.load(**settings)


def test_a_result_is_never_saved_over_its_scan(tmp_path):
    write_scan(path := tmp_path / "scan.h5", rods(rows=2))
    with pytest.raises(ValueError, match="is an input"):
        pnp.reconstruct(pnp.read_scan(path), pnp.Config(method="fbp")).save(path, overwrite=True)


@pytest.mark.parametrize("given", [("scan.h5", None), (np.ones((9, 2, 9)), None), (rods(), {"method": "fbp"})])
def test_the_wrong_kind_of_argument_is_named(given):
    with pytest.raises(TypeError, match=r"pnp\.read_scan\(path\)"):
        pnp.reconstruct(*given)
