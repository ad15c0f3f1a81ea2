"""One small cone-beam scan of three discs, and writers for each format that share no code with the readers."""

from types import SimpleNamespace

import h5py
import hdf5plugin
import numpy as np
import pytest
import scipy.io
import tifffile
from PIL import Image

from tests.pnp.files.compound import write_compound

DISCS = [(0.3, 0.1, 0.25, 1.5), (-0.35, 0.3, 0.12, 3.0), (-0.1, -0.45, 0.18, 2.0)]  # x, y, radius, mu; half-width 1


def disc_counts(degrees, columns=48, rows=3, offset=0.0, source=np.inf, noise=None):
    """Exact chords, for a detector at the axis whose half-width is 1, and a source that many half-widths away."""
    u = (np.arange(columns) - (columns - 1) / 2 - offset) / (columns / 2)
    fan = np.arctan(u / source)
    angle, distance = np.deg2rad(degrees)[:, None] - fan, u * np.cos(fan)
    sums = sum(
        2 * mu * np.sqrt(np.maximum(radius**2 - (distance - x * np.cos(angle) - y * np.sin(angle)) ** 2, 0))
        for x, y, radius, mu in DISCS
    )
    mean = 5000 * np.exp(-sums[:, None] * np.linspace(0.8, 1, rows)[:, None])
    return (mean if noise is None else np.random.default_rng(noise).poisson(mean)).astype(np.uint16)


DEGREES = np.arange(0, 360, 10.0)
TRUTH = SimpleNamespace(
    degrees=DEGREES,
    counts=disc_counts(DEGREES, source=4, noise=0),
    flats=np.full((2, 3, 48), 5000, np.uint16),
    darks=np.zeros((2, 3, 48), np.uint16),
    geometry={"pixel_size": 0.5, "source_to_axis": 24.0, "source_to_detector": 48.0},
)
LACKING = TRUTH.geometry | {"angles": "0:360"}


def exchange(folder, axes=None, **storage):
    with h5py.File(folder / "scan.h5", "w") as file:
        for name, values in (("data", TRUTH.counts), ("data_white", TRUTH.flats), ("data_dark", TRUTH.darks)):
            stored = file.create_dataset(f"exchange/{name}", data=values.swapaxes(0, 1) if axes else values, **storage)
            stored.attrs["axes"] = np.bytes_(axes or "theta:y:x")
        file.create_dataset("exchange/theta", data=DEGREES).attrs["units"] = "deg"
        file["measurement/instrument/detector/actual_pixel_size_x"] = 0.5e-3
    return folder / "scan.h5", TRUTH.geometry | {"pixel_size": None}


def nxtomo(folder):
    with h5py.File(folder / "frames.h5", "w") as file:
        file["frames"] = np.concatenate([TRUTH.darks, TRUTH.flats[:1], TRUTH.counts, TRUTH.flats[1:]]).astype(">u2")
    with h5py.File(folder / "scan.nxs", "w") as file:
        entry = file.create_group("scan 7")
        entry["definition"] = "NXtomo"
        entry["instrument/detector/data"] = h5py.ExternalLink("frames.h5", "/frames")
        entry["instrument/detector/image_key"] = [2, 2, 1, *[0] * 36, 1]
        entry["data/data"] = h5py.SoftLink("/scan 7/instrument/detector/data")
        entry["monitor/data"] = h5py.ExternalLink("gone.h5", "/current")
        for name, value, unit in (
            ("sample/rotation_angle", np.deg2rad([0, 0, 0, *DEGREES, 0]), b"Radians"),
            ("instrument/detector/x_pixel_size", 500, "µm"),
            ("instrument/detector/distance", 2.4, "cm"),
            ("instrument/source/distance", -0.024, np.array([b"m"])),
        ):
            entry.create_dataset(name, data=value).attrs["units"] = unit
    return folder / "scan.nxs", {}


def plain_hdf5(folder):
    with h5py.File(folder / "scan.hdf", "w") as file:
        file.update(a=TRUTH.counts.T, b=TRUTH.flats.T, c=TRUTH.darks[0].T, d=DEGREES)
    names = {"projections": "/a", "flats": "b", "darks": "c", "angles": "d", "axes": "column,row,view"}
    return folder / "scan.hdf", TRUTH.geometry | names


def tiff_folder(folder, **storage):
    for name, values in (("img", TRUTH.counts), ("flat", TRUTH.flats), ("dark", TRUTH.darks)):
        for index, frame in enumerate(values):
            tifffile.imwrite(folder / f"{name}_{index}.{'TIFF' if index % 3 else 'tif'}", frame, **storage)
    return folder, LACKING


def multipage(folder, **storage):
    tifffile.imwrite(folder / "scan.tif", TRUTH.counts, **{"photometric": "minisblack"} | storage)
    tifffile.imwrite(folder / "beam.tif", TRUTH.flats, photometric="minisblack")
    np.savetxt(folder / "angles.csv", np.c_[np.arange(36), DEGREES], "%g", ",", header="n,angle (deg)", comments="")
    return folder / "scan.tif", TRUTH.geometry | {"flats": "beam.tif", "angles": "angles.csv"}


def sinograms(folder):
    for row in range(3):
        tifffile.imwrite(folder / f"sino_{row}.tif", TRUTH.counts[:, row])
    tifffile.imwrite(folder / "flat.tif", TRUTH.flats[0])
    return folder, LACKING


def npy(folder):
    np.save(folder / "scan.npy", np.asfortranarray(TRUTH.counts.astype(">f8")))
    np.save(folder / "flat.npy", TRUTH.flats[0])
    np.save(folder / "theta.npy", np.deg2rad(DEGREES))
    return folder / "scan.npy", TRUTH.geometry | {"flats": folder / "flat.npy", "angles": folder / "theta.npy"}


def matlab(folder, compress=False):
    content = {"ct": {"raw": TRUTH.counts, "flat": TRUTH.flats, "theta": DEGREES, "who": "me"}, "other": np.eye(3)}
    scipy.io.savemat(folder / "scan.mat", content, do_compression=compress)
    return folder / "scan.mat", TRUTH.geometry | {"projections": "ct.raw"}


def matlab_hdf5(folder):
    with h5py.File(folder / "scan.mat", "w", userblock_size=512) as file:
        file.update(proj=TRUTH.counts.T, flatField=TRUTH.flats.T, angles=DEGREES[:, None])
    return folder / "scan.mat", TRUTH.geometry


def nikon(folder):
    settings = (
        "[XTekCT] Name=part2 InputSeparator=_ SrcToObject=24 SrcToDetector=48.0 DetectorPixelsX=48 DetectorPixelsY=3 "
        "DetectorPixelSizeX=0.5 DetectorPixelSizeY=0.5 WhiteLevel=5000.0 Projections=36 InitialAngle=0 "
        "AngularStep=-10 Units=mm [Xrays] XraykV=160 "
    )
    (folder / "part2.xtekct").write_bytes(settings.replace(" ", "\r\n").encode())
    for index, frame in enumerate(TRUTH.counts, 1):
        tifffile.imwrite(folder / f"part2_{index:04}.tif", frame)
    return folder, {}


def image_folder(folder, suffix, write):
    for name, values in (("img", TRUTH.counts), ("ob", TRUTH.flats), ("dc", TRUTH.darks)):
        for index, frame in enumerate(values):
            write(folder / f"{name}_{index}{suffix}", frame)
    return folder, LACKING


def fits_cube(folder):
    fits = pytest.importorskip("astropy.io.fits")
    fits.HDUList([fits.PrimaryHDU(), fits.ImageHDU(np.float32(TRUTH.counts))]).writeto(folder / "scan.fits")
    fits.writeto(folder / "ob.fit", np.int16(TRUTH.flats))
    return folder / "scan.fits", LACKING | {"flats": "ob.fit"}


def raw(folder):
    for name, values in (("scan", TRUTH.counts), ("beam", TRUTH.flats)):
        (folder / f"{name}.dat").write_bytes(b"header" + values.astype(">u2").tobytes())
    return folder / "scan.dat", LACKING | {"raw_shape": "3x48", "raw_type": ">u2", "raw_offset": 6, "flats": "beam.dat"}


SKYSCAN = """[System]
Scanner=SkyScan1272
[Acquisition]
Data Directory=D:\\Results\\part2
Filename Prefix=part2
Filename Index Length=8
Number Of Files=   36
Number Of Rows=    3
Number Of Columns=   48
Image Rotation=0.00000
Optical Axis (line)=    1
Camera to Source (mm)=48.00000
Object to Source (mm)=24.00000
Image Pixel Size (um)=250.000000
Reference Intensity=5000
Rotation Step (deg)=10.000
Flat Field Correction=ON
Rotation Direction=CC
Scanning Trajectory=ROUND
Scan duration=0h:25m:46s
"""


def skyscan(folder):
    for name in "part2.log", "part2_rec.log":
        (folder / name).write_text(SKYSCAN, newline="\r\n")
    for index, frame in enumerate(TRUTH.counts):
        tifffile.imwrite(folder / f"part2{index:08}.tif", frame)
    tifffile.imwrite(folder / "part2_arc.tif", TRUTH.counts[0])
    return folder, {}


def zeiss(folder, counts=TRUTH.counts, flat=TRUTH.flats[0], **more):
    """`more` are further streams, with __ for / and _ for -."""
    views, rows, columns = counts.shape
    whole = {"NoOfImages": views, "ImageHeight": rows, "ImageWidth": columns, "DataType": 5, "XrayGeometry": 1}
    floats = {"Angles": np.arange(views) * 10, "PixelSize": 250, "StoRADistance": [-24] * views, "DtoRADistance": 24}
    streams = {f"ImageInfo/{key}": np.uint32(value) for key, value in whole.items()}
    streams |= {f"ImageInfo/{key}": np.float32(value) for key, value in floats.items()}
    streams |= {f"ImageData{n // 100 + 1}/Image{n + 1}": frame for n, frame in enumerate(counts)}
    streams |= {"ReferenceData/DataType": np.uint32(10), "ReferenceData/Image": np.float32(flat)}
    streams |= {key.replace("__", "/").replace("_", "-"): value for key, value in more.items()}
    write_compound(folder / "scan.txrm", {name: value.tobytes() for name, value in streams.items()})
    return folder / "scan.txrm", {}


WRITERS = {
    "exchange": exchange,
    "exchange sinograms": lambda folder: exchange(folder, "y:theta:x"),
    "gzip": lambda folder: exchange(folder, compression="gzip", shuffle=True, chunks=(2, 2, 20)),
    "blosc": lambda folder: exchange(folder, **hdf5plugin.Blosc()),
    "lz4": lambda folder: exchange(folder, **hdf5plugin.LZ4()),
    "bitshuffle": lambda folder: exchange(folder, **hdf5plugin.Bitshuffle()),
    "nxtomo": nxtomo,
    "plain hdf5": plain_hdf5,
    "folder": tiff_folder,
    "lzw folder": lambda folder: tiff_folder(folder, compression="lzw", predictor=True, rowsperstrip=2),
    "multipage": multipage,
    "tiled bigtiff": lambda folder: multipage(folder, bigtiff=True, tile=(16, 16), compression="zlib"),
    "imagej": lambda folder: multipage(folder, imagej=True, truncate=True, byteorder=">"),
    "sinograms": sinograms,
    "npy": npy,
    "matlab": matlab,
    "compressed matlab": lambda folder: matlab(folder, compress=True),
    "matlab 7.3": matlab_hdf5,
    "nikon": nikon,
    "png": lambda folder: image_folder(folder, ".png", lambda path, frame: Image.fromarray(frame).save(path)),
    "fits": lambda folder: image_folder(folder, ".fits", pytest.importorskip("astropy.io.fits").writeto),
    "fits cube": fits_cube,
    "raw": raw,
    "skyscan": skyscan,
    "zeiss": zeiss,
}


@pytest.fixture
def truth():
    return TRUTH


@pytest.fixture
def discs():
    return disc_counts


@pytest.fixture
def save(tmp_path):
    """Write the scan in a format, and give its path and the options that the format lacks."""
    (folder := tmp_path / "scan").mkdir()
    return lambda name, **more: WRITERS[name](folder, **more)


@pytest.fixture(params=WRITERS)
def saved(request, save):
    return save(request.param)
