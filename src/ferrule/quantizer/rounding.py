"""Turning weights into integers, so that a layer's output changes as little as it can.

Matrices here are [groups, depth, channels], and the rows that they multiply [groups, rows, depth].
"""

from dataclasses import dataclass

import numpy as np

from ferrule.graph import Array, ceil_div

BLOCK = 32  # weights that share a scale, with `--weights`
SEGMENT = 768  # of the depth. Rounding errors are made up for within one, which bounds the work.
CHUNK = 1 << 16  # weights searched at a time, which stay in the CPU's cache
TINY = np.float32(1e-20)  # the scale of weights that are all zero


@dataclass(frozen=True)
class Budget:
    """What signed 8-bit weights may add up to.

    x86's `pmaddubsw` multiplies bytes by neighbouring weights, and sums the two products in 16
    bits. No input saturates that if the weights of one sign total at most 128. If two such pairs
    meet that bound together, Ferrule adds their sums before it widens them, which is quicker.
    """

    members: int  # 1, 2 or 4 weights share the total
    total: int

    def slot(self, k: int) -> tuple[int, bool]:
        """Which of two open sums weight `k` joins, and whether it is the first there."""
        return (k // 2 % 2, k % 8 in (0, 2)) if self.members == 4 else (0, k % self.members == 0)

    def shared(self, x: Array) -> Array:
        """[groups, depth, channels] as [members, groups, sums, channels]."""
        groups, _, channels = x.shape
        pairs, members = (2, 2) if self.members == 4 else (1, self.members)
        split = x.reshape(groups, -1, pairs, pairs, members, channels)
        return split.transpose(2, 4, 0, 1, 3, 5).reshape(self.members, groups, -1, channels)


ANY_BYTE = Budget(1, 127)


@dataclass(frozen=True)
class Rounded:
    """weight = codes x scale. Each array has a matrix's three axes."""

    codes: Array  # less their zero point
    scale: Array  # for each channel, or each block
    zero: Array | None = None  # of each block
    bits: int = 8

    def decoded(self) -> Array:
        return self.codes * _repeated(self.scale, self.codes.shape[1])


def by_channel(w: Array, rows: Array | None, budget: Budget) -> Rounded:
    scale = _channel_scales(w, _importance(w, rows), budget)
    high = np.full((1, 1, 1), 127, np.int8)
    return Rounded(_round(w, rows, scale, -high, high, budget).astype(np.int8), scale)


def by_block(w: Array, rows: Array | None, bits: int, gains: Array | None = None) -> Rounded:
    """Unsigned codes with a zero point, so that a block's range need not be symmetric.

    With no rows, `gains` stand for the size of each input along the depth.
    """
    groups, _, channels = w.shape
    typical = gains[None, None] if rows is None and gains is not None else rows
    blocks, importance = (_segments(x, BLOCK) for x in (w, _importance(w, typical)))
    scale, zero = np.empty((2, len(blocks), 1, channels), np.float32)
    width = min(channels, CHUNK // BLOCK)
    height = CHUNK // BLOCK // width
    for i, j in np.ndindex(ceil_div(len(blocks), height), ceil_div(channels, width)):
        at = np.s_[i * height : (i + 1) * height, :, j * width : (j + 1) * width]
        scale[at], zero[at] = _block_scales(blocks[at], importance[at[0]], 2**bits - 1)
    scale, zero = (x.reshape(groups, -1, channels) for x in (scale, zero))
    low = -zero.astype(np.int16)
    codes = _round(w, rows, scale, low, low + 2**bits - 1, None)
    return Rounded(codes, scale, zero.astype(np.uint8), bits)


def _importance(w: Array, rows: Array | None) -> Array:
    """[groups, depth, 1]: how much an error in each weight adds to the output's."""
    if rows is None:
        return np.ones((*w.shape[:2], 1), np.float32)
    power = np.square(rows, dtype=np.float64).mean(1)[..., None]
    return np.asarray(power / (power.mean(1, keepdims=True) + 1e-300) + 0.01, np.float32)


def _channel_scales(w: Array, importance: Array, budget: Budget) -> Array:
    """Clipping a channel's largest weights buys finer steps for the others."""
    members = budget.shared(w)
    loads = np.maximum(np.maximum(members, 0).sum(0), -np.minimum(members, 0).sum(0))
    largest = np.maximum(loads.max(1, keepdims=True), TINY)
    loads /= largest
    stakes = budget.shared(importance).max(0).swapaxes(1, 2)
    noise = importance.sum(1, keepdims=True) / (12 * budget.total**2)
    shares = np.linspace(1, 0.65, 8, dtype=np.float32)
    errors = [noise * x**2 + stakes @ np.square(np.maximum(loads - x, 0)) for x in shares]
    return np.asarray(largest * shares[np.argmin(errors, 0)] / min(budget.total, 127))


def _block_scales(w: Array, importance: Array, top: int) -> tuple[Array, Array]:
    """Try several widths of range. For each one's codes, least squares gives the best scale."""
    low, high = np.minimum(w.min(1, keepdims=True), 0), np.maximum(w.max(1, keepdims=True), 0)
    unit = np.maximum((high - low) / top, TINY)
    w, middle, stakes = w / unit, (low + high) / (2 * unit), importance.swapaxes(1, 2)
    trials = []
    for width in 1 + np.linspace(-3, 1, 9, dtype=np.float32) / top:
        zero = np.rint(top / 2 - middle / width).clip(0, top)
        codes = np.clip(np.rint(w / width), -zero, top - zero)
        fit = (stakes @ (codes * w) + 1e-9) / (stakes @ np.square(codes) + 1e-9)
        trials.append((stakes @ np.square(w - fit * codes), fit * unit, zero))
    errors, scales, zeros = map(np.array, zip(*trials, strict=True))
    best = errors.argmin(0)[None]
    return np.take_along_axis(scales, best, 0)[0], np.take_along_axis(zeros, best, 0)[0]


def _round(
    w: Array, rows: Array | None, scale: Array, low: Array, high: Array, budget: Budget | None
) -> Array:
    """Round the depth in order. Each weight first takes on what it can of the errors before it.

    This is GPTQ (Frantar et al., 2022), in the form of LDLQ (Chee et al., 2023).
    """
    groups, depth, channels = w.shape
    count = ceil_div(depth, BLOCK if rows is None else SEGMENT)
    size = depth if count == 1 else ceil_div(depth, count * BLOCK) * BLOCK
    feedback = None if rows is None else _feedback(_segments(rows.swapaxes(1, 2), size))
    spread = (np.broadcast_to(_repeated(x, depth), w.shape) for x in (scale, low, high))
    scale, low, high = (_segments(x, size, 1) for x in spread)
    w = _segments(w, size)
    codes, errors = np.empty(w.shape, np.int16), np.zeros_like(w)
    spent = np.zeros((2, 2, len(w), channels), np.float32)  # by open sum and by sign
    for start in range(0, size, BLOCK):
        wanted = w[:, start : start + BLOCK]
        if feedback is not None:
            wanted = wanted + feedback[:, start : start + BLOCK, :start] @ errors[:, :start]
        for k in range(start, min(start + BLOCK, size)):
            target = wanted[:, k - start]
            if feedback is not None:
                target = target + (feedback[:, k, None, start:k] @ errors[:, start:k])[:, 0]
            code = np.minimum(np.maximum(np.rint(target / scale[:, k]), low[:, k]), high[:, k])
            if budget:
                code = _afford(code, k, budget, spent)
            codes[:, k], errors[:, k] = code, w[:, k] - code * scale[:, k]
    return codes.reshape(groups, -1, channels)[:, :depth]


def _afford(code: Array, k: int, budget: Budget, spent: Array) -> Array:
    slot, is_first = budget.slot(k)
    if is_first:
        spent[slot] = 0
    up, down = spent[slot]
    code = np.minimum(np.maximum(code, -budget.total - down), budget.total - up)
    up += np.maximum(code, 0)
    down += np.minimum(code, 0)
    return np.asarray(code)


def _feedback(inputs: Array) -> Array:
    """For [segments, depth, rows]: entry [k, j] is how much of weight j's error k should take."""
    _, depth, count = inputs.shape
    inputs = inputs / np.maximum(abs(inputs).max((1, 2), keepdims=True), TINY)
    hessian = np.array([x @ x.T for x in inputs], np.float64)
    diagonal = np.einsum("sii->si", hessian)
    # Few rows show correlations that are only chance, so those are trusted less.
    diagonal += diagonal * min(0.1 * depth / count, 1) + 0.01 * diagonal.mean(1)[:, None] + 1e-9
    upper = np.linalg.cholesky(hessian[:, ::-1, ::-1])[:, ::-1, ::-1]
    unit = upper / np.einsum("sii->si", upper)[:, None]
    return np.ascontiguousarray(unit.swapaxes(1, 2), np.float32)


def _segments(x: Array, size: int, fill: int = 0) -> Array:
    """[groups, depth, n] as [segments, size, n]."""
    if missing := -x.shape[1] % size:
        x = np.pad(x, [(0, 0), (0, missing), (0, 0)], constant_values=fill)
    return x.reshape(-1, size, x.shape[2])


def _repeated(x: Array, depth: int) -> Array:
    """Entries for channels or blocks, as one for each weight."""
    return x if x.shape[1] == 1 else x.repeat(BLOCK, 1)[:, :depth]
