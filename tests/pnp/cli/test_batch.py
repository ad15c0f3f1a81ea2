import os
import shutil
from pathlib import Path

import pytest

import pnp
from pnp.cli import main
from pnp.files import write_scan
from pnp.images.reading import read_stack
from pnp.pipeline import tasks
from tests.pnp.rods import assert_same, rods

FBP = pnp.Config(method="fbp")


@pytest.fixture(autouse=True)
def scans(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(["a.h5", "c.1.h5"]):
        write_scan(name, rods(rows=6, seed=seed))
    Path("b.h5").write_bytes(Path("a.h5").read_bytes()[:9000])


@pytest.fixture
def batch(capsys):
    """Gives the exit status, and the table's rows in words."""

    def run(line):
        with pytest.raises(SystemExit) as stop:
            main(["batch", *line.split(), "-o", "out", "--method", "fbp"])
        return stop.value.code, [
            row.split(None, 4) for row in capsys.readouterr().out.split("Remarks\n")[1].splitlines()
        ]

    return run


def test_a_bad_scan_stops_no_other_and_finished_ones_are_skipped(batch):
    line = "a.h5 b.h5 c.1.h5 gone.h5 --dtype uint8 --value-range 0:0.06"
    status, rows = batch(line)
    assert status == 1 and [row[1] for row in rows[:4]] == ["done", "failed", "done", "failed"]
    assert "were clipped" in rows[0][4] and "truncated" in rows[1][4] and "No such file" in rows[3][4]
    assert sorted(os.listdir("out")) == ["a.h5", "a.html", "a.png", "c.1.h5", "c.1.html", "c.1.png"]
    written = Path("out/a.h5").stat().st_ino
    for name in "b.h5", "gone.h5":
        shutil.copy("a.h5", name)
    status, rows = batch(line)
    assert status == 0 and [row[1] for row in rows[:4]] == ["skipped", "done", "skipped", "done"]
    assert Path("out/a.h5").stat().st_ino == written
    assert batch("a.h5 --overwrite")[1][0][1] == "done"


def test_ctrl_c_ends_the_batch_with_its_table(batch, monkeypatch):
    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(tasks, "reconstruct", interrupted)
    status, rows = batch("b.h5 a.h5 c.1.h5")
    assert status == 130 and [row[:2] for row in rows] == [["b.h5", "failed"]]


@pytest.mark.parametrize("format", ["h5", "tif", "nii.gz", "zarr", "folder"])
def test_only_the_same_scan_with_the_same_settings_counts_as_finished(format):
    def verdict(config):
        (only,) = pnp.reconstruct_many(["c.1.h5"], "out", config, format=format)
        return only

    first = verdict(FBP)
    assert first.status == "done" and "axis" in [each.name for each in first.findings]
    assert_same(read_stack(first.output).slices, pnp.reconstruct(rods(rows=6, seed=1), FBP).volume)
    assert verdict(pnp.Config(method="fbp", threads=1)).status == "skipped"
    assert "differ: window" in verdict(pnp.Config(method="fbp", window="hann")).reason
    shutil.copy("a.h5", "c.1.h5")
    assert (last := verdict(FBP)).status == "failed" and "differ: the scan" in last.reason


def test_any_error_fails_one_scan_only(monkeypatch):
    task, calls = tasks.reconstruct, iter(range(9))
    monkeypatch.setattr(tasks, "reconstruct", lambda *given: 1 / next(calls) and task(*given))
    first, second = pnp.reconstruct_many(["a.h5", "c.1.h5"], "out", FBP)
    assert (first.reason, second.status) == ("ZeroDivisionError: division by zero", "done")


def test_scans_of_one_name_are_told_apart_and_never_replaced():
    for folder in "monday", "tuesday":
        Path(folder).mkdir()
        shutil.copy("a.h5", folder)
    found = pnp.reconstruct_many(["monday/a.h5", "tuesday/a.h5", "./monday/a.h5"], "out", FBP, format="npy")
    assert [(each.output.name, each.status) for each in found] == [("monday_a.npy", "done"), ("tuesday_a.npy", "done")]
    assert "is an input" in pnp.reconstruct_many(["a.h5"], ".", FBP, overwrite=True)[0].reason
    with pytest.raises(ValueError, match="would share an output"):
        pnp.reconstruct_many(["a.h5", "a.nxs"], "out")
