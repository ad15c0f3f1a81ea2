"""Each format that is written, read back without pnp's readers."""

import dataclasses
import errno
import gzip
import json
import os
import struct
import tracemalloc
from pathlib import Path

import h5py
import imagecodecs
import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image

import pnp
from pnp.files import write_scan
from pnp.images import ome_zarr, writing
from pnp.images.reading import read_stack
from pnp.images.stack import Encoding
from pnp.pipeline import tasks
from pnp.streaming.disk import DiskArray
from tests.pnp.rods import assert_same, rods

NAMES = ["out.h5", "out.tif", "out.nii", "out.nii.gz", "out.ome.zarr", "out"]
VOLUME = np.random.default_rng(0).uniform(-0.01, 0.06, (5, 11, 14)).astype(np.float32)
GRID = pnp.Grid(VOLUME.shape, (0.3, 0.2, 0.1), (1, -2, 3))
ORIGIN = [GRID.coordinates(axis)[0] for axis in range(3)]
COPY = "--denoiser tv --sigma 0"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def result(volume=VOLUME):
    known = {"units": "1/mm", "center": 6.5, "length_unit": "mm", "config": pnp.Config(strength=2)}
    grid = pnp.Grid(volume.shape, GRID.voxel_size, GRID.offset)
    return pnp.Reconstruction(volume=volume, grid=grid, fbp_slice=volume[0], **known)


def level(path, name):
    """A Zarr 2 array, from its specification."""
    about = json.loads((path / name / ".zarray").read_text())
    counts = -(-np.array(about["shape"]) // about["chunks"])

    def chunk(*place):
        packed = (path / name / about["dimension_separator"].join(map(str, place))).read_bytes()
        return np.frombuffer(imagecodecs.zstd_decode(packed), about["dtype"]).reshape(about["chunks"])

    whole = np.block([[[chunk(z, y, x) for x in range(counts[2])] for y in range(counts[1])] for z in range(counts[0])])
    return whole[tuple(map(slice, about["shape"]))]


def opened(name):
    """The stored (z, y, x) values, the slope, the intercept, the voxel size, and the origin if a viewer gets it."""
    path = Path(name)
    if name.endswith(".h5"):
        with h5py.File(path) as file:
            facts, origin = dict(file["volume"].attrs), [file[f"entry/data/{axis}"][0] for axis in "zyx"]
            return (
                file["volume"][:],
                facts.get("scale_factor", 1),
                facts.get("add_offset", 0),
                facts["voxel_size"],
                origin,
            )
    if name.endswith(".zarr"):
        facts = json.loads((path / ".zattrs").read_text())
        scale, shift = facts["multiscales"][0]["datasets"][0]["coordinateTransformations"]
        assert [(axis["name"], axis["unit"]) for axis in facts["multiscales"][0]["axes"]] == [
            (n, "millimeter") for n in "zyx"
        ]
        return (
            level(path, "0"),
            facts.get("scale_factor", 1),
            facts.get("add_offset", 0),
            scale["scale"],
            shift["translation"],
        )
    if ".nii" in name:  # by the offsets in nifti1.h
        raw = gzip.decompress(path.read_bytes()) if name.endswith(".gz") else path.read_bytes()
        shape, (code,) = struct.unpack_from("<3h", raw, 42), struct.unpack_from("<h", raw, 70)
        (offset, *scaling), affine = (
            struct.unpack_from("<3f", raw, 108),
            np.frombuffer(raw, "<f4", 12, 280).reshape(3, 4),
        )
        assert np.count_nonzero(affine[:, :3]) == 3 and struct.unpack_from("<f", raw, 76) == (1,)  # right-handed
        values = np.frombuffer(raw, {2: "u1", 16: "<f4", 512: "<u2"}[code], offset=int(offset)).reshape(shape[::-1])
        return values, *scaling, affine.diagonal()[::-1], affine[::-1, 3]
    slices = []
    for each in sorted(path.iterdir()) if path.is_dir() else [path]:
        with Image.open(each) as image:
            facts = dict(line.split("=") for line in image.tag_v2[270].split())
            size = (float(facts["spacing"]), 1 / image.tag_v2[283], 1 / image.tag_v2[282])
            slices += [image.seek(page) or np.array(image) for page in range(image.n_frames)]
    return np.stack(slices), float(facts.get("c1", 1)), float(facts.get("c0", 0)), np.float64(size), ORIGIN


@pytest.mark.parametrize("dtype", ["float32", "uint16", "uint8"])
@pytest.mark.parametrize("name", NAMES)
def test_values_voxel_size_and_handedness(name, dtype):
    result().save(name, dtype=dtype)
    stored, slope, intercept, voxel_size, origin = opened(name)
    error = 0 if dtype == "float32" else 0.51 * slope
    assert stored.dtype == dtype and (dtype == "float32" or (stored.min(), stored.max()) == (0, np.iinfo(dtype).max))
    np.testing.assert_allclose(np.float64(stored) * slope + intercept, VOLUME, rtol=0, atol=error)
    np.testing.assert_allclose([voxel_size, origin], [GRID.voxel_size, ORIGIN], rtol=1e-6)
    stack = read_stack(name)
    np.testing.assert_allclose(stack.slices[:], VOLUME, rtol=0, atol=error)
    np.testing.assert_allclose([stack.voxel_size, stack.origin], [GRID.voxel_size, ORIGIN], rtol=1e-6)
    assert (stack.units, stack.center) == ("1/mm", 6.5) and os.listdir() == [name]
    assert pnp.Config.load(name) == pnp.Config(strength=2, dtype=dtype)


def test_values_outside_the_range_are_clipped_and_counted():
    volume = np.float32([-1e30, -0.001, 0, 0.02, 0.051, 0.052, 1e30, np.nan]).reshape(2, 2, 2)
    _, clipped, unknown = result(volume).save("out.nii", dtype="uint8", value_range="0:0.0510001")
    assert opened("out.nii")[0].ravel().tolist() == [0, 0, 0, 100, 255, 255, 255, 0]
    assert (clipped.values["voxels"], unknown.values["voxels"]) == (4, 1) and clipped.warning
    result(np.full((2, 2, 2), 3, np.float32)).save("level.h5", dtype="uint16")
    assert (read_stack("level.h5").slices[:] == 3).all()


@pytest.mark.parametrize("shape", [(21, 34, 9), (1, 17, 40)])
def test_the_pyramid_holds_means_in_their_places(monkeypatch, shape):
    monkeypatch.setattr(ome_zarr, "CHUNK", 8)
    grid = result(np.zeros(shape)).grid
    ramp = np.float32(sum(np.meshgrid(*(grid.coordinates(axis) * (axis + 1) for axis in range(3)), indexing="ij")))
    result(ramp).save("out.zarr")
    datasets = json.loads(Path("out.zarr/.zattrs").read_text())["multiscales"][0]["datasets"]
    assert len(datasets) == 4
    finer = ramp
    for each in datasets[1:]:
        values, (scale, shift) = level(Path("out.zarr"), each["path"]), each["coordinateTransformations"]
        even = np.pad(finer, [(0, count % 2) for count in finer.shape], "edge")
        means = even.reshape([n for count in even.shape for n in (count // 2, 2)]).mean((1, 3, 5))
        np.testing.assert_allclose(finer := values, means, atol=1e-5)
        assert values[0, 1, 0] == pytest.approx(
            np.dot(shift["translation"], [1, 2, 3]) + 2 * scale["scale"][1], abs=1e-5
        )


@pytest.mark.parametrize("name", NAMES[2:])
def test_the_command_writes_it_and_denoise_opens_it(run, name):
    write_scan("scan.h5", rods(rows=6))
    assert "uint16 values span" in run(f"reconstruct scan.h5 -o {name} --method fbp --dtype uint16 --water 0.05")
    expected = pnp.reconstruct(rods(rows=6), pnp.Config(method="fbp")).volume * 20_000 - 1000
    assert "Wrote" in run(f"denoise {name} -o copy.h5 {COPY}") and Path("out.png").exists()
    assert_same(opened("copy.h5")[0], expected)
    assert read_stack("copy.h5").units == "HU"
    assert "exists" in run(f"reconstruct scan.h5 -o {name} --method fbp")
    assert "Wrote" in run(f"reconstruct scan.h5 -o {name} --method fbp --slices 1:3 --overwrite")
    assert len(opened(name)[0]) == 2 and not list(Path().glob(".*"))


def test_denoise_writes_integers_and_zarr(run):
    np.save("a.npy", VOLUME)
    assert "were clipped" in run(f"denoise a.npy -o b.zarr {COPY} --dtype uint8 --value-range 0:0.051")
    assert "Wrote" in run(f"denoise b.zarr -o c.nii {COPY} --dtype input")
    np.testing.assert_array_equal(opened("c.nii")[0], np.uint8(np.rint(VOLUME / 0.0002).clip(0, 255)), strict=True)
    assert read_stack("c.nii").length_unit == "pixel"


@pytest.mark.parametrize("name", NAMES)
def test_a_full_disk_keeps_the_old_output_and_the_run_resumes_without_reconstructing(name, monkeypatch):
    result().save(name)
    config, encode, calls = pnp.Config(method="fbp", dtype="uint16"), Encoding.encode, iter(range(99))

    def failing(*given):
        if next(calls) == 1:
            raise OSError(errno.ENOSPC, "")
        return encode(*given)

    monkeypatch.setattr(Encoding, "encode", failing)
    with pytest.raises(OSError, match=f"^{name} was not written: No space left"):
        pnp.reconstruct_to(name, rods(rows=6), config, overwrite=True)
    np.testing.assert_array_equal(opened(name)[0], VOLUME)
    expected = pnp.reconstruct(rods(rows=6), config).volume
    monkeypatch.delattr(tasks.Job, "operator")
    assert_same(pnp.reconstruct_to(name, rods(rows=6), config, overwrite=True).volume, expected)
    assert os.listdir() == [name]


def test_a_folder_is_replaced_only_if_it_holds_an_output(monkeypatch):
    result().save("out")
    Path("out/.notes").touch()
    result(VOLUME[:2]).save("out", overwrite=True)
    monkeypatch.chdir("out")
    result(VOLUME[:1]).save(".", overwrite=True)
    assert sorted(os.listdir()) == [".notes", "slice_00000.tif"]
    result().save("a.zarr")
    Path("a.zarr/labels").mkdir()
    for name in ".", "a.zarr":
        with pytest.raises(ValueError, match=r"holds other files \((a.zarr|labels)\)"):
            result().save(name, overwrite=True)
    with pytest.raises(ValueError, match="holds the input"):
        dataclasses.replace(result(), sources=(Path("slice_00000.tif"),)).save("../out", overwrite=True)


def test_another_programs_folder_is_never_replaced():
    Path("out").mkdir()
    tifffile.imwrite("out/slice_00000.tif", VOLUME[0])
    zarr.create_group("bare.zarr", zarr_format=2).attrs["notes"] = "mine"
    zarr.create_group("bare", zarr_format=2)
    for version in 2, 3:
        zarr.create_group(f"{version}.zarr", zarr_format=version).create_array("0", data=VOLUME)
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    for name in os.listdir():
        with pytest.raises(ValueError, match=r"another program's volume|other files"):
            result().save(name, overwrite=True)
    assert before == {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.mark.parametrize("name", ["out.h5", "out"])
def test_a_result_is_not_saved_over_the_output_that_it_reads(name):
    written = pnp.reconstruct_to(name, rods(rows=2), pnp.Config(method="fbp"))
    with pytest.raises(ValueError, match="input"):
        written.save(name, overwrite=True, dtype="uint8")


@pytest.mark.parametrize("units", ["cm⁻¹", "counts\nc1=5"])
def test_the_values_unit_stays_text(run, units):
    with h5py.File("a.h5", "w") as file:
        file.create_dataset("volume", data=VOLUME).attrs["units"] = units
    assert "Wrote" in run(f"denoise a.h5 -o b.tif {COPY} --dtype uint16")
    stack = read_stack("b.tif")
    assert stack.units == units.replace("\n", " ")
    np.testing.assert_allclose(stack.slices, VOLUME, atol=1e-6)


@pytest.mark.parametrize("shift", [[], [{"type": "translation", "translation": [500, -40, 7]}]])
def test_a_denoised_ome_zarr_lies_where_its_input_does(run, shift):
    root = zarr.create_group("a.zarr", zarr_format=2)
    root.create_array("0", data=VOLUME)
    axes = [{"name": name, "type": "space", "unit": "micrometer"} for name in "zyx"]
    datasets = [{"path": "0", "coordinateTransformations": [{"type": "scale", "scale": [30, 20, 10]}, *shift]}]
    root.attrs["multiscales"] = [{"version": "0.4", "axes": axes, "datasets": datasets}]
    assert "Wrote" in run(f"denoise a.zarr -o b.zarr {COPY}")
    finest = json.loads(Path("b.zarr/.zattrs").read_text())["multiscales"][0]["datasets"][0]
    expected = np.array([0.5, -0.04, 0.007]) * len(shift)
    assert finest["coordinateTransformations"][1]["translation"] == pytest.approx(expected)
    assert read_stack("b.zarr", "1").origin == pytest.approx(expected + np.array([0.015, 0.01, 0.005]))


def test_a_batch_tells_scans_apart_whose_middle_row_is_dead():
    verdicts = []
    for gain in 1, 0.9:
        scan = rods(rows=6)
        counts = np.array(scan.projections, np.float32) * gain
        counts[:, 3] = 0
        write_scan("scan.h5", dataclasses.replace(scan, projections=counts))
        verdicts += pnp.reconstruct_many(["scan.h5"], "out", pnp.Config(method="fbp"))
    assert [each.status for each in verdicts] == ["done", "failed"] and "the scan" in verdicts[1].reason


@pytest.mark.parametrize("name", ["out.nii.gz", "out.zarr", "out"])
def test_writing_takes_no_more_memory_than_it_declares(name, monkeypatch):
    result().save(f"first{Path(name).suffix.replace('.gz', '.nii')}")  # so that the library is loaded
    shape = (130, 130, 128) if "zarr" in name else (12, 256, 256)
    Path("raw").write_bytes(np.random.default_rng(0).random(shape, np.float32).tobytes())
    large = result(DiskArray(Path("raw"), shape))
    tracemalloc.start()
    large.save(name, dtype="uint16")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < writing.writing_needs(Path(name), shape, "uint16")[0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-o out.npy --dtype uint8", "no place for the integers' scaling"),
        ("-o out.h5 --value-range 0:1", "give --dtype uint16 or uint8"),
        ("-o out.h5 --dtype uint8 --value-range 1:0", "the lower first"),
        ("-o out.h5 --dtype uint8 --value-range 0:inf", "the lower first"),
        ("-o out.h5 --water 0", "water"),
        ("-o out.h5 --water 0.02", "give --pixel-size"),
        ("-o out.gz", "must end in"),
        ("-o scan.zarr", "is a file"),
    ],
)
def test_refusals_come_before_the_work(run, arguments, message):
    write_scan("scan.h5", dataclasses.replace(rods(rows=6), pixel_size=None))
    Path("scan.zarr").touch()
    printed = run(f"reconstruct scan.h5 --method fbp {arguments}")
    assert message in printed and printed.count("\n") == 1 and len(os.listdir()) == 2


def test_another_programs_ome_zarr():
    root = zarr.create_group("a.zarr")
    root.create_array("s0", data=VOLUME[None, None], chunks=(1, 1, 2, 8, 8))
    axes = [{"name": "t"}, {"name": "c"}, *({"name": name, "type": "space", "unit": "micrometer"} for name in "zyx")]
    datasets = [{"path": "s0", "coordinateTransformations": [{"type": "scale", "scale": [1, 1, 30, 20, 10]}]}]
    root.attrs["ome"] = {"version": "0.5", "multiscales": [{"axes": axes, "datasets": datasets}]}
    stack = read_stack("a.zarr")
    np.testing.assert_array_equal(stack.slices, VOLUME)
    assert stack.voxel_size == pytest.approx((0.03, 0.02, 0.01))
    root.create_array("s0", data=VOLUME[None, :, None], overwrite=True)
    with pytest.raises(ValueError, match="several images along c"):
        read_stack("a.zarr")


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda: Path("a.zarr/0/0/0/0").unlink(), "0 of its 1 chunks"),
        (lambda: os.truncate("a.zarr/0/0/0/0", 900), "truncated or damaged"),
        (lambda: os.truncate("a.zarr/.zattrs", 90), "truncated or damaged"),
        (
            lambda: (path := Path("a.zarr/0/.zarray")).write_text(
                path.read_text().replace('"filters": null', '"filters": [{"id": "pickle"}]')
            ),
            "pickle",
        ),
    ],
)
def test_a_damaged_zarr_is_named_in_one_line(run, damage, message):
    result().save("a.zarr")
    damage()
    printed = run(f"denoise a.zarr -o b.h5 {COPY}")
    assert printed.startswith("Error: a.zarr: ") and message in printed and printed.count("\n") == 1


def test_a_preview_never_replaces_a_frame(run):
    Path("in").mkdir()
    for index, frame in enumerate(rods(rows=6).projections):
        Image.fromarray(frame).save(f"in/p{index}.png")
    assert "p3.png is an input" in run("reconstruct in -o in/p3.h5 --angles 0:360 --overwrite")
    assert "Wrote" in run("reconstruct in -o in/out --angles 0:360 --method fbp")
    assert tifffile.imread("in/out/slice_00005.tif").shape == (48, 48) and len(pnp.read_scan("in").projections) == 48
