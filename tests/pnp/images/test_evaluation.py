import csv
from pathlib import Path

import numpy as np
import pytest
import tifffile
from matplotlib.image import imread

from pnp import metrics
from pnp.images import evaluation, report


@pytest.fixture(autouse=True)
def files(run, noisy, truth):
    np.save("noisy.npy", noisy)
    tifffile.imwrite("truth.tif", truth)


def scores():
    rows = csv.DictReader(Path("table.csv").read_text().splitlines())
    return {row.pop("image"): {key: float(value) for key, value in row.items()} for row in rows}


def test_a_table_and_a_figure(run, noisy, truth):
    printed = run("evaluate noisy.npy --truth truth.tif -o figure.png --csv table.csv")
    found = scores()["noisy.npy"]
    assert f"{found['PSNR (dB)']:.2f}" in printed and scores()["truth.tif"]["nMAE"] == 0
    assert found["PSNR (dB)"] == pytest.approx(metrics.psnr(noisy, truth))
    assert found["nMAE"] == pytest.approx(metrics.nmae(noisy, truth))
    assert found["SSIM"] == pytest.approx(metrics.ssim(noisy, truth))
    assert [found[key] for key in ("SNR", "CNR", "SD")] == pytest.approx([50, 15, 20], rel=0.1)
    assert found["noise (1/pixel)"] == pytest.approx(1 / 3, rel=0.03)  # the mean radius of a disc
    assert found["edge (pixels)"] == pytest.approx(scores()["truth.tif"]["edge (pixels)"], rel=0.05)
    assert imread("figure.png").std() > 0.1


def test_boxes_need_no_truth(run, noisy):
    run("evaluate noisy.npy --slices 4: --region 19:29,20:30 --background 6:14,20:30 --csv table.csv -o figure.svg")
    core, ring = noisy[4, 19:29, 20:30], noisy[4, 6:14, 20:30]
    assert scores()["noisy.npy"]["SNR"] == pytest.approx(core.mean() / core.std())
    assert scores()["noisy.npy"]["CNR"] == pytest.approx(500 / np.sqrt((core.var() + ring.var()) / 2), rel=0.02)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "Give --truth"),
        ("--region 0:9,40:60", "within 48 x 51"),
        ("--region 5,5", "write a range as A:B"),
        ("--truth truth.tif --slices 7:9", "none of the 5 slices"),
        ("--truth small.npy", "noisy.npy is shaped (5, 48, 51), but small.npy is (1, 9, 9)"),
        ("--truth truth.tif -o figure.jpg", "must end in"),
    ],
)
def test_refusals(run, arguments, message):
    np.save("small.npy", np.eye(9))
    assert message in run(f"evaluate noisy.npy {arguments}")


@pytest.mark.parametrize("start", "=+-@\t\r")
def test_a_name_is_never_a_formula(noisy, start):
    np.save(name := f"{start}1+1.npy", noisy)
    report.save_csv(evaluation.evaluate([Path(name)], Path("truth.tif")), Path("table.csv"))
    with open("table.csv", newline="") as file:
        assert [row[0] for row in csv.reader(file)] == ["image", "truth.tif", f"./{name}"]
