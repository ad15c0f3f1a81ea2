import re

import matplotlib.image
import numpy as np
import pytest

import pnp
from pnp.cli import main
from pnp.files import write_scan

ANGLES = np.deg2rad(np.arange(0, 360, 3))


def counts(seed, center=34.0):
    chord = 2 * np.sqrt(np.maximum(15**2 - (np.arange(64) - center - 6 * np.cos(ANGLES)[:, None]) ** 2, 0))
    return np.random.default_rng(seed).poisson(2000 * np.exp(-0.03 * chord)[:, None], (120, 2, 64))


@pytest.fixture
def info(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(line):
        with pytest.raises(SystemExit) as stop:
            main(["info", *line.split()])
        return stop.value.code, "".join(capsys.readouterr())

    return run


def test_info_gives_the_centre_the_noise_and_the_cost(info):
    scans = [pnp.Scan(projections=counts(seed), flats=np.full((2, 64), 2000), angles=ANGLES) for seed in (0, 1)]
    write_scan("scan.h5", scans[0])
    status, text = info("scan.h5 --denoiser tv --iterations 3")
    assert status == 0
    assert "120 views x 2 rows x 64 columns" in text and "0 to 357 degrees, 3 apart" in text
    assert float(re.search(r"Center +column (\S+)", text)[1]) == pytest.approx(34, abs=0.2)
    one, other = (pnp.reconstruct(scan, pnp.Config(method="fbp", center=34)).volume for scan in scans)
    assert float(re.search(r"Noise +(\S+)", text)[1]) == pytest.approx(np.std(one - other) / np.sqrt(2), rel=0.3)
    assert re.search(r"Memory +about [\d.]+ [MG]B", text) and re.search(r"Time .* by fbp, \d+ \w+ by admm", text)


def test_info_says_what_is_lacking_and_writes_a_config(info):
    np.save("scan.npy", counts(0))
    status, text = info("scan.npy --pixel-size 0.25 --no-remove-rings --flats scan.npy --write-config run.toml")
    assert status == 0 and "0 angles for 120 views" in text
    assert pnp.Config.load("run.toml") == pnp.Config(pixel_size=0.25, remove_rings=False, flats="scan.npy")
    status, text = info("scan.npy --write-config run.toml")
    assert status == 1 and "run.toml exists" in text


def test_a_sweep_is_drawn_even_where_the_axis_is_not_found(info):
    np.save("scan.npy", np.random.default_rng(0).poisson(1000, (60, 64)))
    status, text = info("scan.npy --angles 0:180 --sweep sweep.png")
    assert status == 0 and "--center" in text
    assert matplotlib.image.imread("sweep.png").shape[0] > 900


def test_info_counts_only_what_is_stored(info):
    write_scan("scan.h5", pnp.Scan(projections=counts(0), flats=np.full((2, 64), 2000), angles=ANGLES, pixel_size=1))
    status, text = info("scan.h5 --method fbp --roi 10:30,5:55 --dtype uint16 --water 0.03 --mask")
    assert status == 0 and "2 x 20 x 50 voxels of 1 mm, 0.004 MB" in text
