"""The manual's examples run, what it names and links to exists, and the shipped configs load."""

import functools
import re
import runpy
import shlex
from pathlib import Path

import numpy as np
import pytest
import tifffile

import pnp
from pnp.cli import COMMANDS, main
from pnp.files import write_scan
from tests.pnp.rods import rods

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
SHORTER = {  # added to the pages' commands
    "reconstruct": "--iterations 2 --noise2self-steps 2 --noise2inverse-steps 2",
    "compare": "--iterations 2",
    "info": "--iterations 2",
    "simulate": "--size 32 --voxel-size 4.8 --slices 1 --views 48",
    "train": "--steps 1 --images 2 --crop 16 --batch 1 --no-through-solver",
}
ONLY_PARSED = "pnp demo|--scheduler|pnp explain -o"  # slow, and run by tests of their own


def name(path):
    return path.name


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def succeed(arguments):
    with pytest.raises(SystemExit) as stop:
        main(arguments)
    assert stop.value.code == 0, arguments


def provide(word):
    """Make the input that the pages call by this name."""
    path, scan, side = Path(word), rods(rows=8), 360 if word == "slices.tif" else 48
    clean = np.kron(np.eye(3, dtype=np.float32), np.ones((2, side // 3, side // 3), np.float32))
    images = clean + ("clean" not in word) * np.random.default_rng(0).normal(0, 0.1, clean.shape).astype(np.float32)
    if word in ("scan.h5", "monday.h5", "tuesday.h5"):
        write_scan(path, scan)
    elif word.endswith(".h5"):
        pnp.reconstruct(scan, pnp.Config(method="fbp", window="hann" if "truth" in word else "ramp")).save(path)
    elif word.endswith(".tif"):
        tifffile.imwrite(path, images, photometric="minisblack")
    elif word.endswith("/"):
        path.mkdir()
        for number, frame in enumerate(scan.projections if word == "tiffs/" else images):
            tifffile.imwrite(path / f"image_{number}.tif", frame)


@pytest.fixture
def empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=name)
def test_the_python_examples_run(page, empty_folder):
    names = {}
    for block in blocks(page, "python"):
        exec(compile(block, str(page), "exec"), names)


@pytest.mark.slow
@pytest.mark.parametrize("page", [page for page in PAGES if "\npnp " in "\n".join(["", *blocks(page, "sh")])], ids=name)
def test_the_commands_run(page, empty_folder):
    Path("configs").symlink_to(ROOT / "configs")
    for line in re.findall(r"^pnp .*", "".join(blocks(page, "sh")), re.MULTILINE):
        words = shlex.split(line, comments=True)[1:]
        outputs = [words[index + 1] for index, word in enumerate(words) if word == "-o"]
        if re.search(ONLY_PARSED, line):
            succeed([*words, "--help"])
            continue
        for word in words:
            if word not in outputs and not Path(word).exists():
                provide(word)
        succeed([*words, *SHORTER.get(words[0], "").split()])
        assert all(Path(each).exists() for each in outputs)


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_what_a_page_links_to_exists(page):
    for target, anchor in re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


def test_the_flags_and_names_in_the_prose_exist(capsys):
    for command in COMMANDS:
        succeed([command, "--help"])
    scripts = "".join(path.read_text("utf-8") for path in ROOT.glob("benchmarks/*.py"))
    known = capsys.readouterr().out + re.sub(r"(\w+): .*? = ", r"--\1 ", scripts)  # typer's flags are parameters
    prose = re.sub(r"(?s)```.*?```", "", "".join(page.read_text("utf-8") for page in PAGES))
    code = " ".join(re.findall(r"`([^`]*)`", prose))
    assert set(re.findall(r"--[\w-]+", code)) <= set(re.findall(r"--[\w-]+", known))
    for dotted in set(re.findall(r"\bpnp((?:\.\w+)+)", code)):
        functools.reduce(getattr, dotted.split(".")[1:], pnp)


def test_every_public_name_is_listed():
    assert set(pnp.__all__) <= set(re.findall(r"`(\w+)`", (ROOT / "docs/python.md").read_text("utf-8")))


def test_every_setting_is_listed_as_it_is(empty_folder):
    script = runpy.run_path(str(ROOT / "docs/settings.py"))
    text = script["PAGE"].read_text("utf-8")
    assert text == script["page"](), "run make docs"
    assert all(f"| `{name}` |" in text for model in script["MODELS"].values() for name in model.model_fields)
    Path("run.toml").write_text(blocks(script["PAGE"], "toml")[0])
    assert pnp.Config.load("run.toml").strength == 1.5


def test_the_readme_lists_every_page():
    assert {page.name for page in PAGES[1:]} <= set(re.findall(r"docs/([\w-]+\.md)", PAGES[0].read_text("utf-8")))


def test_the_example_beats_fbp_with_every_prior(capsys):
    runpy.run_path(str(ROOT / "examples" / "own_prior.py"))
    fbp, *solved = map(float, re.findall(r"([\d.]+) dB", capsys.readouterr().out))
    assert len(solved) == 3 and min(solved) > fbp + 2


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/*.toml")), ids=name)
def test_a_config_loads(path):
    kind = {"train": pnp.Training, "simulate": pnp.Simulation}.get(path.stem.split("-")[0], pnp.Config)
    assert kind.load(path) != kind()
