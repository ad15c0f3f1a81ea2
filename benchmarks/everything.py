"""Every feature beside its peer and its floor: `python benchmarks/everything.py [PART ...] [SIZE ...]`.

Needs the bench extra. docs/benchmarks.md explains the table.
"""

import sys

import commands
import features
import floors
from cases import SIZES, Row

PARTS = {
    part.__name__: part
    for part in (
        *(features.projectors, features.cone, features.denoisers, features.solvers, features.scans, features.gratings),
        *(features.learning, features.files, features.scores, commands.commands, commands.start),
    )
}
MOST, UNNOTICED = 3, 0.2  # a gap is more than so many times the reference, and more than so many seconds above it


def is_gap(row: Row) -> bool:
    reference = row.peer_seconds if row.peer else row.floor
    return row.seconds > max(MOST * reference, reference + UNNOTICED)


def line(row: Row) -> str:
    peer = f"{row.seconds / row.peer_seconds:.2g} of {row.peer}" if row.peer else ""
    floor = f"{row.seconds / row.floor:.1f}" if row.floor > 0 else ""
    cells = row.feature, " x ".join(map(str, row.shape)), f"{row.seconds:.3f}", floor, peer
    return "| {:30} | {:20} | {:>7} | {:>6} | {:26} | {:3} |".format(*cells, "gap" if is_gap(row) else "")


def main(*names: str) -> None:
    if unknown := set(names) - {*PARTS, *SIZES}:
        raise SystemExit(f"There is no {min(unknown)!r}; choose from {', '.join([*PARTS, *SIZES])}.")
    parts, sizes = ([each[name] for name in each if name in names] or each.values() for each in (PARTS, SIZES))
    print(f"Matmul: {floors.matmul_rate() / 1e9:.0f} GFLOP/s. Bandwidth: {floors.bandwidth() / 1e9:.0f} GB/s.\n")
    print("| Feature | Input | Seconds | Times the floor | Share of the peer's time | |\n|---|---|---|---|---|---|")
    for part in parts:
        for size in sizes:
            for row in part(size):
                print(line(row), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
