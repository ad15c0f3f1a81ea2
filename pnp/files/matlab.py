"""MATLAB files, with axes in the order that MATLAB shows.

Level 5 files (-v6, -v7) are parsed here after MathWorks' "MAT-File Format", because scipy.io.loadmat ends the process
with a segmentation fault on some damaged ones.
"""

import struct
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from pnp.files import hdf5, units
from pnp.files.found import Found
from pnp.files.frames import Box, LazyFrames
from pnp.files.tree import Tree, find_angles, find_projections, find_references, sibling
from pnp.storage.metadata import hdf5_text, open_hdf5

MAX_VARIABLE_BYTES = 2**32  # the format's sizes have 32 bits
_TYPES = dict(enumerate("i1 u1 i2 u2 i4 u4 f4 - f8 - - i8 u8 - - u1 u2 u4".split(), 1))  # noqa: SIM905
_CLASSES = dict(enumerate(["f8", "f4", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"], 6))
_MATRIX, _COMPRESSED, _STRUCT, _CHAR, _COMPLEX = 14, 15, 2, 4, 0x800


def read_matlab(path: Path, found: Found) -> None:
    tree = Tree(_hdf5_variables(path, found) if h5py.is_hdf5(path) else _level5_variables(path), {}, found)
    anchor = find_projections(tree)
    found.fields["projections"] = tree.frames(anchor)
    find_references(tree, anchor)
    find_angles(tree, anchor, "angles")
    parameters = sibling(anchor, "parameters/")  # as the University of Helsinki's HelTomo toolbox saves them
    if scale := units.factor(units.MILLIMETRES, str(tree.arrays.get(f"{parameters}distanceUnit"))):
        for field, name in (
            ("pixel_size", "pixelSizePost"),  # pixelSize is before binning
            ("source_to_axis", "distanceSourceOrigin"),
            ("source_to_detector", "distanceSourceDetector"),
        ):
            found.fields[field] = scale * (tree.setting(parameters + name) or 0) or None


def _hdf5_variables(path: Path, found: Found) -> dict[str, Any]:
    variables: dict[str, Any] = {}
    with open_hdf5(path) as file:
        for name, dataset in hdf5.datasets(file)[0].items():
            if dataset.dtype.kind not in "iuf" or name.startswith("#") or "MATLAB_empty" in dataset.attrs:
                continue
            stored = hdf5.lazy(dataset, found.sources)
            if hdf5_text(dataset, "MATLAB_class") == "char":
                variables[name] = _string(stored[...])
            else:
                variables[name] = LazyFrames(stored.shape[::-1], stored.dtype, partial(_read_transposed, stored))
    return variables


def _read_transposed(stored: LazyFrames, box: Box) -> NDArray[Any]:
    return stored[box[::-1]].T


def _level5_variables(path: Path) -> dict[str, Any]:
    content = memoryview(path.read_bytes())
    if (order := {b"IM": "<", b"MI": ">"}.get(bytes(content[126:128]))) is None:
        raise ValueError("it is not a MATLAB file saved with -v6, -v7 or -v7.3.")
    variables: dict[str, Any] = {}
    for kind, body in _elements(content[128:], order):
        if kind == _COMPRESSED:
            stream = zlib.decompressobj()
            kind, body = next(_elements(memoryview(stream.decompress(body, MAX_VARIABLE_BYTES)), order))
            if not stream.eof:
                raise EOFError("a compressed variable does not end")
        if kind == _MATRIX:
            variables.update(_arrays(body, order, None))
    return variables


def _elements(content: memoryview, order: str) -> Iterator[tuple[int, memoryview]]:
    while len(content):
        kind, size = struct.unpack_from(order + "II", content)
        start, end = 8, 8 + size + (-size % 8 if kind != _COMPRESSED else 0)
        if kind >> 16:  # a small element shares its eight bytes with its tag
            kind, size, start, end = kind & 0xFFFF, kind >> 16, 4, 8
        if start + size > len(content):
            raise EOFError(f"an element of {size} bytes has only {len(content) - start}")
        yield kind, content[start : start + size]
        content = content[end:]


def _arrays(matrix: memoryview, order: str, name: str | None) -> Iterator[tuple[str, NDArray[Any]]]:
    """The real arrays and strings in one variable, and in its fields if it is a single struct."""
    parts = list(_elements(matrix, order))

    def values(index: int) -> NDArray[Any]:
        return np.frombuffer(parts[index][1], order + _TYPES[parts[index][0]])

    if not parts or (flags := int(values(0)[0])) & _COMPLEX or (kind := flags & 0xFF) > max(_CLASSES):
        return
    shape, name = values(1).tolist(), name or bytes(parts[2][1]).decode()
    if kind in _CLASSES:  # MATLAB stores whole numbers in the smallest type that holds them
        yield name, values(3).astype(_CLASSES[kind], copy=False).reshape(shape, order="F")
    elif kind == _CHAR:
        yield name, _string(values(3))
    elif kind == _STRUCT and shape == [1, 1] and len(parts) > 5:
        for field, (_, body) in zip(np.frombuffer(parts[4][1], f"S{values(3)[0]}"), parts[5:], strict=True):
            yield from _arrays(body, order, f"{name}/{field.decode()}")


def _string(codes: NDArray[Any]) -> NDArray[np.str_]:
    return np.array("".join(map(chr, codes.ravel()[:100])))
