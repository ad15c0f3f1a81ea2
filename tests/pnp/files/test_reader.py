import pickle

import h5py
import numpy as np
import pytest

import pnp
from pnp.acquisition.settings import complete
from pnp.config.reading import ReadingOptions


def test_one_scan_reads_the_same_from_every_format(saved, truth):
    path, options = saved
    scan = complete(pnp.read_scan(path, **options), ReadingOptions(**options))
    np.testing.assert_array_equal(scan.projections[:], truth.counts)
    np.testing.assert_array_equal(scan.flats[:].mean(0), truth.flats[0])
    assert scan.darks is None or not scan.darks[:].any()
    np.testing.assert_allclose(scan.angles, np.deg2rad(truth.degrees), atol=1e-12)
    assert (*scan.pixel_size, scan.source_to_axis, scan.source_to_detector) == pytest.approx((0.5, 0.5, 24, 48))


def test_one_scan_gives_the_same_volume_from_every_format(saved, truth):
    config = pnp.Config(method="fbp", center=23.5, **saved[1])
    arrays = pnp.Scan(projections=truth.counts, flats=truth.flats, angles=np.deg2rad(truth.degrees), **truth.geometry)
    expected = pnp.reconstruct(arrays, pnp.Config(method="fbp", center=23.5)).volume
    volume = pnp.reconstruct(pnp.read_scan(saved[0], config), config).volume
    np.testing.assert_allclose(volume, expected, atol=1e-4 * expected.max())


def test_any_reading_options_give_a_finite_volume_or_one_line(saved, request):
    choices = {
        "projections": ["", "*", "exchange/theta", "a", "ct.who"],
        "flats": ["nothing", "*.tif", "exchange/data", "d", "theta.npy"],
        "darks": ["*.tif", "exchange/data_white", "flat.npy"],
        "axes": ["row,view,column", "view,column", "column,step,view", "view,step,row,column"],
        "steps": [1, 2, 5, 36],
        "angles": ["0:0", "90:-90", "1:1.2.3", "0:99999", "exchange/data", "scan.npy"],
        "angle_unit": ["radians", "degrees"],
        "reverse_rotation": [True, False],
        "pixel_size": [1e-6, 50],
        "source_to_axis": [0.1, 1e6],
    }
    rng = np.random.default_rng(list(request.node.name.encode()))
    for key in rng.choice(list(choices), 4, replace=False).tolist():
        options = saved[1] | {key: choices[key][rng.integers(len(choices[key]))]}
        try:
            volume = pnp.reconstruct(pnp.read_scan(saved[0], **options), pnp.Config(method="fbp", center=1)).volume
        except (ValueError, OSError) as error:
            assert "\n" not in str(error) and "damaged" not in str(error), options
        else:
            assert np.isfinite(volume).all(), options


def test_frames_index_like_an_array_in_any_process(saved, truth):
    frames = pickle.loads(pickle.dumps(pnp.read_scan(saved[0], **saved[1]).projections))
    for index in np.s_[-1, 3:30:4, ::-1, 5:5], np.s_[[7, 1, 2, 7], 1:, 3::5], np.s_[..., 21], np.s_[4, 2, ::-3]:
        for each in index if len(index) == 4 else [index]:
            np.testing.assert_array_equal(frames[each], truth.counts[each])
    np.testing.assert_array_equal(frames[:, ::2], truth.counts[:, ::2])


def damaged(content, rng):
    if rng.random() < 0.3:
        return content[: rng.integers(len(content))]
    changed = np.frombuffer(content, np.uint8).copy()
    places = (rng.random(rng.integers(1, 6)) ** 3 * len(content)).astype(int)  # headers come first
    changed[places] = rng.integers(0, 256, len(places))
    return changed.tobytes()


@pytest.mark.filterwarnings("error")
def test_a_damaged_file_gives_a_scan_or_one_line_that_names_it(saved, tmp_path):
    path, options = saved
    rng, files, refused = np.random.default_rng(0), sorted((tmp_path / "scan").iterdir()), 0
    for _ in range(12):
        victim = files[rng.integers(len(files))] if rng.random() < 0.5 or path.is_dir() else path
        victim.write_bytes(damaged(whole := victim.read_bytes(), rng))
        try:
            scan = complete(pnp.read_scan(path, **options), ReadingOptions())
            assert scan.projections[:].shape == scan.projections.shape
            assert np.isfinite(scan.angles).all()
        except (ValueError, OSError) as error:
            assert "\n" not in str(error) and str(tmp_path) in str(error)
            refused += 1
        victim.write_bytes(whole)
    assert refused


def test_a_truncated_file_is_refused_before_any_frame_is_read(saved):
    path, options = saved
    victim = max(path.glob("*[1-9].[tpf]*"), key=str) if path.is_dir() else path
    victim.write_bytes(victim.read_bytes()[: victim.stat().st_size // 2])
    with pytest.raises(ValueError, match=f"{victim.name}.*(truncated|whole)"):
        pnp.read_scan(path, **options)


@pytest.mark.parametrize("name", ["exchange", "multipage", "npy"])
def test_a_file_that_shrinks_later_is_named(save, name):
    path, options = save(name)
    scan = pnp.read_scan(path, **options)
    path.write_bytes(path.read_bytes()[:3000])
    with pytest.raises(ValueError, match=path.name):
        scan.projections[:]


def test_missing_and_foreign_files(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"gone\.h5: No such file"):
        pnp.read_scan(tmp_path / "gone.h5")
    (tmp_path / "scan.xyz").write_text("?")
    with pytest.raises(ValueError, match="not an HDF5 or NeXus file"):
        pnp.read_scan(tmp_path / "scan.xyz")
    np.save(tmp_path / "objects.npy", np.array([[{}, {}]]))
    with pytest.raises(ValueError, match=r"not a whole \.npy array of numbers"):
        pnp.read_scan(tmp_path / "objects.npy")


@pytest.mark.parametrize("shape", [(10**7, 4, 4), (4, 10**6, 4), (10**6, 60000, 60000), (100, 100, 100)])
def test_a_header_that_claims_what_is_not_there(tmp_path, shape):
    with h5py.File(tmp_path / "scan.h5", "w") as file:
        file.create_dataset("exchange/data", shape, "u2", chunks=(1, 4, 4))[0, 0, 0] = 1
    with pytest.raises(ValueError, match="only 1 of the"):
        pnp.read_scan(tmp_path / "scan.h5")
    with (tmp_path / "scan.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(file, {"descr": "<u2", "fortran_order": False, "shape": shape})
    with pytest.raises(ValueError, match="not a whole"):
        pnp.read_scan(tmp_path / "scan.npy")


def test_measured_scans(measured):
    tooth = pnp.read_scan(measured / "tooth/tooth.h5")
    assert (tooth.projections.shape, tooth.flats.shape[0], tooth.pixel_size) == ((181, 2, 640), 10, None)
    diad = pnp.read_scan(measured / "diad/k11-18014.nxs")
    assert [len(each) for each in (diad.projections, diad.flats, diad.darks)] == [3001, 100, 100]
    assert np.rad2deg(diad.angles[[0, -1]]) == pytest.approx([90, 270], abs=0.01)
    nikon = pnp.read_scan(measured / "nikon/radiogram.xtekct")
    assert (nikon.source_to_axis, nikon.source_to_detector) == pytest.approx((76.751, 1127.464), abs=1e-3)
    assert (len(nikon.angles), nikon.pixel_size) == (3142, (0.2, 0.2))
    with pytest.raises(ValueError, match=r"025Cu_0001\.tif and so on are missing"):
        complete(nikon, ReadingOptions())
    for name, shape in ("neutron-stack", (376, 32, 835)), ("neutron-sinogram", (459, 1, 503)):
        scan = pnp.read_scan(measured / name, angles="0:360")
        assert (scan.projections.shape, scan.angles[-1]) == (shape, pytest.approx(2 * np.pi))
        assert "it repeats the first" in scan.notes[-1]


@pytest.mark.parametrize("options", [{}, {"projections": "CtDataFull.sinogram"}, {"angles": "0:-360"}])
def test_the_measured_fan_scan_brings_its_geometry_and_direction(measured, options):
    scan = complete(pnp.read_scan(measured / "htc2022/htc2022_ta_full.mat", **options), ReadingOptions())
    assert (scan.projections.shape, scan.pixel_size) == ((721, 1, 560), (0.2, 0.2))
    assert (scan.source_to_axis, scan.source_to_detector) == (410.66, 553.74)
    np.testing.assert_allclose(np.rad2deg(scan.angles), np.arange(721) / 2)
