import json
import os
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile
from scipy import ndimage

import pnp
from pnp.cli import main
from pnp.files import write_scan
from pnp.pipeline import tasks
from tests.pnp.rods import assert_same, cramp, rods


@pytest.fixture
def run(capsys, tmp_path, monkeypatch):
    """Runs `pnp reconstruct` beside a scan.h5, and gives its exit status and its stderr."""
    monkeypatch.chdir(tmp_path)
    write_scan("scan.h5", rods(rows=6))

    def command(line):
        with pytest.raises(SystemExit) as stop:
            main(["reconstruct", *line.split()])
        return stop.value.code, capsys.readouterr().err

    return command


def stored(name):
    with h5py.File(name) as file:
        return file["volume"][:], dict(file["volume"].attrs)


@pytest.mark.slow
def test_the_tooth_has_half_the_noise_of_fbp_with_its_mean_and_its_cracks(run, measured):
    assert run(f"{measured}/tooth/tooth.h5 -o tooth.h5")[0] == 0
    volume, facts = stored("tooth.h5")
    assert 295 <= facts["center"] <= 296.5 and facts["units"] == "1/pixel"
    plain = pnp.reconstruct(pnp.read_scan(measured / "tooth/tooth.h5"), pnp.Config(method="fbp")).volume
    smooth = ndimage.median_filter(plain.mean(0), 9)
    dentine = ndimage.binary_erosion((smooth > 0.0035) & (smooth < 0.006), iterations=8)
    depth = smooth - ndimage.gaussian_filter(plain[0], 0.7)  # chosen in one slice and measured in the other
    cracks = (depth > 0.0015) & ndimage.binary_erosion(smooth > 0.0035, iterations=4)
    dentine &= ~ndimage.binary_dilation(cracks, iterations=4)
    assert dentine.sum() > 3000 and cracks.sum() > 50
    ours, theirs = (
        (np.std((each[0] - smooth)[dentine]), each[:, dentine].mean(), (smooth - each[1])[cracks].mean())
        for each in (volume, plain)
    )
    assert ours[0] <= theirs[0] / 2
    assert ours[1] == pytest.approx(theirs[1], rel=0.01)
    assert ours[2] > 0.97 * theirs[2]


def test_a_run_shows_progress_and_its_config_repeats_it_on_any_machine(run):
    status, log = run("scan.h5 -o one.h5 --denoiser tv --strength 2 --slices 1:4 --threads 1 --memory 9GB --device cpu")
    assert status == 0 and log.splitlines()[-1] == "3 of 3 slices"
    assert Path("one.png").exists() and Path("one-convergence.png").exists()
    volume, facts = stored("one.h5")
    config = json.loads(facts["config"])
    assert [config[key] for key in ("memory", "threads", "scheduler", "device")] == [None, None, None, "auto"]
    assert run("scan.h5 -o two.tif --config one.h5")[0] == 0
    assert_same(tifffile.imread("two.tif"), volume, 1e-6)
    assert pnp.Config.load("two.tif") == pnp.Config.load("one.h5")
    assert_same(volume, pnp.reconstruct(rods(rows=6), pnp.Config(denoiser="tv", strength=2)).volume[1:4])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("none.h5 -o out.h5", "Error: none.h5: No such file"),
        (". -o out.h5", "no image files of projections, but cut.h5, darks.npy"),
        ("scan.h5 -o out.h5 --angles 0:360:48", "not START:STOP, such as 0:180"),
        ("scan.h5 -o out.h5 --config darks.npy", "darks.npy: it holds no config"),
        ("scan.h5 -o photo.h5", "saves a picture beside photo.h5, but photo.png exists"),
        ("cut.h5 -o out.h5", "cut.h5: it can't be read, and may be truncated"),
        ("scan.h5 -o out.h5 --flats narrow.npy", "flats are shaped (2, 6, 40)"),
        ("scan.h5 -o out.h5 --config typo.toml", "'strenght'; did you mean 'strength'"),
        ("scan.h5 -o out.h5 --method fista", "method = 'fista': choose from admm, pgd, fbp"),
        ("scan.h5 -o out.h5 --pixel-size -1", "pixel_size"),
        ("scan.h5 -o out.h5 --memory plenty", "memory = 'plenty'"),
        ("scan.h5 -o out.h5 --memory 2", "needs at least"),
        ("scan.h5 -o out.h5 --slices 4:9", "0:6"),
        ("scan.h5 -o out.h5 --voxel-size 0.00005", "voxel_size = 5e-05 makes a slice 480000 voxels wide"),
        ("scan.h5 -o cut.h5", "cut.h5 exists"),
        ("scan.h5 -o scan.h5 --overwrite", "is an input"),
        ("scan.h5 -o darks.npy --darks darks.npy --overwrite", "darks.npy is an input"),
        ("scan.h5 -o out.raw", "must end in"),
    ],
)
def test_bad_input_gives_one_line_and_changes_nothing(run, line, cause):
    Path("cut.h5").write_bytes(Path("scan.h5").read_bytes()[:9000])
    Path("photo.png").touch()
    Path("typo.toml").write_text("strenght = 2")
    np.save("narrow.npy", np.ones((2, 6, 40)))
    np.save("darks.npy", np.zeros((2, 6, 48)))
    before = {path: path.read_bytes() for path in Path().iterdir()}
    status, log = run(line)
    assert status == 1 and log.count("\n") == 1 and cause in log
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_fbp_says_which_settings_it_does_not_use(run, command):
    assert "no effect: --denoiser, --strength." in command(
        "reconstruct scan.h5 -o a.h5 --method fbp --denoiser tv --strength 2"
    )
    assert "no effect" not in command("reconstruct scan.h5 -o b.h5 --method fbp --angles 0°:360°")
    assert_same(stored("a.h5")[0], stored("b.h5")[0], 1e-5)


def test_what_the_reader_assumed_is_said_once(run, command):
    tifffile.imwrite("row_1.tif", rods().projections[:, 3])
    tifffile.imwrite("row_2.tif", rods().projections[:, 4])
    printed = command("reconstruct row_1.tif -o out.h5 --method fbp --angles 0:360")
    assert printed.count("If it is one view of 2, name their folder") == printed.count("axis was found") == 1


def test_zero_counts_leave_no_streaks(run):
    with h5py.File("scan.h5", "r+") as file:
        file["exchange/data"][7, :, 20] = file["exchange/data"][30, 2, 11] = 0
    assert run("scan.h5 -o out.npy --method fbp")[0] == 0
    assert_same(np.load("out.npy"), pnp.reconstruct(rods(rows=6), pnp.Config(method="fbp")).volume, 0.05)


def test_ctrl_c_keeps_the_old_output_and_the_same_command_resumes(run, monkeypatch):
    line, task, asked = "scan.h5 -o out.h5 --method fbp --overwrite", tasks.reconstruct, []

    def interrupted(job, slab, *more):
        asked.append(slab.core.start)
        if len(asked) == 4:
            raise KeyboardInterrupt
        return task(job, slab, *more)

    run(line)
    whole, old = stored("out.h5")[0], Path("out.h5").read_bytes()
    cramp(monkeypatch, 0)
    monkeypatch.setattr(tasks, "reconstruct", interrupted)
    status, log = run(line)
    assert status == 130 and "Interrupted" in log.splitlines()[-1] and Path("out.h5").read_bytes() == old
    assert run(line)[0] == 0 and asked == [0, 1, 2, 3, 3, 4, 5]
    assert_same(stored("out.h5")[0], whole)
    assert sorted(os.listdir()) == ["out.h5", "out.html", "out.png", "scan.h5"]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak from /proc")
def test_a_volume_larger_than_the_memory_allowed_is_made_within_it(run):
    write_scan("tall.h5", rods(rows=200, views=12))
    line = "reconstruct tall.h5 -o out.npy --method fbp --center 24.2 --size 1000 --voxel-size 0.025 --memory 750MB"
    script = "import atexit, pnp.cli; atexit.register(lambda: print(open('/proc/self/status').read())); pnp.cli.main()"
    status = subprocess.check_output([sys.executable, "-c", script, *line.split(), "--device", "cpu"], text=True)
    assert 1024 * int(status.partition("VmHWM:")[2].split()[0]) < 750e6 < Path("out.npy").stat().st_size
    Path("out.npy").unlink()
