"""Typed scalars and vectors whose operators emit LLVM instructions.

Python numbers and scalars mix freely with vectors. Nothing is reassociated or contracted: a
multiply and an add stay two roundings unless the code asks for `fma`.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any, TypeAlias, overload

import numpy as np
from numpy.typing import DTypeLike

from ferrule.graph import DType

if TYPE_CHECKING:
    from ferrule.codegen.function import Function

BOOL = np.dtype(bool)
INDEX = np.dtype(np.int64)


@cache
def ir_type(dtype: DType, lanes: int = 1) -> str:
    """float16 is held as its bits: few CPUs compute in it, and LLVM would call missing helpers."""
    named = {"b1": "i1", "f4": "float", "f8": "double"}
    element = named.get(f"{dtype.kind}{dtype.itemsize}", f"i{8 * dtype.itemsize}")
    return element if lanes == 1 else f"<{lanes} x {element}>"


def ir_number(number: Any, dtype: DType) -> str:
    if dtype.kind == "b":
        return "true" if number else "false"
    if dtype.kind != "f":
        half = 1 << (8 * dtype.itemsize - 1)
        return str((int(number) + half) % (2 * half) - half)
    rounded = dtype.type(number)
    if dtype.itemsize == 2:
        return str(rounded.view(np.int16))
    return "0x" + struct.pack(">d", float(rounded)).hex().upper()


class Vec:
    """A number in each of `lanes` lanes. One lane is a plain scalar."""

    __array_ufunc__ = None
    __slots__ = ("dtype", "f", "is_float", "lanes", "number", "ref", "type")

    def __init__(
        self, f: Function, ref: str, dtype: DType, lanes: int = 1, number: Any = None
    ) -> None:
        self.f, self.ref, self.dtype, self.lanes = f, ref, dtype, lanes
        self.number = number  # every lane's value, if this is a constant
        self.type, self.is_float = ir_type(dtype, lanes), dtype.kind == "f"

    @property
    def bits(self) -> int:
        return 8 * self.dtype.itemsize

    def __str__(self) -> str:
        return f"{self.type} {self.ref}"

    def __bool__(self) -> bool:
        raise TypeError("a run-time value has no truth value: use `select` or `Function.when`")

    def like(self, other: Number) -> Vec:
        """`other`, as a constant of this type if it is a Python number."""
        return other if isinstance(other, Vec) else self.f.constant(other, self.dtype, self.lanes)

    def emit(self, instruction: str, dtype: DTypeLike | None = None, lanes: int = 0) -> Vec:
        """Emit an instruction with no side effect. Its result has this vector's type by default."""
        result = self.dtype if dtype is None else np.dtype(dtype)
        return Vec(self.f, self.f.pure(instruction), result, lanes or self.lanes)

    def intrinsic(self, name: str, *others: Number, flags: str = "") -> Vec:
        """Call one of LLVM's portable intrinsics whose operands and result have one type."""
        operands = align(self, *others)
        x = operands[0]
        return x.emit(f"call {x.type} @llvm.{name}({', '.join(map(str, operands))}{flags})")

    def _binary(self, other: Number, floats: str, signed: str, unsigned: str = "") -> Vec:
        a, b = self, self.like(other)
        if a.lanes != b.lanes or a.dtype != b.dtype:
            a, b = align(a, b)
        opcode = floats if a.is_float else signed if a.dtype.kind == "i" else unsigned or signed
        ref = a.f.pure(f"{opcode} {a.type} {a.ref}, {b.ref}")
        return Vec(a.f, ref, BOOL if "cmp" in opcode else a.dtype, a.lanes)

    def _keeps(self, other: Number, neutral: int) -> bool:
        return not self.is_float and not isinstance(other, Vec) and other == neutral

    def __add__(self, other: Number) -> Vec:
        return self if self._keeps(other, 0) else self._binary(other, "fadd", "add")

    def __sub__(self, other: Number) -> Vec:
        return self if self._keeps(other, 0) else self._binary(other, "fsub", "sub")

    def __rsub__(self, other: Number) -> Vec:
        return self.like(other) - self

    def __mul__(self, other: Number) -> Vec:
        return self if self._keeps(other, 1) else self._binary(other, "fmul", "mul")

    def __truediv__(self, other: Number) -> Vec:
        """Integers truncate, and the divisor must not be zero."""
        return self._binary(other, "fdiv", "sdiv", "udiv")

    def __rtruediv__(self, other: Number) -> Vec:
        return self.like(other) / self

    def __floordiv__(self, other: Number) -> Vec:
        """Unsigned, like `%`: both are for sizes and indices, which are never negative."""
        return self if self._keeps(other, 1) else self._divide(other, "udiv")

    def __rfloordiv__(self, other: Number) -> Vec:
        return self.like(other) // self

    def __mod__(self, other: Number) -> Vec:
        return self._divide(other, "urem")

    def _divide(self, other: Number, opcode: str) -> Vec:
        if self.dtype != INDEX or self.f.target.address_bytes == 8:
            return self._binary(other, "", opcode)
        # A 64-bit division is a slow library call on a 32-bit CPU.
        a, b = (x.to(np.uint32) for x in align(self, other))
        return a._binary(b, "", opcode).to(INDEX)

    def __rmod__(self, other: Number) -> Vec:
        return self.like(other) % self

    def remainder(self, other: Number) -> Vec:
        """What `/` leaves over; it has the dividend's sign."""
        return self._binary(other, "frem", "srem", "urem")

    def __and__(self, other: Number) -> Vec:
        return self._binary(other, "", "and")

    def __or__(self, other: Number) -> Vec:
        return self._binary(other, "", "or")

    def __xor__(self, other: Number) -> Vec:
        return self._binary(other, "", "xor")

    def __lshift__(self, other: Number) -> Vec:
        """The count must be less than the width. So must that of `>>`."""
        return self if self._keeps(other, 0) else self._binary(other, "", "shl")

    def __rshift__(self, other: Number) -> Vec:
        return self if self._keeps(other, 0) else self._binary(other, "", "ashr", "lshr")

    __radd__, __rmul__, __rand__, __ror__ = __add__, __mul__, __and__, __or__

    def __invert__(self) -> Vec:
        return self ^ -1

    def __neg__(self) -> Vec:
        return self.emit(f"fneg {self}") if self.is_float else 0 - self

    def __abs__(self) -> Vec:
        if self.is_float:
            return self.intrinsic("fabs")
        return self.intrinsic("abs", flags=", i1 false") if self.dtype.kind == "i" else self

    def __lt__(self, other: Number) -> Vec:
        return self._binary(other, "fcmp olt", "icmp slt", "icmp ult")

    def __le__(self, other: Number) -> Vec:
        return self._binary(other, "fcmp ole", "icmp sle", "icmp ule")

    def __gt__(self, other: Number) -> Vec:
        return self._binary(other, "fcmp ogt", "icmp sgt", "icmp ugt")

    def __ge__(self, other: Number) -> Vec:
        return self._binary(other, "fcmp oge", "icmp sge", "icmp uge")

    def equals(self, other: Number) -> Vec:
        return self._binary(other, "fcmp oeq", "icmp eq")

    def is_nan(self) -> Vec:
        return self._binary(self, "fcmp uno", "icmp ne")

    def fma(self, factor: Number, addend: Number) -> Vec:
        """self * factor + addend, rounded once where the CPU can do that and twice elsewhere."""
        return (
            self.intrinsic("fmuladd", factor, addend) if self.is_float else self * factor + addend
        )

    def view(self, dtype: DTypeLike) -> Vec:
        """The same bits as another type, in more or fewer lanes if its width differs."""
        dtype = np.dtype(dtype)
        lanes = self.lanes * self.dtype.itemsize // dtype.itemsize
        if ir_type(dtype, lanes) == self.type:
            return Vec(self.f, self.ref, dtype, lanes)
        return self.emit(f"bitcast {self} to {ir_type(dtype, lanes)}", dtype, lanes)

    def to(self, dtype: DTypeLike) -> Vec:
        """Convert. Integers wrap, and floats must fit; `convert.cast` takes any value and type."""
        old, new = self.dtype, np.dtype(dtype)
        if old == new:
            return self
        if new == BOOL:
            return ~self.equals(0)
        if old.kind == new.kind == "f":
            opcode = "fpext" if new.itemsize > old.itemsize else "fptrunc"
        elif old.kind == "f":
            opcode = "fptosi" if new.kind == "i" else "fptoui"
        elif new.kind == "f":
            opcode = "sitofp" if old.kind == "i" else "uitofp"
        elif new.itemsize > old.itemsize or old == BOOL:
            opcode = "sext" if old.kind == "i" else "zext"
        elif new.itemsize < old.itemsize:
            opcode = "trunc"
        else:
            return self.view(new)
        return self.emit(f"{opcode} {self} to {ir_type(new, self.lanes)}", new)

    def pinned(self) -> Vec:
        """The same vector, computed just here. LLVM would reorder long chains, and spill them."""
        if (
            self.f.target.is_microcontroller
            or self.lanes * self.dtype.itemsize > self.f.target.vector_bytes
        ):
            return self
        register = (
            "w"
            if self.f.target.architecture == "aarch64"
            else "v"
            if self.f.target.has_masks
            else "x"
        )
        return self.emit(
            f'call {self.type} asm sideeffect "", "={register},0"({self}) nounwind memory(none)'
        )

    def splat(self, lanes: int) -> Vec:
        if lanes == self.lanes:
            return self
        assert self.lanes == 1, f"cannot mix {self.lanes} lanes with {lanes}"
        if self.number is not None:
            return self.f.constant(self.number, self.dtype, lanes)
        return from_lanes([self], lanes).shuffle([0] * lanes)

    def __getitem__(self, lane: int) -> Vec:
        return self if self.lanes == 1 else self.emit(f"extractelement {self}, i32 {lane}", lanes=1)

    def shuffle(self, picks: Sequence[int], other: Vec | None = None) -> Vec:
        """Pick lanes by index from this vector followed by `other`, which defaults to zeros."""
        if len(picks) == 1:
            return self[picks[0]]
        mask = f"<{len(picks)} x i32> <{', '.join(f'i32 {pick}' for pick in picks)}>"
        second = self.like(0) if other is None else other
        return self.emit(f"shufflevector {self}, {second}, {mask}", lanes=len(picks))

    def fold(self, combine: Callable[[Vec, Vec], Vec]) -> Vec:
        """Reduce all lanes to a scalar, by repeatedly combining the two halves."""
        if self.lanes == 1:
            return self
        low, high = range(self.lanes // 2), range(self.lanes // 2, self.lanes)
        return combine(self.shuffle(low), self.shuffle(high)).fold(combine)

    def any(self) -> Vec:
        if self.lanes == 1:
            return self
        return self.emit(f"call i1 @llvm.vector.reduce.or({self})", lanes=1)


Number: TypeAlias = Vec | float
Index: TypeAlias = Vec | int  # an int where it is known at compile time


def align(*operands: Number) -> list[Vec]:
    """The operands as vectors of one type and width."""
    first, lanes = None, 1
    for x in operands:
        if isinstance(x, Vec):
            first, lanes = x if first is None else first, max(lanes, x.lanes)
            assert x.dtype == first.dtype, f"mixed types {first.dtype} and {x.dtype}"
    assert first is not None
    constant, dtype = first.f.constant, first.dtype
    return [x.splat(lanes) if isinstance(x, Vec) else constant(x, dtype, lanes) for x in operands]


def from_lanes(scalars: Sequence[Vec], lanes: int) -> Vec:
    """A vector that starts with these scalars, and is zero after them."""
    if lanes == 1:
        return scalars[0]
    vector = scalars[0].f.constant(0, scalars[0].dtype, lanes)
    for lane, scalar in enumerate(scalars):
        vector = vector.emit(f"insertelement {vector}, {scalar}, i32 {lane}")
    return vector


def concatenate(parts: Sequence[Vec]) -> Vec:
    """Join vectors of equal width end to end. Their number must be a power of two."""
    if len(parts) == 1:
        return parts[0]
    if parts[0].lanes == 1:
        return from_lanes(parts, len(parts))
    low, high = concatenate(parts[: len(parts) // 2]), concatenate(parts[len(parts) // 2 :])
    return low.shuffle(range(2 * low.lanes), high)


def interleave(parts: Sequence[Vec], count: int) -> Vec:
    """A lane from each of `count` vectors in turn. Those past the last part hold anything."""
    x = parts[0]
    whole = concatenate([*parts, *[x.like(0)] * ((1 << (count - 1).bit_length()) - len(parts))])
    rows = [row if row < len(parts) else 0 for row in range(count)]
    return whole.shuffle([row * x.lanes + lane for lane in range(x.lanes) for row in rows])


def transposed(rows: list[Vec]) -> list[Vec]:
    """The columns of a square, in log2(lanes) rounds of shuffles. Missing rows hold anything."""
    side = rows[0].lanes
    rows = rows + rows[:1] * (side - len(rows))
    for _ in range(side.bit_length() - 1):
        pairs = zip(rows[: side // 2], rows[side // 2 :], strict=True)
        mixed = [interleave(pair, 2) for pair in pairs]
        rows = [x.shuffle(range(start, start + side)) for x in mixed for start in (0, side)]
    return rows


@overload
def select(condition: Vec, a: Number, b: Number) -> Vec: ...
@overload
def select(condition: Vec | bool, a: Number, b: Number) -> Any: ...
def select(condition: Vec | bool, a: Number, b: Number) -> Any:
    if not isinstance(condition, Vec):
        return a if condition else b
    if not isinstance(a, Vec) and not isinstance(b, Vec):
        a = condition.f.index(int(a))
    a, b = align(a, b)
    lanes = max(condition.lanes, a.lanes)
    a, b = a.splat(lanes), b.splat(lanes)
    return a.emit(f"select {condition}, {a}, {b}")


@overload
def maximum(a: Vec, b: Number) -> Vec: ...
@overload
def maximum(a: Number, b: Number) -> Any: ...
def maximum(a: Number, b: Number) -> Any:
    """The larger, or NaN if either is."""
    return _extreme(a, b, "max")


@overload
def minimum(a: Vec, b: Number) -> Vec: ...
@overload
def minimum(a: Number, b: Number) -> Any: ...
def minimum(a: Number, b: Number) -> Any:
    """The smaller, or NaN if either is."""
    return _extreme(a, b, "min")


def _extreme(a: Number, b: Number, which: str) -> Number:
    if not isinstance(a, Vec) and not isinstance(b, Vec):
        return max(a, b) if which == "max" else min(a, b)
    a, b = align(a, b)
    if not a.is_float:
        return a.intrinsic(("s" if a.dtype.kind == "i" else "u") + which, b)
    if a.number is not None:
        a, b = b, a
    chosen: Vec = select(b > a if which == "max" else b < a, b, a)  # one instruction; keeps a's NaN
    return (
        chosen if b.number is not None and b.number == b.number else select(b.is_nan(), b, chosen)
    )
