import os
from pathlib import Path

import pytest

if "PYTEST_XDIST_WORKER" in os.environ:  # each worker has one core; a test about threads asks for more
    os.environ.update(OMP_NUM_THREADS="1", OPENBLAS_NUM_THREADS="1", MKL_NUM_THREADS="1")


@pytest.fixture(scope="session")
def measured():
    """The folder of public measured scans; tests that need it skip where it is absent."""
    folder = Path(os.environ.get("PNP_TEST_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip(f"no measured data in {folder}; set PNP_TEST_DATA")
    return folder
