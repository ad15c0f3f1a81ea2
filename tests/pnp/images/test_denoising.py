import os
import signal
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest
import tifffile
from scipy import ndimage

import pnp
from pnp.config.denoising import DenoisingOptions
from pnp.images import denoising
from pnp.images.reading import read_stack
from pnp.streaming.denoising import denoise_slices

TV = "--denoiser tv"


def save(values):
    np.save("a.npy", values)
    return "a.npy"


def test_metadata_survives_every_format(run, noisy):
    with h5py.File("a.h5", "w") as file:
        file["entry/slices"] = noisy.astype(">i2")
        file["entry/slices"].attrs.update(element_size_um=(300, 200, 100), units=np.bytes_("1/mm"), center=25.5)
    for source, target in [("a.h5", "b.tif"), ("b.tif", "folder"), ("folder", "c.h5")]:
        assert "Wrote" in run(f"denoise {source} -o {target} {TV} --sigma {20 * (source == 'a.h5')}")
    with h5py.File("c.h5") as file:
        np.testing.assert_array_equal(file["volume"], pnp.denoiser("tv")(noisy, 20))
        facts = file["volume"].attrs
        assert (facts["units"], facts["center"], facts["length_unit"]) == ("1/mm", 25.5, "mm")
        np.testing.assert_allclose(facts["voxel_size"], (0.3, 0.2, 0.1))
    assert "Wrote" in run(f"denoise c.h5 -o d.npy {TV}")
    assert "by tv" in run("denoise a.h5 -o e.npy --config b.tif --threads 1")
    np.testing.assert_array_equal(np.load("e.npy"), pnp.denoiser("tv")(noisy, 20))


def test_the_sigma_is_printed_and_neighbours_are_treated_alike(run, noisy):
    alone = pnp.estimate_noise(noisy)[0]
    used = denoising.denoise_stack(read_stack(save(noisy)), Path("b.npy"), DenoisingOptions(denoiser="tv"))
    assert used == pytest.approx(20, rel=0.1) and np.ptp(used) < np.ptp(alone) / 2
    np.testing.assert_allclose(np.load("b.npy"), pnp.denoiser("tv")(noisy, used), atol=1e-3)
    assert f"Estimated sigma: {np.median(used):.3g}, from " in run(f"denoise a.npy -o c.npy {TV}")


def test_clean_slices_stay_as_they_are(run, truth):
    assert "No noise was found" in run(f"denoise {save(truth)} -o b.npy")
    np.testing.assert_array_equal(np.load("b.npy"), truth)


@pytest.mark.parametrize("pore", [2, 6])
@pytest.mark.parametrize("blur", [0, 1.5], ids=["white", "smooth"])
@pytest.mark.parametrize("level", [2, 10, 80])
def test_the_result_is_no_further_from_the_truth_than_the_input(run, pore, blur, level):
    field, noise = np.random.default_rng(1).standard_normal((2, 96, 96))
    truth = ndimage.gaussian_filter(1000.0 * (ndimage.gaussian_filter(field, pore) > 0), 0.7)
    noise = ndimage.gaussian_filter(noise, blur)
    noisy = np.rint(truth + level * noise / noise.std()).astype(np.int16)
    run(f"denoise {save(noisy)} -o b.npy")
    result = np.load("b.npy")
    assert max((result - truth).std(), (result - noisy).std()) < 1.005 * (noisy - truth).std()


def test_the_estimate_does_not_depend_on_tiles_or_on_an_interruption(run, monkeypatch):
    levels = np.array([10, 11, 12, 30, 31, 32])[:, None, None]
    stack = read_stack(save(levels * np.random.default_rng(0).standard_normal((6, 24, 600), np.float32)))
    run("denoise a.npy -o whole.npy --denoiser bm3d")
    calls, share = iter(range(99)), denoising.share_to_remove
    monkeypatch.setattr(denoising, "share_to_remove", lambda *given: share(*given) / (next(calls) != 4))
    monkeypatch.setattr(denoising, "largest_tile", lambda *_: 256)
    monkeypatch.setattr(denoising, "RECORD", 0)
    with pytest.raises(ZeroDivisionError):
        denoising.denoise_stack(stack, Path("cut.npy"), DenoisingOptions(denoiser="bm3d"))
    denoising.denoise_stack(stack, Path("cut.npy"), DenoisingOptions(denoiser="bm3d"))
    assert next(calls) < 11
    assert np.abs(np.load("cut.npy") - np.load("whole.npy")).mean((1, 2)).max() < 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("output", ["out.tif", "out"])
def test_the_next_run_clears_what_one_killed_while_writing_left(run, noisy, output):
    command = f"denoise {save(noisy)} -o {output} {TV} --sigma 20"
    code = (
        "import os, sys, pnp.cli, pnp.files.volumes as v;"
        "v.Header.write = lambda *_: os.kill(os.getpid(), 9); pnp.cli.main(sys.argv[1:])"
    )
    environment = os.environ | {"PYTHONPATH": str(Path(pnp.__file__).parents[1])}
    assert subprocess.run([sys.executable, "-c", code, *command.split()], env=environment).returncode == -signal.SIGKILL
    assert not Path(output).exists()
    run(command)
    assert sorted(path.name for path in Path().iterdir()) == ["a.npy", output] and not [*Path().rglob(".*")]


def test_ome_voxel_sizes(tmp_path, noisy):
    sizes = {"axes": "ZYX", "PhysicalSizeX": 5, "PhysicalSizeY": 5, "PhysicalSizeZ": 2, "PhysicalSizeZUnit": "mm"}
    tifffile.imwrite(tmp_path / "a.ome.tif", noisy, metadata=sizes)
    assert read_stack(tmp_path / "a.ome.tif").voxel_size == pytest.approx((2, 0.005, 0.005))


@pytest.mark.parametrize(
    ("name", "write", "load"), [("npy", np.save, np.load), ("tif", tifffile.imwrite, tifffile.imread)]
)
def test_one_image_stays_one_image(run, noisy, name, write, load):
    write(f"a.{name}", noisy[0])
    run(f"denoise a.{name} -o b.{name} --denoiser bm3d --sigma 20")
    np.testing.assert_array_equal(load(f"b.{name}"), pnp.denoiser("bm3d")(noisy[0], 20), strict=True)


def test_a_folder_keeps_its_order_and_names(run, noisy):
    Path("in").mkdir()
    names = ["s_1.tif", "s_2.tif", "s_3.TIFF", "s_9.tif", "s_10.tif"]
    for name, image in [*zip(names, noisy, strict=True), ("preview.tif", noisy[0, :9])]:
        tifffile.imwrite(f"in/{name}", image)
    Path("in/._s_1.tif").write_text("macOS")
    printed = run(f"denoise in -o out.npy {TV} --sigma 20")
    assert "Left out preview.tif" in printed and "missing after s_3.TIFF" in printed
    np.testing.assert_array_equal(np.load("out.npy"), pnp.denoiser("tv")(noisy, 20))
    run(f"denoise in -o out {TV} --sigma 20")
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
