"""Looking bytes up in a table of 256 entries, with the CPU's byte shuffles where it has them."""

import numpy as np

from ferrule.codegen.vec import Vec, concatenate, select
from ferrule.graph import Array


def look_up(table: Array, x: Vec) -> Vec:
    """The entry at each uint8 of `x`."""
    target, has_shuffles = x.f.target, table.itemsize == 1 and x.lanes >= 4
    if not has_shuffles or not (target.has("ssse3") or target.architecture == "aarch64"):
        return x.f.table(table).gather(x)
    width = min(max(x.lanes, 16), target.vector_bytes, 32)
    method = _pshufb if target.has("ssse3") else _tbl
    pieces = (
        x.shuffle([(i + j) % x.lanes for j in range(width)]) for i in range(0, x.lanes, width)
    )
    found = concatenate([method(table.view(np.uint8), piece) for piece in pieces])
    return found.shuffle(range(x.lanes)).view(table.dtype)


def _tbl(table: Array, x: Vec) -> Vec:
    """NEON reads 64 entries at a time, and keeps a lane whose index lies past them."""
    found = x.like(0)
    for i, quarter in enumerate(table.reshape(4, 4, 16)):
        operands = ", ".join(map(str, [found, *map(x.f.vector, quarter), x - 64 * i]))
        found = x.emit(f"call {x.type} @llvm.aarch64.neon.tbx4.v16i8({operands})")
    return found


def _pshufb(table: Array, x: Vec) -> Vec:
    """x86 reads a row of 16 entries at a time, and gives 0 for a negative index.

    So each half of the table is a running xor of the differences between its rows.
    """
    halves = table.reshape(2, 8, 16)
    steps = halves ^ np.pad(halves, [(0, 0), (1, 0), (0, 0)])[:, :-1]
    if x.lanes == 16 and x.f.target.vector_bytes > 16:  # both halves in one vector
        both = _running(np.concatenate(steps, 1), concatenate([x, x]))
        low, high = both.shuffle(range(16)), both.shuffle(range(16, 32))
    else:
        low, high = (_running(np.tile(half, x.lanes // 16), x) for half in steps)
    return select(x < 128, low, high)


def _running(steps: Array, x: Vec) -> Vec:
    name = "ssse3.pshuf.b.128" if x.lanes == 16 else "avx2.pshuf.b"
    total = x.like(0)
    for i, row in enumerate(steps):
        total ^= x.emit(f"call {x.type} @llvm.x86.{name}({x.f.vector(row)}, {(x & 127) - 16 * i})")
    return total
