"""The datasets and attributes of an HDF5 file, whatever layout it follows."""

import itertools
import math
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin  # noqa: F401 (registers Blosc, LZ4, bitshuffle and Zstandard)
import imagecodecs
import numpy as np
from numpy.typing import NDArray

from pnp.files.frames import Box, LazyFrames, box_shape
from pnp.scan import MAX_FRAMES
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
    files = _check_stored(dataset, dataset.shape, ())
    sources += files
    read = partial(_read, [*dict.fromkeys(path.absolute() for path in files)], dataset.name)
    return LazyFrames(dataset.shape, dataset.dtype.newbyteorder("="), read)


def is_unwritten(dataset: h5py.Dataset) -> bool:
    return not dataset.is_virtual and not dataset.id.get_storage_size()


def _check_stored(dataset: h5py.Dataset, used: Sequence[int], within: tuple[h5py.Dataset, ...]) -> list[Path]:
    """The files that hold a dataset, of which a box shaped `used` is needed, for the virtual datasets it is `within`.

    HDF5 reads what was never written, and a virtual dataset's missing parts, as zeros without a word.
    """
    if dataset.is_virtual:
        return [Path(dataset.file.filename), *_virtual_sources(dataset, within)]
    if dataset.chunks:
        needed = math.prod(-(-count // size) for count, size in zip(used, dataset.chunks, strict=True))
        if (written := dataset.id.get_num_chunks()) < needed:
            raise ValueError(f"only {written} of the {needed} chunks of {dataset.name} {dataset.shape} were written.")
    elif dataset.id.get_storage_size() < dataset.nbytes:
        raise ValueError(f"{dataset.name} is shaped {dataset.shape}, but its values were never written.")
    return [Path(dataset.file.filename)]


def _virtual_sources(dataset: h5py.Dataset, within: tuple[h5py.Dataset, ...]) -> list[Path]:
    if dataset in within or len(within) > MAX_DEPTH:
        raise ValueError(f"{dataset.name} takes its values from itself.")
    path, files, covered = Path(dataset.file.filename), [], np.zeros(min(len(dataset), MAX_FRAMES), bool)
    reach: dict[tuple[str, str], list[Any]] = {}
    for part in dataset.virtual_sources():
        first, last = _bounds(part.vspace) or ((0,), (len(dataset),))
        covered[first[0] : last[0] + 1] = True
        reach.setdefault((part.file_name, part.dset_name), []).append(_bounds(part.src_space))
    for (file, name), boxes in reach.items():
        stated = Path(file).name if Path(file).is_absolute() else file  # these are the places where HDF5 looks
        places = [path] if file == "." else [path.parent / file, path.parent / stated, path.resolve().parent / stated]
        lost = f"{dataset.name} takes its values from {name} in {file}, which is missing; put it back."
        if not (place := next(filter(Path.is_file, places), None)):
            raise ValueError(lost)
        with blame(place), open_hdf5(place) as other:
            if not isinstance(source := other.get(name), h5py.Dataset):
                raise ValueError(lost)
            used = source.shape
            if all(boxes):
                if (np.max([box[1] for box in boxes], 0) >= source.shape).any():
                    raise ValueError(f"{name} is shaped {source.shape}, which is less than {path.name} takes from it.")
                used = np.ptp(np.concatenate(boxes), axis=0) + 1
            files += _check_stored(source, used, (*within, dataset))
    if not within and not covered.all():
        raise ValueError(f"{dataset.name} is virtual, and {np.sum(~covered)} of its frames have no source.")
    return files


def _bounds(space: Any) -> Any:
    """The first and last corners of a selection. None if it is everything, or has no end."""
    if space.get_select_type() != h5py.h5s.SEL_HYPERSLABS:
        return None
    endless = space.is_regular_hyperslab() and h5py.h5s.UNLIMITED in sum(space.get_regular_hyperslab(), ())
    return None if endless else space.get_select_bounds()


def _read(files: list[Path], name: str, box: Box) -> NDArray[Any]:
    with blame(files[0]), open_hdf5(files[0]) as file:
        for source in files[1:]:  # one may have gone since the scan was opened
            source.stat()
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
