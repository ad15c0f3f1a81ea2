import os
import subprocess
import sys

import numpy as np

from pnp_runtime.kernels import aligned

OUTER = """
from inner import value
from pnp_runtime.kernels import kernel

@kernel
def outer():
    return value()

print(outer(), len(outer.stats.cache_hits))
"""


def test_compiling_is_announced_and_its_code_is_reused_until_an_inlined_file_changes(tmp_path):
    def run(value):
        inner = f"from pnp_runtime.kernels import inline\n@inline\ndef value():\n    return {value}\n"
        (tmp_path / "inner.py").write_text(inner)
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        done = subprocess.run([sys.executable, tmp_path / "outer.py"], env=environment, text=True, capture_output=True)
        return *done.stdout.split(), done.stderr.count("Compiling kernels")

    (tmp_path / "outer.py").write_text(OUTER)
    assert [run(1), run(1), run(22)] == [("1", "0", 1), ("1", "1", 0), ("22", "0", 1)]


def test_aligned_arrays_start_on_a_cache_line():
    arrays = [aligned(np.zeros, count) for count in range(1, 40)]
    assert [(array.ctypes.data % 64, len(array)) for array in arrays] == [(0, count) for count in range(1, 40)]
