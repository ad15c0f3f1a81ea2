from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile

import pnp
from pnp.images.reading import read_stack
from pnp.streaming.denoising import denoise_slices

TV = "--denoiser tv"


def test_metadata_survives_every_format(run, noisy):
    with h5py.File("a.h5", "w") as file:
        file["entry/slices"] = noisy.astype(">i2")
        file["entry/slices"].attrs.update(element_size_um=(300, 200, 100), units=np.bytes_("1/mm"), center=25.5)
    for source, target in [("a.h5", "b.tif"), ("b.tif", "folder"), ("folder", "c.h5")]:
        assert "Wrote" in run(f"denoise {source} -o {target} {TV}" + " --sigma 0" * (source != "a.h5"))
    with h5py.File("c.h5") as file:
        np.testing.assert_array_equal(file["volume"], pnp.denoiser("tv")(noisy))
        facts = file["volume"].attrs
        assert (facts["units"], facts["center"], facts["length_unit"]) == ("1/mm", 25.5, "mm")
        np.testing.assert_allclose(facts["voxel_size"], (0.3, 0.2, 0.1))
    assert "Wrote" in run(f"denoise c.h5 -o d.npy {TV}")
    assert "by tv" in run("denoise a.h5 -o e.npy --config b.tif --threads 1")
    np.testing.assert_array_equal(np.load("e.npy"), pnp.denoiser("tv")(noisy))


def test_ome_voxel_sizes(tmp_path, noisy):
    sizes = {"axes": "ZYX", "PhysicalSizeX": 5, "PhysicalSizeY": 5, "PhysicalSizeZ": 2, "PhysicalSizeZUnit": "mm"}
    tifffile.imwrite(tmp_path / "a.ome.tif", noisy, metadata=sizes)
    assert read_stack(tmp_path / "a.ome.tif").voxel_size == pytest.approx((2, 0.005, 0.005))


@pytest.mark.parametrize(
    ("name", "save", "load"), [("npy", np.save, np.load), ("tif", tifffile.imwrite, tifffile.imread)]
)
def test_one_image_stays_one_image(run, noisy, name, save, load):
    save(f"a.{name}", noisy[0])
    run(f"denoise a.{name} -o b.{name} --denoiser bm3d --sigma 20")
    np.testing.assert_array_equal(load(f"b.{name}"), pnp.denoiser("bm3d")(noisy[0], 20), strict=True)


def test_a_folder_keeps_its_order_and_names(run, noisy):
    Path("in").mkdir()
    names = ["s_1.tif", "s_2.tif", "s_3.TIFF", "s_9.tif", "s_10.tif"]
    for name, image in [*zip(names, noisy, strict=True), ("preview.tif", noisy[0, :9])]:
        tifffile.imwrite(f"in/{name}", image)
    Path("in/._s_1.tif").write_text("macOS")
    printed = run(f"denoise in -o out.npy {TV}")
    assert "Left out preview.tif" in printed and "missing after s_3.TIFF" in printed
    np.testing.assert_array_equal(np.load("out.npy"), pnp.denoiser("tv")(noisy))
    run(f"denoise in -o out {TV}")
    np.testing.assert_array_equal([tifffile.imread(f"out/{name}") for name in names], np.load("out.npy"))
    assert "--overwrite" in run(f"denoise in -o out {TV}")
    assert "Wrote" in run(f"denoise in -o out {TV} --overwrite")
    assert sorted(path.name for path in Path("out").iterdir()) == sorted(names)
    Path("out/thesis.txt").touch()
    assert "other files (thesis.txt)" in run(f"denoise in -o out {TV} --overwrite")
    assert "holds the input" in run(f"denoise in -o in {TV} --overwrite")
    assert "among the input" in run(f"denoise in -o in/s_11.tif {TV}")


def test_nan_outside_the_field_of_view_stays_outside(noisy, truth):
    outside = truth == 0
    result = np.stack(list(denoise_slices(np.where(outside, np.nan, noisy), pnp.denoiser("tv"))))
    assert (np.isnan(result) == outside).all() and (result - truth)[~outside].std() < 9


def test_slices_are_read_a_few_at_a_time():
    class Endless:
        shape = (10**9, 8, 8)

        def __getitem__(self, index):
            assert index.stop - index.start <= 16
            return np.ones((16, 8, 8))

    assert (next(denoise_slices(Endless(), pnp.denoiser("tv"))) == 1).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("missing.tif -o out.h5", "missing.tif: No such file"),
        ("a.npy -o a.npy --overwrite", "a.npy is an input"),
        ("a.npy -o colour.npy", "colour.npy exists"),
        ("a.npy -o out.png", "must end in"),
        ("a.npy -o out.h5 --sigma -1", "sigma"),
        ("a.npy -o out.h5 --weights phase", "'weights'"),
        ("a.npy -o out.h5 --device gpu", "no device 'gpu'"),
        ("colour.npy -o out.h5", "like colour"),
        ("cut.npy -o out.h5", "cut.npy"),
        ("two.h5 -o out.h5", "its images are a, b; name one with --select"),
        (". -o out.h5", "no TIFF or DICOM"),
    ],
)
def test_refusals_are_one_line_and_leave_nothing(run, noisy, arguments, message):
    np.save("a.npy", noisy)
    np.save("colour.npy", np.zeros((9, 9, 3)))
    Path("cut.npy").write_bytes(Path("a.npy").read_bytes()[:-99])
    with h5py.File("two.h5", "w") as file:
        file["a"] = file["b"] = noisy
    before = {path: path.read_bytes() for path in Path().iterdir()}
    printed = run(f"denoise {arguments} {TV}")
    assert printed.startswith("Error:") and message in printed and printed.count("\n") == 1
    assert before == {path: path.read_bytes() for path in Path().iterdir()}
