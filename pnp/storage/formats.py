"""The version of what this release stores, and the suffixes that it goes by."""

TIFF_SUFFIXES = (".tif", ".tiff")
VOLUME_SUFFIXES = (".h5", ".hdf5", *TIFF_SUFFIXES, ".npy")
FORMAT_VERSION = 1  # of configs, and of the files that store one


def check_version(found: object) -> None:
    """Refuse a stored format that this release does not know."""
    if str(found) != str(FORMAT_VERSION):
        raise ValueError(f"format_version is {found}, but this release reads {FORMAT_VERSION}; upgrade pnp-ct.")
