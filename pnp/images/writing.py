"""Write a processed stack: as one volume, or as files named like those it came from."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from pnp.files.output import atomic, check_output
from pnp.files.volumes import volume_writer
from pnp.images.stack import Stack
from pnp.storage.errors import listed
from pnp.storage.formats import VOLUME_SUFFIXES


def check_target(output: Path, stack: Stack, overwrite: bool) -> None:
    """Refuse an output that would destroy something or that does not suit the stack. No suffix means a folder."""
    if not _is_folder(output):
        inputs = [*stack.paths, *({stack.paths[0].parent} if len(stack.paths) > 1 and not stack.dicom else ())]
        one_dicom = stack.dicom and len(stack.paths) == 1
        check_output(output, inputs, overwrite, (*VOLUME_SUFFIXES, *[".dcm"] * one_dicom))
    elif not output.exists():
        check_output(output, (), overwrite, [""])
    elif not output.is_dir():
        raise ValueError(f"{output} is a file; name a folder, or a file that ends in {', '.join(VOLUME_SUFFIXES)}.")
    elif any(output.samefile(folder) for folder in {each.parent for p in stack.paths for each in (p, p.resolve())}):
        raise ValueError(f"{output} holds the input; choose another folder for the output.")
    elif present := {path.name for path in output.iterdir() if path.name[0] != "."}:
        if others := sorted(present - {*_names(stack)}):
            raise ValueError(f"{output} holds other files ({listed(others)}); choose a new or empty folder.")
        if not overwrite:
            raise ValueError(f"{output} exists; choose another name, or pass --overwrite.")


def write_stack(output: Path, slices: Iterator[np.ndarray], like: Stack, config: str) -> None:
    """Write `slices`, each (y, x), with the metadata of `like`. Nothing appears under the name until all are in."""
    if like.dicom and (_is_folder(output) or output.suffix.lower() == ".dcm"):
        from pnp.images.dicom import write_series

        with (_atomic_folder if _is_folder(output) else atomic)(output) as place:
            targets = [place / name for name in _names(like)] if place.is_dir() else [place]
            write_series(like.paths, slices, targets, f"Denoised by pnp-ct: {config}"[:1024])
    elif _is_folder(output):
        with _atomic_folder(output) as folder:
            for name, image in zip(_names(like), slices, strict=True):
                _write_volume(folder / name, iter([image]), 1, like, config)
    else:
        _write_volume(output, slices, len(like.slices), like, config)


def _write_volume(path: Path, slices: Iterator[np.ndarray], count: int, like: Stack, config: str) -> None:
    flat = like.flat and path.suffix.lower() == ".npy"  # its rows then take the place of slices
    with volume_writer(
        path,
        (count, *like.slices.shape[1:])[flat:],
        voxel_size=like.voxel_size,
        units=like.units,
        length_unit=like.length_unit,
        center=like.center,
        config=config,
    ) as write:
        for image in slices:
            write(image if flat else image[None])


def _is_folder(output: Path) -> bool:
    return output.is_dir() or not output.suffix


def _names(stack: Stack) -> list[str]:
    if stack.dicom or len(stack.paths) == len(stack.slices) > 1:
        return [
            path.name if stack.dicom or path.suffix.lower()[:4] == ".tif" else f"{path.stem}.tif"
            for path in stack.paths
        ]
    return [f"slice_{index:05}.tif" for index in range(len(stack.slices))]


@contextmanager
def _atomic_folder(output: Path) -> Iterator[Path]:
    """A hidden folder that takes the name, or whose files move into the folder of that name, if the block ends well."""
    final = output.resolve()
    with tempfile.TemporaryDirectory(prefix=".partial-", dir=final if final.exists() else final.parent) as hidden:
        (folder := Path(hidden, final.name)).mkdir()
        yield folder
        if final.exists():
            for path in list(folder.iterdir()):
                path.replace(final / path.name)
        else:
            folder.rename(final)
