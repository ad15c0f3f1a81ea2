"""The datasets and attributes of an HDF5 file, whatever layout it follows."""

import itertools
import math
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin  # noqa: F401 (registers Blosc, LZ4, bitshuffle and Zstandard)
import imagecodecs
import numpy as np
from numpy.typing import NDArray

from pnp.files.frames import Box, LazyFrames, box_shape
from pnp.storage.errors import blame
from pnp.storage.metadata import open_hdf5

MAX_DEPTH = 8
_SHUFFLE, _DEFLATE = h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_DEFLATE


def datasets(file: h5py.File) -> tuple[dict[str, Any], dict[str, str]]:
    """Every dataset by its path, through links too; and for each link that leads nowhere, its target."""
    present, dangling = {}, {}
    pending: list[tuple[str, h5py.Group, tuple[h5py.Group, ...]]] = [("", file["/"], ())]
    for prefix, group, parents in pending:
        for name in group:
            if isinstance(member := group.get(name), h5py.Dataset):
                present[prefix + name] = member
            elif isinstance(member, h5py.Group):
                if member not in (*parents, group) and len(parents) < MAX_DEPTH and len(pending) < 2**14:
                    pending.append((f"{prefix}{name}/", member, (*parents, group)))
            elif isinstance(link := group.get(name, getlink=True), h5py.ExternalLink | h5py.SoftLink):
                dangling[prefix + name] = link.path + (f" in {link.filename}" if hasattr(link, "filename") else "")
            elif member is None:
                raise OSError(f"{prefix}{name} does not open")
    return present, dangling


def lazy(dataset: h5py.Dataset, sources: list[Path]) -> LazyFrames:
    """The dataset, read on demand. The files that hold its values are added to `sources`."""
    _check_stored(dataset, sources)
    read = partial(_read, Path(dataset.file.filename).absolute(), dataset.name)
    return LazyFrames(dataset.shape, dataset.dtype.newbyteorder("="), read)


def _check_stored(dataset: h5py.Dataset, sources: list[Path]) -> None:
    """HDF5 reads what was never written, and a virtual dataset's missing parts, as zeros without a word."""
    sources.append(path := Path(dataset.file.filename))
    if dataset.is_virtual:
        for file, name in {(part.file_name, part.dset_name) for part in dataset.virtual_sources()}:
            places = [path] if file == "." else [path.parent / file, path.parent / Path(file).name]
            if source := next(filter(Path.is_file, places), None):
                sources.append(source)
                with blame(source), open_hdf5(source) as other:
                    if other.get(name) is not None:
                        continue
            raise ValueError(f"{dataset.name} takes its values from {name} in {file}, which is missing; put it back.")
    elif dataset.chunks:
        needed = math.prod(-(-count // size) for count, size in zip(dataset.shape, dataset.chunks, strict=True))
        if (written := dataset.id.get_num_chunks()) < needed:
            raise ValueError(f"only {written} of the {needed} chunks of {dataset.name} {dataset.shape} were written.")
    elif dataset.id.get_storage_size() < dataset.nbytes:
        raise ValueError(f"{dataset.name} is shaped {dataset.shape}, but its values were never written.")


def _read(path: Path, name: str, box: Box) -> NDArray[Any]:
    with blame(path), open_hdf5(path) as file:
        dataset = file[name]
        settings = dataset.id.get_create_plist()
        filters = [settings.get_filter(index)[0] for index in range(settings.get_nfilters())]
        return _inflate(dataset, box) if filters in ([_DEFLATE], [_SHUFFLE, _DEFLATE]) else dataset[box]


def _inflate(dataset: h5py.Dataset, box: Box) -> NDArray[Any]:
    """`dataset[box]` for gzip chunks, on all cores: HDF5 itself inflates under one lock."""
    from pnp_runtime.threads import run_tasks

    chunks, dtype, shuffled = dataset.chunks, dataset.dtype, dataset.shuffle
    result = np.empty(box_shape(box), dtype)
    parts = list(itertools.product(*map(_chunk_parts, box, chunks)))

    def inflate(index: int) -> None:
        corner, inside, place = zip(*parts[index], strict=True)
        skipped, packed = dataset.id.read_direct_chunk(corner)
        if skipped:  # a chunk that did not compress is stored without some of the filters
            result[place] = dataset[tuple(slice(c, c + n) for c, n in zip(corner, chunks, strict=True))][inside]
            return
        raw = np.frombuffer(imagecodecs.deflate_decode(packed, out=math.prod(chunks) * dtype.itemsize), np.uint8)
        if shuffled:  # one plane for each byte of a value
            for byte, plane in enumerate(raw.reshape(-1, *chunks)):
                result[..., None].view(np.uint8)[*place, byte] = plane[inside]
        else:
            result[place] = raw.view(dtype).reshape(chunks)[inside]

    run_tasks(inflate, len(parts))
    return result


def _chunk_parts(wanted: slice, size: int) -> list[tuple[int, slice, slice]]:
    """Along one axis, for each chunk that is needed: its start, the part that is wanted, and that part's place."""
    numbers = np.arange(wanted.start, wanted.stop, wanted.step)
    chunks, firsts, counts = (each.tolist() for each in np.unique(numbers // size, True, return_counts=True))
    return [
        (chunk * size, slice(numbers[at] % size, numbers[at + n - 1] % size + 1, wanted.step), slice(at, at + n))
        for chunk, at, n in zip(chunks, firsts, counts, strict=True)
    ]
