"""Write a compound file (MS-CFB, version 3), which olefile can only read."""

import functools
import struct

import numpy as np

END, FREE, TABLE = 0xFFFFFFFE, 0xFFFFFFFF, 0xFFFFFFFD


class Sectors:
    """Chains of sectors. Every fourth is left free, so that streams lie in several runs."""

    def __init__(self, size):
        self.size, self.content, self.following = size, bytearray(), []

    def add(self, data):
        places = []
        for start in range(0, len(data), self.size):
            spare = len(self.following) % 4 == 3
            self.following += [FREE] * spare + [END]
            self.content += bytes(self.size * spare) + data[start : start + self.size].ljust(self.size, b"\0")
            places.append(len(self.following) - 1)
        for here, there in zip(places, places[1:], strict=False):  # noqa: RUF007
            self.following[here] = there
        return places[0]


def table(following):
    return np.array(following + [FREE] * (-len(following) % 128), "<u4").tobytes()


def write_compound(path, streams):
    """`streams` are bytes by "folder/name"."""
    large, small, entries, folders = Sectors(512), Sectors(64), [], {}

    def entry(name, kind, right=FREE, child=FREE, start=END, size=0):
        name = f"{name}\0".encode("utf-16-le")
        return struct.pack("<64sHBB3I36xIQ", name, len(name), kind, 1, FREE, right, child, start, size)

    def add(folder):
        """Its entries, each with the one before as its sibling. Gives the number of the last."""
        last = FREE
        for name, data in folder.items():
            if isinstance(data, dict):
                entries.append(entry(name, 1, last, add(data)))
            else:
                start = (small if len(data) < 4096 else large).add(data)
                entries.append(entry(name, 2, last, start=start, size=len(data)))
            last = len(entries)
        return last

    for name, data in streams.items():
        *parents, name = name.split("/")
        functools.reduce(lambda folder, part: folder.setdefault(part, {}), parents, folders)[name] = data
    root = entry("Root Entry", 5, FREE, add(folders), large.add(bytes(small.content)), len(small.content))
    directory, small_table = large.add(b"".join([root, *entries])), large.add(table(small.following))
    first, count = len(large.following), len(large.following) // 127 + 1
    places = [*range(first, first + count), *[FREE] * (109 - count)]
    fields = (count, directory, 0, 4096, small_table, -(-len(small.following) // 128), END, 0, *places)
    header = struct.pack("<8s16x5H10x117I", bytes.fromhex("d0cf11e0a1b11ae1"), 0x3E, 3, 0xFFFE, 9, 6, *fields)
    path.write_bytes(header + large.content + table(large.following + [TABLE] * count))
