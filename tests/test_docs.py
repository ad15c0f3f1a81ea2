"""The manual's examples run, its links lead somewhere, and the shipped configs load."""

import re
import runpy
from pathlib import Path

import pytest

import pnp

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def name(path):
    return path.name


@pytest.mark.parametrize("page", PAGES, ids=name)
def test_a_page_runs_and_links_to_what_exists(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text(encoding="utf-8"), {}
    for block in re.findall(r"^```python\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        exec(compile(block, str(page), "exec"), names)
    for target, anchor in re.findall(r"\]\((?!http)([\w./-]*)#?([\w-]*)\)", text):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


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
