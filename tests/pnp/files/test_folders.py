import numpy as np
import pytest
import tifffile

import pnp


@pytest.fixture
def put(tmp_path):
    def write(pattern, numbers, value=None):
        for number in numbers:
            (path := tmp_path / pattern.format(number)).parent.mkdir(exist_ok=True, parents=True)
            tifffile.imwrite(path, np.full((2, 5), number if value is None else value, np.int16))

    return write


def values(frames):
    return frames[..., 0, 0].tolist()


@pytest.mark.parametrize(
    ("views", "flats", "darks", "scan"),
    [
        ("img_{}.tif", "ob_{:05}.tif", "dc_{:05}.tif", "."),
        ("white_oak_{:04}.tif", "white_oak_flat_{}.tif", "white_oak_dark_{}.tif", "."),
        ("s2_{:03}.tiff", "Flats/s2_{:03}.tiff", "DarkField/s2_{:03}.tiff", "."),
        ("tomo/{}.tif", "open_beam/{}.tif", "dark/{}.tif", "."),
        ("tomo/{}.tif", "flat/{}.tif", "dark/{}.tif", "tomo"),
        ("scan_{:06}.tif", "io{:06}.tif", "di{:06}.tif", "."),
    ],
)
def test_flats_and_darks_are_found_and_strays_named(put, tmp_path, views, flats, darks, scan):
    put(views, range(12))
    put(flats, range(20), 900)
    put(darks, [1], 7)
    put(views.replace(".tif", "_180deg.tif"), [0], -1)
    put("recon/slice_{}.tif", range(30))
    (tmp_path / scan / "._img_3.tif").write_text("resource fork")
    read = pnp.read_scan(tmp_path / scan)
    assert (values(read.projections), values(read.flats), values(read.darks)) == (list(range(12)), [900] * 20, [7])
    assert "_180deg.tif" in read.notes[-1]


def test_a_missing_file_is_reported_and_the_others_keep_their_angles(put, tmp_path):
    kept = [number for number in range(1, 19) if number not in (5, 11, 12)]
    put("img_{}.tif", kept)
    np.savetxt(tmp_path / "all.txt", np.arange(0, 180, 10))
    for angles in "0:180", "all.txt":
        scan = pnp.read_scan(tmp_path, angles=angles)
        np.testing.assert_allclose(np.rad2deg(scan.angles), 10 * (np.array(kept) - 1))
        assert "Number 5, 11 to 12 of img_# is missing" in scan.notes[1]


def test_flats_on_the_projections_counter_are_no_gap(put, tmp_path):
    put("proj_{}.tif", [*range(2, 8), *range(9, 15)])
    put("flat_{}.tif", [0, 1, 8, 15])
    scan = pnp.read_scan(tmp_path)
    assert (scan.view_numbers, scan.flat_positions.tolist()) == (None, [0, 0, 6, 12])


def test_flats_before_and_after(put, tmp_path):
    put("p{}.tif", range(10))
    put("flat_after_{}.tif", range(2), 80)
    put("flat_before_{}.tif", range(1), 90)
    scan = pnp.read_scan(tmp_path)
    assert (values(scan.flats), scan.flat_positions.tolist()) == ([90, 80, 80], [0, 10, 10])


def test_angles_in_the_names_give_the_order(put, tmp_path):
    put("at_{:.1f}deg.tif", range(-50, 50, 10))
    assert values(pnp.read_scan(tmp_path).projections) == list(range(-50, 50, 10))


def test_two_scans_need_a_pattern_and_twins_are_refused(put, tmp_path):
    put("a_{}.tif", range(10), 1)
    put("b_{}.tif", range(9), 2)
    with pytest.raises(ValueError, match=r"several series \(a_#, b_#\)"):
        pnp.read_scan(tmp_path)
    scan = pnp.read_scan(tmp_path, projections="b_*", flats="a_[01].tif")
    assert (values(scan.projections), values(scan.flats)) == ([2] * 9, [1, 1])
    put("b_{:02}.tif", [3])
    with pytest.raises(ValueError, match=r"b_03\.tif, b_3\.tif have the same number"):
        pnp.read_scan(tmp_path, projections="b_*")


@pytest.mark.parametrize(
    "name", ["p_{view}_{step}.tif", "step{step}_p{view}.tif", "step_{step}/p{view}.tif", "p{n}.tif"]
)
def test_stepping_series(put, tmp_path, name):
    for view, step in np.ndindex(11, 4):
        put(name.format(view=view, step=step, n=4 * view + step), [10 * view + step])
    put("ref_{}.tif", range(8))
    scan = pnp.read_scan(tmp_path, steps=4 if "{n}" in name else None, angles="0:110")
    assert values(scan.projections) == (10 * np.arange(11)[:, None] + np.arange(4)).tolist()
    assert (values(scan.flats), len(scan.angles)) == ([[0, 1, 2, 3], [4, 5, 6, 7]], 11)
    (tmp_path / name.format(view=3, step=1, n=13)).unlink()
    with pytest.raises(ValueError, match=r"view 3 lacks|number 13 of p# is missing"):
        pnp.read_scan(tmp_path, steps=4 if "{n}" in name else None)


def test_single_tiff_files(tmp_path):
    path, stack = tmp_path / "a.tif", np.arange(360, dtype=np.uint16).reshape(4, 3, 6, 5)
    tifffile.imwrite(path, stack, imagej=True, resolution=(0.1, 0.1), metadata={"axes": "TZYX", "unit": "micron"})
    scan = pnp.read_scan(path)
    np.testing.assert_array_equal(scan.projections, stack)
    assert scan.pixel_size == pytest.approx((0.01, 0.01))
    for compression in None, "zlib":
        tifffile.imwrite(path, stack[0], photometric="rgb", planarconfig="separate", compression=compression)
        np.testing.assert_array_equal(pnp.read_scan(path).projections[:, 1:], stack[0, :, 1:])
    tifffile.imwrite(path, np.arange(90, dtype=np.uint8).reshape(5, 6, 3))
    with pytest.raises(ValueError, match="not colour"):
        pnp.read_scan(path)


def test_a_pattern_may_lie_in_a_folder_with_brackets_in_its_name(save, truth, tmp_path):
    folder = save("folder")[0].rename(tmp_path / "scan [2]")
    for pattern in (f"{folder}/flat_*", "flat_*", f"{tmp_path}/scan*/flat_[01].*"):
        np.testing.assert_array_equal(pnp.read_scan(folder, flats=pattern).flats, truth.flats)


@pytest.mark.parametrize("storage", [{}, {"compression": "lzw", "rowsperstrip": 2}, {"tile": (16, 16)}])
@pytest.mark.parametrize("alpha", [[], [255]])
def test_grey_frames_that_were_saved_as_rgb(tmp_path, storage, alpha):
    frames = np.random.default_rng(0).integers(0, 255, (6, 5, 7), np.uint8)
    pixels = np.stack(np.broadcast_arrays(frames, frames, frames, *np.uint8(alpha)), -1)
    (tmp_path / "scan").mkdir()
    for index, frame in enumerate(pixels):
        tifffile.imwrite(tmp_path / f"scan/p{index}.tif", frame, photometric="rgb", **storage)
    tifffile.imwrite(tmp_path / "stack.tif", pixels, photometric="rgb", **storage)
    for name in "scan", "stack.tif":
        np.testing.assert_array_equal(pnp.read_scan(tmp_path / name).projections[:, 1:4], frames[:, 1:4], strict=True)
    pixels[4, 2, 3, 1] += 1
    tifffile.imwrite(tmp_path / "scan/p4.tif", pixels[4], photometric="rgb", **storage)
    with pytest.raises(ValueError, match=r"p4\.tif: its red, green and blue differ"):
        pnp.read_scan(tmp_path / "scan").projections[:]


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8"])
def test_a_nikon_scan_with_a_micro_sign_in_its_names(save, truth, encoding):
    folder, _ = save("nikon")
    (folder / "at 5µm").mkdir()
    for path in list(folder.glob("*.tif")):
        path.rename(folder / "at 5µm" / path.name.replace("part2", "part 5µm"))
    text = (folder / "part2.xtekct").read_text().replace("Name=part2", "Name=part 5µm\nInputFolderName=at 5µm")
    (folder / "part2.xtekct").write_text(text.replace("Units=mm", "Units=µm"), encoding=encoding)
    scan = pnp.read_scan(folder)
    np.testing.assert_array_equal(scan.projections, truth.counts)
    assert scan.source_to_axis == pytest.approx(0.024)


@pytest.mark.parametrize(
    "numbers",
    [
        np.round(np.arange(120) * 1.2),  # whole degrees
        np.arange(120) // 60 * 100 + np.arange(120) % 60 + 140000,  # the time of day
        np.arange(120) + np.arange(120) // 40 * 5,  # flats that were moved away had the same counter
    ],
    ids=["angles", "times", "flats"],
)
def test_numbers_that_jump_are_no_missing_views_if_the_object_turns_evenly(tmp_path, discs, numbers):
    for number, frame in zip(numbers, discs(np.arange(120) * 1.2, 96, noise=0), strict=True):
        tifffile.imwrite(tmp_path / f"ct_{number:.0f}.tif", frame)
    scan = pnp.read_scan(tmp_path, angles="0:144")
    np.testing.assert_allclose(np.rad2deg(scan.angles), np.arange(120) * 1.2)
    assert "keep their angles" not in " ".join(scan.notes)


@pytest.mark.parametrize("lost", [[60], [20, 21, 22, 77], range(10, 115, 10), range(40, 70)])
def test_views_that_are_missing_show_in_the_data(tmp_path, discs, lost):
    kept = np.setdiff1d(range(120), lost)
    for number, frame in zip(kept, discs(kept * 1.2, 96, noise=0), strict=True):
        tifffile.imwrite(tmp_path / f"ct_{number}.tif", frame)
    np.testing.assert_allclose(np.rad2deg(pnp.read_scan(tmp_path, angles="0:144").angles), kept * 1.2)


def test_a_date_that_runs_into_the_counter(put, tmp_path):
    put("20240115143000{:08}.tif", range(12))
    assert values(pnp.read_scan(tmp_path).projections) == list(range(12))
