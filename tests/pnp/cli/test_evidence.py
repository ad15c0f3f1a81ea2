"""The verdict on the command line, in the output and on the page."""

import base64
import html
import json
import re
import shlex
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import pnp
from pnp.checks.fit import CAUSES
from pnp.cli import main
from pnp.files import volumes, write_scan
from pnp.images.reading import read_stack
from pnp.storage.metadata import stored_facts
from tests.pnp.checks.test_verdict import FULL, scan_of

NAME = "<b>a&'$x\".h5"


@pytest.fixture(autouse=True)
def scan(command):
    write_scan("scan.h5", made := scan_of(FULL, rows=3, columns=64))
    return made


def shown(path):
    return json.loads(re.search(r'type="application/json">(.*?)</script>', Path(path).read_text())[1])


def test_strict_exits_with_3_and_still_writes_everything(command):
    line = "reconstruct scan.h5 --method fbp --overwrite -o out.h5"
    assert "Verdict: no check failed." in command(f"{line} --strict")
    verdict = command(f"{line} --center 34").split("Verdict: ")[1].splitlines()
    assert verdict[0].startswith("1 of the checks failed") and verdict[1].startswith("! No volume explains")
    command(f"{line} --center 34 --strict -o other.h5", status=3)
    assert read_stack(Path("other.h5")).slices.shape == (3, 64, 64) and "--center 31" in Path("other.html").read_text()
    assert "needs the checks" in command(f"{line} --strict --no-checks", status=1)


def test_without_checks_there_is_no_page_and_a_page_is_not_replaced_unasked(command):
    Path("out.html").write_text("mine")
    assert "--overwrite" in command("reconstruct scan.h5 --method fbp -o out.h5", status=1)
    assert "Verdict" not in command("reconstruct scan.h5 --method fbp -o out.h5 --no-checks")
    assert Path("out.html").read_text() == "mine"


def test_a_run_without_checks_takes_away_the_page_of_the_volume_that_it_replaces(command):
    command("reconstruct scan.h5 --method fbp -o out.h5")
    command("reconstruct scan.h5 --method fbp -o out.h5 --no-checks --overwrite")
    assert not Path("out.html").exists()


def test_every_flag_that_a_verdict_suggests_exists(command):
    flags = set(re.findall(r"--[a-z-]+", " ".join(CAUSES.values())))
    assert flags <= set(re.findall(r"--[a-z-]+", command("reconstruct --help")))


def test_a_batch_remembers_a_doubtful_scan(command):
    line = "batch scan.h5 -o out --method fbp --center 34"
    assert "done, doubtful" in command(line)
    assert "skipped, doubtful" in command(line)
    command(f"{line} --strict", status=3)


def test_info_checks_a_slice_after_its_estimates(command):
    estimates, verdict = command("info scan.h5 --method fbp --center 34").split("Verdict")
    assert "Time" in estimates and "--center 31" in verdict


@pytest.mark.parametrize("name", ["o.h5", "o.tif", "big.tif", "o.nii", "o.zarr", "folder"])
def test_every_output_holds_the_report(name, scan, monkeypatch):
    if name == "big.tif":
        monkeypatch.setattr(volumes, "CLASSIC_TIFF_BYTES", 0)
    Path("scan.h5").rename(NAME)
    result = pnp.reconstruct_to(name, pnp.read_scan(NAME), pnp.Config(method="fbp", center=34))
    report = json.loads(stored_facts(Path(name))["report"])
    assert report["source"] == NAME and report["notes"] == list(result.notes)
    assert report["verdict"][0]["failed"] and report["verdict"][0]["values"] == result.verdict[0].values
    assert [each["text"] for each in report["findings"]] == [*map(str, result.findings)]


def test_a_long_report_is_cut_and_keeps_its_verdict(scan):
    pnp.reconstruct_to("o.h5", replace(scan, notes=("é" * 900,) * 9), pnp.Config(method="fbp"))
    report = json.loads(stored_facts(Path("o.h5"))["report"])
    assert report["cut short"] and len(report["verdict"]) == 3


def test_the_page_shows_the_volume_escapes_names_and_repeats_the_run():
    Path("scan.h5").rename(NAME)
    with pytest.raises(SystemExit):
        main(["reconstruct", NAME, "-o", "o.h5", "--iterations", "2", "--no-restore", "--beam-hardening", "1,0.01"])
    text, volume = Path("o.html").read_text(), read_stack(Path("o.h5")).slices[:]
    assert "<b>" not in text and html.escape(NAME) in text and not re.search(r"(src|href)=|https?:", text)
    for plane, expected in zip(shown("o.html")["planes"], (volume[1], volume[:, 32], volume[:, :, 32]), strict=True):
        stored = np.frombuffer(base64.b64decode(plane["values"]), "<u2").reshape(plane["shape"])
        np.testing.assert_allclose(plane["low"] + plane["step"] * stored[1], expected, atol=plane["step"])
    with pytest.raises(SystemExit):
        main([*shlex.split(html.unescape(re.search("<pre>(.*)</pre>", text)[1]))[1:], "-o", "again.h5"])
    np.testing.assert_array_equal(read_stack(Path("again.h5")).slices[:], volume)


@pytest.mark.parametrize("shape", [(384, 1024, 1024), (3000, 2048, 2048)])
def test_the_page_of_any_volume_can_be_mailed(shape, scan):
    result, noise = pnp.reconstruct(scan, pnp.Config(method="fbp")), np.random.default_rng(0).random
    planes = {
        "xy": noise((2, *shape[1:]), "f4"),
        "xz": noise((2, *shape[:2]), "f4"),
        "yz": noise((2, *shape[:2]), "f4"),
    }
    replace(result, checked=replace(result.checked, planes=planes, misfit=noise((9000, 128)))).save_page("o.html")
    assert Path("o.html").stat().st_size < 5e6 and len(shown("o.html")["planes"]) == 4
