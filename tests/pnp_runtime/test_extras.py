import sys

import numpy as np
import pytest

import pnp
from pnp.images.reading import read_stack
from pnp_runtime import extras
from tests.pnp.rods import rods

GEOMETRY = pnp.parallel_beam(angles=[0, 1], detector_shape=(1, 4))
GRID = pnp.Grid((1, 4, 4), 1)
USES = {
    "astra": (lambda: pnp.Absorption(GEOMETRY, GRID, backend="astra")(np.ones(GRID.shape)), r"pnp-ct\[astra\]"),
    "distributed": (lambda: pnp.reconstruct(rods(), pnp.Config(scheduler="inproc://none")), r"pnp-ct\[cluster\]"),
    "pydicom": (lambda: read_stack("slice.dcm"), r"pnp-ct\[dicom\]"),
    "tomosipo": (lambda: pnp.to_tomosipo(GEOMETRY, GRID), "cicwi/tomosipo"),
}


@pytest.mark.parametrize("module", USES)
def test_a_missing_extra_is_named_in_one_line(module, monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "slice.dcm").touch()
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.delitem(sys.modules, "operators.astra_backend", raising=False)
    use, way_out = USES[module]
    with pytest.raises(ValueError, match=rf"\A.* needs {module}; .*{way_out}.*\Z"):
        use()


def test_a_broken_extra_is_not_called_missing(monkeypatch, tmp_path):
    (tmp_path / "pydicom.py").write_text("import its_own_dependency")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "pydicom", raising=False)
    with pytest.raises(ValueError, match=r"does not load .*its_own_dependency"):
        extras.require("pydicom", "DICOM")
