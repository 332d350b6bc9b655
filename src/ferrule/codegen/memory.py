"""Pointers, and loads and stores that never touch a byte outside the lanes in use."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import DTypeLike

from ferrule.codegen.vec import BOOL, INDEX, Index, Vec, from_lanes, ir_type, minimum, select
from ferrule.graph import DType

if TYPE_CHECKING:
    from ferrule.codegen.function import Function

CACHE_LINE = 64


@dataclass(frozen=True, eq=False)
class Span:
    """A vector's width, and how many of its lanes are in use: at least one, and None for all."""

    lanes: int
    count: Index | None = None

    @staticmethod
    def of(lanes: int, count: Index) -> Span:
        return Span(lanes, None if isinstance(count, int) and count >= lanes else count)

    @property
    def tight(self) -> Span:
        """The narrowest vector that holds these lanes. Many CPUs work on that faster."""
        if not isinstance(self.count, int):
            return self
        return Span.of(min(self.lanes, max(4, 1 << (self.count - 1).bit_length())), self.count)

    @property
    def reach(self) -> int:
        """The most lanes that may be in use."""
        return self.count if isinstance(self.count, int) else self.lanes

    def mask(self, f: Function) -> Vec:
        count = f.index(self.lanes if self.count is None else self.count)
        return f.iota(self.lanes, np.int32) < count.to(np.int32)

    def blend(self, inside: Vec, outside: Vec | float) -> Vec:
        """`inside` in the lanes in use, and `outside` in the others."""
        inside = inside.splat(self.lanes)
        return inside if self.count is None else select(self.mask(inside.f), inside, outside)


SCALAR = Span(1)


@dataclass(eq=False, slots=True)
class Pointer:
    f: Function
    ref: str
    dtype: DType
    frozen: bool = False  # read-only while the function runs, so repeated loads are merged

    def __str__(self) -> str:
        return f"ptr {self.ref}"

    def __add__(self, offset: Index) -> Pointer:
        if isinstance(offset, int) and offset == 0:
            return self
        count = offset if isinstance(offset, Vec) else f"i64 {offset}"
        ref = self.f.pure(f"getelementptr {ir_type(self._stored)}, ptr {self.ref}, {count}")
        return Pointer(self.f, ref, self.dtype, self.frozen)

    def __getitem__(self, offset: Index) -> Vec:
        return (self + offset).load()

    def __setitem__(self, offset: Index, x: Vec | float) -> None:
        x = x if isinstance(x, Vec) else self.f.constant(x, self.dtype)
        (self + offset).store(x, Span(x.lanes))

    def view(self, dtype: DTypeLike) -> Pointer:
        return Pointer(self.f, self.ref, np.dtype(dtype), self.frozen)

    @property
    def address(self) -> Vec:
        return Vec(self.f, self.f.pure(f"ptrtoint {self} to i64"), INDEX)

    @staticmethod
    def at(address: Vec, dtype: DTypeLike, frozen: bool = False) -> Pointer:
        ref = address.f.pure(f"inttoptr {address} to ptr")
        return Pointer(address.f, ref, np.dtype(dtype), frozen)

    def unless(self, condition: Vec | bool, other: Pointer) -> Pointer:
        """This pointer, or `other` where the condition holds."""
        if not isinstance(condition, Vec):
            return other if condition else self
        return replace(self, ref=self.f.pure(f"select {condition}, {other}, {self}"))

    def load(self, span: Span = SCALAR, stride: Index = 1) -> Vec:
        """A vector of elements `stride` apart. The lanes not in use hold no value in particular."""
        if self.dtype == BOOL:
            return self.view(np.uint8).load(span, stride).to(BOOL)
        if span.reach == 1 or _is(stride, 0):
            return self._read(1).splat(span.lanes)
        if not _is(stride, 1):
            return from_lanes([self[lane * stride] for lane in _lanes(span)], span.lanes)
        if span.count is None:
            return self._read(span.lanes)
        if self._narrows(span):
            return self._read(span.reach).shuffle([min(i, span.reach) for i in range(span.lanes)])
        zeros = self.f.constant(0, self.dtype, span.lanes)
        call = f"call {zeros.type} @llvm.masked.load({self}, i32 1, {span.mask(self.f)}, {zeros})"
        return self._result(call, span.lanes)

    def store(self, x: Vec, span: Span = SCALAR, stride: Index = 1) -> None:
        assert x.dtype == self.dtype, f"storing {x.dtype} in {self.dtype}"
        x = x.splat(span.lanes)
        if self.dtype == BOOL:
            self.view(np.uint8).store(x.to(np.uint8), span, stride)
        elif span.reach == 1:
            self.f.effect(f"store {x[0]}, {self}, align 1")
        elif not _is(stride, 1):
            # Backwards, so that the last lane in use overwrites the lanes clamped onto it.
            for lane, place in reversed(list(enumerate(_lanes(span)))):
                self[place * stride] = x[lane]
        elif span.count is None:
            self.f.effect(f"store {x}, {self}, align 1")
        elif self._narrows(span):
            self.f.effect(f"store {x.shuffle(range(span.reach))}, {self}, align 1")
        else:
            self.f.effect(f"call void @llvm.masked.store({x}, {self}, i32 1, {span.mask(self.f)})")

    def gather(self, offsets: Vec) -> Vec:
        """The element at each lane's offset, all of which must be valid."""
        offsets = offsets.to(INDEX)
        return from_lanes([self[offsets[lane]] for lane in range(offsets.lanes)], offsets.lanes)

    def prefetch(self) -> None:
        """Start fetching this line into the level 2 cache. Any address is harmless."""
        self.f.effect(f"call void @llvm.prefetch({self}, i32 0, i32 2, i32 1)")

    def atomic_load(self) -> Vec:
        return Vec(self.f, self.f.fresh(f"load atomic i64, {self} acquire, align 8"), INDEX)

    def atomic_store(self, x: Index) -> None:
        self.f.effect(f"store atomic {self.f.index(x)}, {self} release, align 8")

    def atomic_add(self, x: Index) -> Vec:
        """Returns the value before the addition."""
        return Vec(self.f, self.f.fresh(f"atomicrmw add {self}, {self.f.index(x)} acq_rel"), INDEX)

    def compare_and_swap(self, old: Vec, new: Vec) -> Vec:
        """Whether the value was still `old`, and so is now `new`."""
        pair = self.f.fresh(f"cmpxchg {self}, {old}, {new} acq_rel acquire")
        return Vec(self.f, self.f.pure(f"extractvalue {{i64, i1}} {pair}, 1"), BOOL)

    @property
    def _stored(self) -> DType:
        return np.dtype(np.uint8) if self.dtype == BOOL else self.dtype

    def _narrows(self, span: Span) -> bool:
        """Whether to access a partial vector as a shorter one, rather than with a mask."""
        count = span.count
        return isinstance(count, int) and (count.bit_count() == 1 or not self.f.target.has_masks)

    def _read(self, lanes: int) -> Vec:
        return self._result(f"load {ir_type(self.dtype, lanes)}, {self}, align 1", lanes)

    def _result(self, instruction: str, lanes: int) -> Vec:
        ref = self.f.pure(instruction) if self.frozen else self.f.fresh(instruction)
        return Vec(self.f, ref, self.dtype, lanes)


def _is(index: Index, number: int) -> bool:
    return isinstance(index, int) and index == number


def _lanes(span: Span) -> list[Index]:
    """Each lane's number, with those that may be out of use clamped to the last one in use."""
    if isinstance(span.count, Vec):
        return [minimum(span.count - 1, lane) for lane in range(span.lanes)]
    return list(range(span.reach))
