"""Binary files that say nothing of themselves, so the user states their shape and type."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from pnp.files.found import Found
from pnp.files.frames import LazyFrames
from pnp.files.planes import PlainPlane, stacked
from pnp.scan import check_size
from pnp.storage.errors import blame


def read_raw(paths: Sequence[Path], found: Found) -> LazyFrames:
    """As many frames from each file as it holds, which must be a whole number."""
    options, planes = found.options, []
    for path in paths:
        with blame(path):
            if not options.raw_shape or not options.raw_type:
                raise ValueError("it is raw; state its frames, as in --raw-shape 1024x2048 --raw-type uint16.")
            shape, dtype = tuple(map(int, options.raw_shape.split("x"))), np.dtype(options.raw_type)
            start, size, total = options.raw_offset or 0, shape[0] * shape[1] * dtype.itemsize, path.stat().st_size
            count, over = divmod(total - start, size)
            if count < 1 or over:
                raise ValueError(
                    f"its {total} bytes are not {start} and whole frames of {options.raw_shape} {options.raw_type}, "
                    f"{size} each; check --raw-shape, --raw-type and --raw-offset."
                )
            check_size("frames", (count, *shape))
        planes += [PlainPlane(path.absolute(), shape, dtype, start + index * size) for index in range(count)]
    return stacked(planes)
