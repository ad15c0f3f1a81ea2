"""Open a scan in any of the formats."""

from pathlib import Path
from typing import Any

from pnp.config.reading import ReadingOptions
from pnp.files import hdf5
from pnp.files.errors import blame
from pnp.files.exchange import read_exchange
from pnp.files.settings import applied
from pnp.scan import Scan


def read_scan(path: str | Path, options: ReadingOptions | None = None, **overrides: Any) -> Scan:
    """The scan in a file or folder, with `options` and `overrides` on top of what it says. Frames load on demand."""
    given = {name: getattr(options, name) for name in ReadingOptions.model_fields} if options else {}
    options, path = ReadingOptions.load(**given | overrides), Path(path)
    notes: list[str] = []
    with blame(path):
        path.stat()
        with hdf5.open_hdf5(path) as file:
            fields = read_exchange(file, options, notes)
        return applied(Scan(**fields, notes=tuple(notes), sources=(path,), check_angles=False), options)
