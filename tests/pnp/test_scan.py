import numpy as np
import pytest

import pnp

COUNTS = np.ones((6, 2, 5))


def test_a_sinogram_and_single_frames_get_their_axes():
    scan = pnp.Scan(projections=COUNTS[:, 0].tolist(), flats=np.ones((1, 5)), angles=range(6), pixel_size=0.1)
    assert (scan.projections.shape, scan.flats.shape, scan.pixel_size) == ((6, 1, 5), (1, 1, 5), (0.1, 0.1))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"angles": np.linspace(0, 180, 6)}, "looks like degrees.*check_angles=False"),
        ({"angles": np.arange(4)}, "4 angles for 6 views"),
        ({"angles": [0, 1, np.nan, 2, 3, 4]}, "Only 5 of the angles of 6 views"),
        ({"projections": COUNTS.swapaxes(0, 1), "angles": np.arange(6)}, r"must be \(view, row, column\)"),
        ({"flats": np.ones((3, 5, 2))}, r"must be \(view, row, column\)"),
        ({"pixel_size": -1}, "pixel_size must be positive"),
        ({"projections": COUNTS * 1j}, "must be real numbers"),
        ({"projections": COUNTS[:0]}, "must be 1 to"),
        ({"projections": np.broadcast_to(1, (2**20 + 1, 1, 1))}, "must be 1 to 1048576 frames"),
        ({"projections": np.broadcast_to(1, (2, 1, 65537))}, "of 1 to 65536 rows"),
        ({"projections": np.broadcast_to(1, (5000, 65536, 65536))}, r"at most 2\^44 samples"),
    ],
)
def test_arrays_are_checked_like_files(fields, message):
    with pytest.raises(ValueError, match=message):
        pnp.Scan(**{"projections": COUNTS} | fields)
