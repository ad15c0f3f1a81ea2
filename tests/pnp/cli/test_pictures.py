"""The commands whose result is a picture: demo, compare and explain."""

import re
import subprocess
import sys

import numpy as np
import pytest
from matplotlib.image import imread

import pnp
from pnp.files import write_scan


@pytest.mark.slow
def test_the_demo_ranks_the_methods(command):
    scores = [float(each) for each in re.findall(r"(\d+\.\d) +0\.\d{3}", command("demo"))]
    for fbp, denoised, solved in (scores[:3], scores[3:]):
        assert fbp + 2 < denoised < solved - 1
    assert imread("pnp-demo.png").std() > 0.1


def test_compare_has_a_row_for_each_prior(command):
    write_scan("scan.h5", pnp.simulate(pnp.Simulation(scan="absorption", size=32, slices=3, views=60)).scan)
    printed = command("compare scan.h5 -o grid.png --denoisers tv,INSIDEnet --strengths 1,2 --iterations 2")
    assert printed.count("iterations in") == 4 and "slice 1" in printed
    height, width, _ = imread("grid.png").shape
    assert 1.3 < width / height < 1.7
    assert "exists" in command("compare scan.h5 -o grid.png", 1)
    assert "strength = 'lots'" in command("compare scan.h5 -o other.png --strengths lots", 1)


def test_explain_shows_the_error_falling(command):
    clean = np.kron(np.eye(3), np.ones((16, 16)))
    np.save("clean.npy", clean)
    np.save("noisy.npy", clean + 0.1 * np.random.default_rng(0).standard_normal(clean.shape))
    printed = command("explain noisy.npy --truth clean.npy -o inside.png --denoiser insidenet-gated")
    assert float(printed.splitlines()[0].split()[-1]) < 0.1**2 / 4 and imread("inside.png").std() > 0.1
    assert "not unet" in command("explain noisy.npy -o other.png --denoiser unet", 1)


@pytest.mark.parametrize("arguments", [["--help"], ["reconstruct", "scan.h5", "-o", "out.h5", "--strength", "-1"]])
def test_help_and_config_errors_need_no_torch(arguments):
    code = "import sys, atexit, pnp.cli; atexit.register(lambda: print('torch' in sys.modules)); pnp.cli.main()"
    ended = subprocess.run([sys.executable, "-c", code, *arguments], capture_output=True, text=True)
    assert ended.stdout.endswith("False\n") and "Traceback" not in ended.stderr
