import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import pnp

SCRIPT = """
import numpy, pnp, pnp.pipeline, operators.cpu.planar
print(pnp.__file__, pnp.denoiser("tv")(numpy.eye(9), 0.1).max())
"""


@pytest.mark.slow
@pytest.mark.parametrize("writable_home", [True, False])
def test_a_read_only_install_compiles_what_it_uses_and_says_so(tmp_path, writable_home):
    """Files stand where the cache's folders would be made, since permissions would not stop root."""
    install, home = tmp_path / "install", tmp_path / "home"
    for package in ("pnp", "operators", "denoisers", "pnp_runtime"):
        source = Path(pnp.__file__).parents[1] / package
        shutil.copytree(source, install / package, ignore=shutil.ignore_patterns("__pycache__", "weights"))
    for module in [*install.rglob("__init__.py")]:
        module.with_name("__pycache__").touch()
    home.mkdir() if writable_home else home.touch()
    environment = {name: value for name, value in os.environ.items() if not name.startswith(("NUMBA_", "XDG_"))}
    environment["HOME"] = str(home)

    done = subprocess.run([sys.executable, "-c", SCRIPT], cwd=install, env=environment, capture_output=True, text=True)
    assert done.stderr.startswith("Compiling kernels") and done.stderr.count("\n") == 1, done.stderr
    assert ("NUMBA_CACHE_DIR" in done.stderr) != writable_home
    place, value = done.stdout.rsplit(maxsplit=1)
    assert Path(place).is_relative_to(install)
    assert float(value) == pytest.approx(pnp.denoiser("tv")(np.eye(9), 0.1).max())
    assert [path.name.partition("-")[0] for path in tmp_path.rglob("*.nbc")] == ["tv._iterate"] * writable_home
