"""The version of what this release stores, and the suffixes that it goes by."""

from pathlib import Path

TIFF_SUFFIXES, NIFTI_SUFFIXES = (".tif", ".tiff"), (".nii", ".nii.gz")
VOLUME_SUFFIXES = (".h5", ".hdf5", *TIFF_SUFFIXES, ".npy")  # a header around one run of values
ZARR, FOLDER = ".zarr", ""  # both are folders; the second holds a file for each slice
OUTPUT_FORMATS = (*VOLUME_SUFFIXES, *NIFTI_SUFFIXES, ZARR, FOLDER)
BATCH_FORMATS = {name: f".{name}" for name in ("h5", "tif", "npy", "nii", "nii.gz", "zarr")} | {"folder": FOLDER}
FORMAT_VERSION = 1  # of configs, and of the files that store one


def format_of(path: Path) -> str:
    """The suffix in lower case, with both parts of .nii.gz. A folder that exists may have a dot in its name."""
    suffix = ".nii.gz" if path.name.lower().endswith(".nii.gz") else path.suffix.lower()
    return FOLDER if suffix not in OUTPUT_FORMATS and path.is_dir() else suffix


def check_version(found: object) -> None:
    """Refuse a stored format that this release does not know."""
    if str(found) != str(FORMAT_VERSION):
        raise ValueError(f"format_version is {found}, but this release reads {FORMAT_VERSION}; upgrade pnp-ct.")
