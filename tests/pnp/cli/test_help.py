import re

import pytest

import pnp
from pnp.cli import COMMANDS


@pytest.mark.parametrize("name", ["", *COMMANDS])
def test_help_fits_80_columns(command, monkeypatch, name):
    monkeypatch.setenv("COLUMNS", "80")
    text = command(f"{name} -h")
    assert max(map(len, text.splitlines())) <= 80 and "...\n" not in text.partition("\n")[2]
    assert max(map(len, re.findall(r"^ *", text, re.MULTILINE))) <= 26


def test_help_has_each_setting_under_its_section(command):
    text = command("reconstruct --help")
    assert all(f"--{name.replace('_', '-')} " in text for name in pnp.Config.model_fields)
    assert text.index("--overwrite") < text.index("How the volume is computed:") < text.index("--method")


def test_the_version_is_shown(command):
    assert command("--version") == f"pnp-ct {pnp.__version__}\n"
