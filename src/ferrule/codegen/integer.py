"""Integer functions that are defined for every input, with the meanings in `ferrule.ops`."""

import numpy as np

from ferrule.codegen.function import Variable
from ferrule.codegen.vec import Vec, align, minimum, select


def divide(a: Vec, b: Vec) -> Vec:
    quotient = a / _harmless(b)
    if a.dtype.kind == "i":
        quotient = select(b.equals(-1), -a, quotient)
    return select(b.equals(0), 0, quotient)


def remainder(a: Vec, b: Vec) -> Vec:
    return a.remainder(_harmless(b))


def _harmless(divisor: Vec) -> Vec:
    """1 in place of the divisors that can trap."""
    traps = divisor.equals(0) | (divisor.equals(-1) if divisor.dtype.kind == "i" else False)
    return select(traps, 1, divisor)


def power(base: Vec, exponent: Vec) -> Vec:
    base, exponent = align(base, exponent)
    result, square = Variable(base.like(1)), Variable(base)
    bits = Variable(select(exponent < 0, exponent & 1, exponent))
    with base.f.repeat() as again:
        result.value = select((bits.value & 1).to(bool), result.value * square.value, result.value)
        square.value *= square.value
        bits.value >>= 1
        again.value = bits.value.to(bool).any()
    return select((exponent < 0) & ~abs(base).equals(1), 0, result.value)


def shift_left(x: Vec, count: Vec) -> Vec:
    return select(_unsigned(count) < x.bits, x << count, 0)


def shift_right(x: Vec, count: Vec) -> Vec:
    if x.dtype.kind == "i":
        return x >> minimum(_unsigned(count), x.bits - 1).view(x.dtype)
    return select(count < x.bits, x >> count, 0)


def leading_zeros(x: Vec) -> Vec:
    return x.intrinsic("ctlz", flags=", i1 false")


def trailing_zeros(x: Vec) -> Vec:
    """`x` must not be zero."""
    return x.intrinsic("cttz", flags=", i1 true")


def bit_mask(flags: Vec) -> Vec:
    """64 flags as the bits of one integer, the first of them lowest."""
    return flags.emit(f"bitcast {flags} to i64", np.int64, 1)


def high_mul(a: Vec, b: Vec) -> Vec:
    high = high_word(a, b, a.f.constant(2**30, np.int64), shift=1)
    return select(high.equals(-(2**31)), 2**31 - 1, high)  # saturate: only an overflow gives -2^31


def round_shift(x: Vec, count: Vec) -> Vec:
    count = count & (x.bits - 1)
    mask = ~(count.like(-1) << count)
    return (x >> count) + ((x & mask) > (mask >> 1) - (x >> x.bits - 1)).to(x.dtype)


def rescale(x: Vec, multiplier: Vec, count: Vec) -> Vec:
    return round_shift(high_mul(x, multiplier), count)


def high_word(a: Vec, b: Vec, addend: Vec, shift: int = 0) -> Vec:
    """The upper half of `(a * b + addend) << shift`, worked out in 64 bits from int32."""
    lanes = max(a.lanes, b.lanes, addend.lanes)
    a, b, addend = (x.splat(lanes) for x in (a, b, addend))
    if lanes <= 2:
        return ((a.to(np.int64) * b.to(np.int64) + addend) << shift >> 32).to(np.int32)
    # CPUs multiply every other 32-bit lane into a 64-bit one, so this needs no widening shuffle.
    x, y = a.view(np.int64), b.view(np.int64)
    even = ((x << 32 >> 32) * (y << 32 >> 32) + addend.shuffle(range(0, lanes, 2))) << shift
    odd = ((x >> 32) * (y >> 32) + addend.shuffle(range(1, lanes, 2))) << shift
    upper = [lane + lanes if lane % 2 else lane + 1 for lane in range(lanes)]
    return even.view(np.int32).shuffle(upper, odd.view(np.int32))


def _unsigned(x: Vec) -> Vec:
    return x.view(f"u{x.dtype.itemsize}")
