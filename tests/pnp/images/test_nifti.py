import gzip
import struct
from pathlib import Path

import h5py
import nibabel
import numpy as np
import pytest

import pnp

TV = "--denoiser tv --sigma 20"
AFFINE = np.array([[0, -0.5, 0, 12], [0.7, 0, 0, -3], [0, 0, -2, 40], [0, 0, 0, 1]])


@pytest.mark.parametrize(("name", "kind"), [("a.nii", nibabel.Nifti1Image), ("a.NII.GZ", nibabel.Nifti2Image)])
@pytest.mark.parametrize("order", "<>")
def test_a_volume_keeps_its_place_and_scaling(run, noisy, name, kind, order):
    stored = (2 * noisy + 100).astype(np.int16).T[..., None]
    given = kind(stored, AFFINE, kind.header_class(endianness=order), dtype=np.int16)
    given.header.set_slope_inter(0.5, -50)
    given.header.extensions.append(nibabel.nifti1.Nifti1Extension("comment", b"kept"))
    given.to_filename(name)
    expected = pnp.denoiser("tv")(noisy, 20).T[..., None]
    for output, dtype, error in [("b.nii.gz", "float32", 0), ("c.nii --dtype input", "int16", 0.251)]:
        assert "Wrote" in run(f"denoise {name} {TV} -o {output}")
        found = nibabel.load(output.split()[0])
        assert found.get_data_dtype().name == dtype and found.header.extensions[0].content == b"kept"
        np.testing.assert_allclose(found.affine, AFFINE, atol=1e-6)
        np.testing.assert_allclose(found.get_fdata(), expected, rtol=0, atol=error)
    assert (found.dataobj.slope, found.dataobj.inter) == (0.5, -50)


def test_voxel_sizes_go_both_ways(run, noisy):
    given = nibabel.Nifti1Image(noisy.T, np.diag([100, 200, 300, 1]))
    given.header.set_xyzt_units("micron")
    given.to_filename("a.nii")
    run("denoise a.nii -o b.h5 --denoiser tv --sigma 0")
    with h5py.File("b.h5") as file:
        np.testing.assert_allclose(file["volume"].attrs["voxel_size"], (0.3, 0.2, 0.1))
    run("denoise b.h5 -o c.nii.gz --denoiser tv --sigma 0")
    raw = gzip.decompress(Path("c.nii.gz").read_bytes())  # by the offsets in nifti1.h
    assert struct.unpack_from("<4h", raw, 40) == (3, 51, 48, 5) and raw[123] == 2 and raw[344:348] == b"n+1\0"
    assert struct.unpack_from("<4f", raw, 76) == pytest.approx((1, 0.1, 0.2, 0.3))
    assert struct.unpack_from("<12f", raw, 280) == pytest.approx((0.1, 0, 0, -2.5, 0, 0.2, 0, -4.7, 0, 0, 0.3, -0.6))
    (offset,) = struct.unpack_from("<f", raw, 108)
    np.testing.assert_array_equal(np.frombuffer(raw, "<f4", offset=int(offset)), noisy.ravel())


@pytest.mark.parametrize("name", ["cut.nii", "cut.nii.gz", "flipped.nii.gz", "times.nii", "text.nii"])
def test_a_bad_file_is_named_in_one_line(run, noisy, name):
    whole = nibabel.Nifti1Image(noisy.T, AFFINE).to_bytes()
    packed = gzip.compress(whole, 0)
    contents = {
        "cut.nii": whole[:-9],
        "cut.nii.gz": packed[:-99],
        "flipped.nii.gz": packed[:999] + bytes([packed[999] ^ 1]) + packed[1000:],
        "times.nii": nibabel.Nifti1Image(np.stack([noisy.T] * 2, -1), AFFINE).to_bytes(),
        "text.nii": b"text" * 200,
    }
    Path(name).write_bytes(contents[name])
    printed = run(f"denoise {name} -o out.nii {TV}")
    assert printed.startswith(f"Error: {name}") and printed.count("\n") == 1
    assert [path.name for path in Path().iterdir()] == [name]
