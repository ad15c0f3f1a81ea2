import importlib
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from pnp_runtime.kernels import aligned, kernel

OUTER = """
from inner import value
from pnp_runtime.kernels import kernel

@kernel
def outer():
    return value()

print(outer(), len(outer.stats.cache_hits))
"""


@pytest.mark.slow
def test_compiling_is_announced_and_its_code_is_reused_until_an_inlined_file_changes(tmp_path):
    def run(value):
        inner = f"from pnp_runtime.kernels import inline\n@inline\ndef value():\n    return {value}\n"
        (tmp_path / "inner.py").write_text(inner)
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        done = subprocess.run([sys.executable, tmp_path / "outer.py"], env=environment, text=True, capture_output=True)
        return *done.stdout.split(), done.stderr.count("Compiling kernels")

    (tmp_path / "outer.py").write_text(OUTER)
    assert [run(1), run(1), run(22)] == [("1", "0", 1), ("1", "1", 0), ("22", "0", 1)]


def test_processes_that_compile_at_once_keep_their_own_code(tmp_path, monkeypatch):
    (tmp_path / "double.py").write_text("def double(x):\n    return 2 * x\n")
    monkeypatch.syspath_prepend(tmp_path)
    double = importlib.import_module("double").double
    first, later = kernel(double), kernel(double)
    assert first(1.25) == 2.5
    (index,) = Path(first.stats.cache_path).glob("*.nbi")
    written = index.read_bytes()
    index.unlink()  # the other process saw no index, and wrote its own first
    assert kernel(double)(3) == 6
    index.write_bytes(written)
    assert later(1.25) == 2.5 and later.stats.cache_hits


def test_aligned_arrays_start_on_a_cache_line():
    arrays = [aligned(np.zeros, count) for count in range(1, 40)]
    assert [(array.ctypes.data % 64, len(array)) for array in arrays] == [(0, count) for count in range(1, 40)]
