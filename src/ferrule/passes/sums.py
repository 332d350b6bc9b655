"""A quantized sum of two 8-bit tensors as two multiplications and a shift.

TFLite adds by rescaling each side and then the sum, which rounds six times. But it has only 65,536
possible inputs. So the reference kernels tabulate it, and the short formula takes its place only
if that gives the same table.
"""

from itertools import product

import numpy as np

from ferrule import ops
from ferrule.graph import Array, Node, Value
from ferrule.ops.elementwise import Cast, Elementwise, scalar_of
from ferrule.ops.regions import extract

Slopes = dict[Value, float]
DEEPEST = 24
NUDGES = sorted(product(range(-3, 4), repeat=2), key=lambda pair: abs(pair[0]) + abs(pair[1]))


def shorten_sum(node: Node, inputs: tuple[Value, ...]) -> Value | None:
    if not isinstance(node.op, Cast) or node.op.dtype not in (np.int8, np.uint8):
        return None
    (wide,), chain = inputs, dict[Node, None]()
    slopes = _slopes(wide, chain, DEEPEST)
    if not slopes or len(slopes) != 2 or sum(n.op.name == "rescale" for n in chain) < 2:
        return None
    body, leaves = extract(list(chain), [wide])
    levels = [np.arange(256).astype(x.dtype) for x in leaves]
    a, b = levels[0][:, None], levels[1][None]
    table = body.evaluate([a, b])[0].reshape(256, 256).astype(np.int64)
    if not (found := _fit(table, a.astype(int), b.astype(int), [slopes[x] for x in leaves])):
        return None
    (x, y), (first, second, offset, shift) = (ops.cast(v, np.int32) for v in leaves), found
    total = (x * first + y * second + offset) >> shift
    return ops.cast(ops.clip(total, int(table.min()), int(table.max())), node.op.dtype)


def _slopes(x: Value, chain: dict[Node, None], depth: int) -> Slopes | None:
    """dx/dt for each 8-bit tensor t, ignoring rounding and clamps. Adds x's nodes to `chain`."""
    if x.dtype in (np.int8, np.uint8) and not x.constant:
        return {x: 1}
    if scalar_of(x) is not None:
        return {}
    if (
        not x.node
        or x.node in chain
        or x.dtype != np.int32
        or not depth
        or (factors := _factors(x.node)) is None
    ):
        return None
    total: Slopes = {}
    for operand, factor in zip(x.operands, factors, strict=False):
        if (slopes := _slopes(operand, chain, depth - 1)) is None:
            return None
        total |= {leaf: total.get(leaf, 0) + factor * slope for leaf, slope in slopes.items()}
    chain[x.node] = None
    return total


def _factors(node: Node) -> list[float] | None:
    numbers = [scalar_of(x) for x in node.inputs[1:]]
    match node.op:
        case Elementwise("add" | "sub" as name):
            return [1, 1 if name == "add" else -1]
        case _ if None in numbers:
            return None
        case Cast() | Elementwise("min" | "max"):
            return [1]
        case Elementwise("shift_left") if 0 <= numbers[0] < 32:
            return [2.0 ** numbers[0]]
        case Elementwise("rescale"):
            return [numbers[0] / 2 ** (31 + numbers[1] % 32)]
    return None


def _fit(table: Array, a: Array, b: Array, slopes: list[float]) -> list[int] | None:
    """Factors, an offset and a shift for which the clamped formula is the table, in int32."""
    low, high = table.min(), table.max()
    shift = int(31 - np.log2(256 * (abs(slopes[0]) + abs(slopes[1])) + abs(table).max() + 1))
    if low == high or shift < 0:
        return None
    for nudges in NUDGES:
        first, second = (round(s * 2**shift) + n for s, n in zip(slopes, nudges, strict=True))
        sums = a * first + b * second
        missing = (table << shift) - sums
        offset = missing[table > low].max()  # the least for which no entry is too low
        if offset < missing[table < high].min() + (1 << shift) and abs(sums + offset).max() < 2**31:
            return [first, second, int(np.int64(offset).astype(np.int32)), shift]
    return None
