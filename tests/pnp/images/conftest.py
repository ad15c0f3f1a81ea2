import numpy as np
import pytest

from pnp.cli import main


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command line in an empty folder and returns what it printed; a refusal begins with "Error:"."""
    monkeypatch.chdir(tmp_path)

    def command(line):
        with pytest.raises(SystemExit) as stop:
            main(line.split())
        printed = capsys.readouterr()
        return printed.err if stop.value.code else printed.out

    return command


@pytest.fixture
def truth():
    radius = np.hypot(*np.mgrid[-24:24, -25:26])
    return np.stack([1000 * (radius < 21) + 100 * (z + 1) * (radius < 9) for z in range(5)]).astype(np.float32)


@pytest.fixture
def noisy(truth):
    return np.rint(truth + 20 * np.random.default_rng(0).standard_normal(truth.shape, np.float32))
