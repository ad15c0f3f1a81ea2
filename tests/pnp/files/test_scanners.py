"""SkyScan and Zeiss scans. test_reader.py also reads, truncates and damages one of each."""

import numpy as np
import pytest

import pnp
from pnp.preprocess import prepare


def edit(folder, old, new):
    (folder / "part2.log").write_text((folder / "part2.log").read_text().replace(old, new))


def test_skyscan_settings(save, truth):
    folder, _ = save("skyscan")
    edit(folder, "Direction=CC", "Direction=CW\nScanning Start Angle=5,0")
    edit(folder, "(line)=    1", "(line)=0")
    edit(folder, "Rotation=0.00000", "Rotation=0.23")
    (folder / "part200000007.tif").unlink()
    scan = pnp.read_scan(folder)
    np.testing.assert_allclose(np.rad2deg(scan.angles), -5 - np.delete(truth.degrees, 7))
    assert scan.center_row == 2 and "Image Rotation = 0.23" in scan.notes[-1]
    edit(folder, "[Acquisition]", "Camera X/Y Ratio=1.0030\n[Acquisition]")
    assert "X/Y ratio is 1.0030" in pnp.read_scan(folder).notes[-1]


def test_skyscan_scans_in_one_folder_need_a_choice_and_other_logs_are_no_obstacle(save, truth):
    folder, _ = save("skyscan")
    (folder / "camera.log").write_text("started\n[ok]\n")
    (folder / "part21.log").write_text((folder / "part2.log").read_text().replace("=part2", "=part21"))
    assert len(pnp.read_scan(folder).angles) == 36
    (folder / "part2100000000.tif").write_bytes((folder / "part200000000.tif").read_bytes())
    with pytest.raises(ValueError, match=r"part2\.log, part21\.log; name one"):
        pnp.read_scan(folder)
    np.testing.assert_array_equal(pnp.read_scan(folder / "part2.log").projections, truth.counts)


def test_skyscan_motion_is_not_ignored(save):
    folder, _ = save("skyscan")
    (folder / "part2_TS.csv").write_text("Title\n\nN,X,Y\n" + "".join(f"{n},{n / 10},0\n" for n in range(36)))
    with pytest.raises(ValueError, match=r"part2_TS\.csv, a translation of 3\.5 pixels"):
        pnp.read_scan(folder)
    edit(folder, "Scan duration", "TS modified at=June12,13:18:32\nScan duration")
    assert len(pnp.read_scan(folder).angles) == 36
    edit(folder, "ROUND", "SPIRAL")
    with pytest.raises(ValueError, match="helical"):
        pnp.read_scan(folder)


def test_zeiss_frames_in_scattered_sectors_and_several_folders(save):
    counts = np.random.default_rng(0).integers(0, 2**16, (103, 47, 53), np.uint16)
    path, _ = save("zeiss", counts=counts, flat=counts[0], ImageInfo__ImagesTaken=np.uint32(102))
    scan = pnp.read_scan(path)
    np.testing.assert_array_equal(scan.projections, counts[:102], strict=True)
    np.testing.assert_array_equal(scan.projections[95:, 13:31:3, 5:], counts[95:102, 13:31:3, 5:])
    np.testing.assert_array_equal(scan.flats, counts[:1])


def test_zeiss_shifts_move_the_object_and_not_the_detector(save):
    rng = np.random.default_rng(0)
    scene, flat = rng.uniform(0.6, 0.61, (6, 16, 20)), rng.uniform(3e4, 6e4, (16, 20))
    shifts = rng.integers(-3, 4, (6, 2))
    counts = np.uint16([np.roll(each, -by, (0, 1)) * flat for each, by in zip(scene, shifts, strict=True)])
    down, across = np.float32(shifts.T)
    scan = pnp.read_scan(
        save("zeiss", counts=counts, flat=flat, Alignment__X_Shifts=across, Alignment__Y_Shifts=down)[0]
    )
    plain = pnp.Config(center=9.5, remove_spots=False, correct_drift=False, repair_frames=False)
    through = np.exp(-prepare(scan, plain).values)
    np.testing.assert_allclose(through[:, 3:-3, 3:-3], scene[:, 3:-3, 3:-3], atol=1e-4)


def test_a_zeiss_microscope_with_a_lens_has_parallel_rays(save):
    scan = pnp.read_scan(save("zeiss", ImageInfo__XrayGeometry=np.uint32(2))[0])
    assert (scan.source_to_axis, scan.pixel_size) == (None, (0.25, 0.25))


def test_zeiss_references_along_the_scan_with_their_own_exposures(save, truth):
    streams = {f"MultiReferenceData__Image{n}": np.full((3, 48), 1000 * n, np.float32) for n in (1, 2)}
    streams |= {"MultiReferenceData__DataType": np.uint32(10), "ImageInfo__ExpTimes": np.full(36, 4, np.float32)}
    scan = pnp.read_scan(save("zeiss", MultiReferenceData__ImageInfo__ExpTimes=np.float32([1, 2]), **streams)[0])
    np.testing.assert_array_equal(scan.flats, np.full((2, 3, 48), 4000))
    np.testing.assert_array_equal(scan.projections, truth.counts)


def test_shifted_zeiss_views_take_flats_and_darks_from_other_files(save, tmp_path):
    flat, dark = np.random.default_rng(0).integers(1, 900, (2, 1, 8, 9), np.uint16) * np.uint16([[[[8]]], [[[1]]]])
    save("zeiss", counts=flat + dark)[0].rename(tmp_path / "ref.xrm")
    np.save(tmp_path / "dark.npy", dark)
    shifts = {f"Alignment__{axis}_Shifts": np.float32([0, 2, -1]) for axis in "XY"}
    path, _ = save("zeiss", counts=(flat // 4 + dark).repeat(3, 0), **shifts)
    scan = pnp.read_scan(path, flats=tmp_path / "ref.xrm", darks=tmp_path / "dark.npy")
    np.testing.assert_allclose((scan.projections[:] - dark) / (scan.flats[:] - scan.darks[:]), 0.25, rtol=1e-5)
    np.testing.assert_array_equal(scan.shifts, [[0, 0], [-2, -2], [1, 1]])


@pytest.mark.parametrize(
    "axis", ["CentreOfRotationTop=0.99 CentreOfRotationBottom=1.01", "ObjectOffsetX=0.5 ObjectRoll=0.7639"]
)
def test_nikons_axis_and_roll(save, axis):
    folder, _ = save("nikon")
    assert (pnp.read_scan(folder).center, pnp.read_scan(folder).tilt) == (None, None)
    settings = folder / "part2.xtekct"
    settings.write_text(settings.read_text().replace("Units=mm", "\n".join(["Units=mm", *axis.split()])))
    scan = pnp.read_scan(folder)
    assert (scan.center, scan.tilt) == pytest.approx((25.5, 0.7639), abs=1e-4)
