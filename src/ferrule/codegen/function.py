"""A function being written: its control flow, variables and text.

Loops are Python generators, so that `for i in f.loop(n):` reads like the loop that it emits. The
body runs once for each copy of it that the machine code needs.
"""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from ferrule.codegen.backend import UNOPTIMIZED
from ferrule.codegen.memory import CACHE_LINE, Pointer, Span
from ferrule.codegen.target import Target
from ferrule.codegen.vec import BOOL, INDEX, Index, Vec, ir_number, ir_type
from ferrule.graph import Array

_SELF = "@.self"  # stands for the function's name, which is a hash of everything else


class Variable:
    """A value that changes as a loop runs. It lives in a register."""

    def __init__(self, first: Vec) -> None:
        self._first, self.dtype, self.lanes = first, first.dtype, first.lanes
        self._slot = first.f.stack(first.dtype, first.lanes)
        self.value = first

    @property
    def value(self) -> Vec:
        return self._slot.load(Span(self.lanes))

    @value.setter
    def value(self, x: Vec | float) -> None:
        self._slot.store(self._first.like(x), Span(self.lanes))


class Function:
    """An LLVM function. It takes 64-bit integers or addresses, and returns one: 0 by default."""

    is_hot = True  # false skips LLVM's optimisations

    def __init__(self, target: Target, parameters: int) -> None:
        self.target = target
        self.parameters = [Vec(self, f"%p{i}", INDEX) for i in range(parameters)]
        self._numbers = itertools.count()
        self._globals: dict[str, str] = {}
        self._entry: list[str] = []
        self._lines: list[str] = []
        self._known_at_entry: dict[str, str] = {}
        self._constants: dict[object, Vec] = {}
        self._known: dict[str, str] = {}  # results that are available at this point

    def fresh(self, instruction: str) -> str:
        """Emit an instruction that must not be merged with an equal one, and name its result."""
        ref = f"%v{next(self._numbers)}"
        self._lines.append(f"  {ref} = {instruction}")
        return ref

    def pure(self, instruction: str) -> str:
        """As `fresh`, but reuse the result of an equal instruction if there is one."""
        if (ref := self._known.get(instruction)) is None:
            ref = self._known[instruction] = self.fresh(instruction)
        return ref

    def effect(self, instruction: str) -> None:
        self._lines.append(f"  {instruction}")

    @contextmanager
    def at_entry(self) -> Iterator[None]:
        """Emit at the start of the function, so that the results are available everywhere."""
        saved = self._lines, self._known
        self._lines, self._known = self._entry, self._known_at_entry
        yield
        self._lines, self._known = saved

    def constant(self, number: Any, dtype: DTypeLike, lanes: int = 1) -> Vec:
        key = (number, dtype, lanes) if type(number) is int else None  # most are small integers
        if (known := self._constants.get(key)) is None:
            dtype = np.dtype(dtype)
            text = ir_number(number, dtype)
            ref = text if lanes == 1 else f"splat ({ir_type(dtype)} {text})"
            known = Vec(self, ref, dtype, lanes, number)
            if key:
                self._constants[key] = known
        return known

    def index(self, index: Index) -> Vec:
        return index if isinstance(index, Vec) else self.constant(index, INDEX)

    def vector(self, numbers: Array) -> Vec:
        """A constant with a number of its own in each lane."""
        if len(numbers) == 1:
            return self.constant(numbers[0], numbers.dtype)
        items = (f"{ir_type(numbers.dtype)} {ir_number(n, numbers.dtype)}" for n in numbers)
        return Vec(self, f"<{', '.join(items)}>", numbers.dtype, len(numbers))

    def iota(self, lanes: int, dtype: DTypeLike = INDEX) -> Vec:
        return self.vector(np.arange(lanes, dtype=dtype))

    def table(self, array: Array) -> Pointer:
        """A read-only array inside the code."""
        data = array.tobytes()
        name = f"@table.{hashlib.sha256(data).hexdigest()[:16]}"
        text = "\\" * bool(data) + data.hex("\\")
        self._globals[name] = f'{name} = private constant [{len(data)} x i8] c"{text}", align 64'
        return Pointer(self, name, array.dtype, frozen=True)

    def stack(self, dtype: DTypeLike, count: int) -> Pointer:
        dtype = np.dtype(dtype)
        with self.at_entry():
            ref = self.fresh(f"alloca [{count * dtype.itemsize} x i8], align {CACHE_LINE}")
        return Pointer(self, ref, dtype)

    def stack_here(self, dtype: DTypeLike, count: Vec) -> Pointer:
        """As `stack`, for a count that is known only now. Not for use in a loop."""
        ref = self.fresh(f"alloca {ir_type(np.dtype(dtype))}, {count}, align {CACHE_LINE}")
        return Pointer(self, ref, np.dtype(dtype))

    def clock(self) -> Vec:
        """Ticks of a steady counter, at a rate that depends on the machine."""
        name = "readcyclecounter" if self.target.architecture == "x86_64" else "readsteadycounter"
        return Vec(self, self.fresh(f"call i64 @llvm.{name}()"), INDEX)

    def external(self, name: str, result: str, *parameters: str) -> str:
        """Declare a function from elsewhere, such as the C math library, by its LLVM types."""
        self._globals[name] = f"declare {result} @{name}({', '.join(parameters)})"
        return f"@{name}"

    def address_of(self, name: str, parameters: int) -> Vec:
        """The address of a function of this process that takes and gives integers or pointers.

        Not even another `Function` is declared hidden, which would promise that it is within 2 GB.
        """
        symbol = self.external(name, "i64", *["i64"] * parameters)
        return Pointer(self, symbol, INDEX).address

    def opaque(self, index: Index) -> Index:
        """A loop's counter, hidden from LLVM's strength reduction.

        That pass is slow where a loop has many addresses, and gains little outside the hottest.
        """
        if not isinstance(index, Vec):
            return index
        return index.emit(f'call i64 asm "", "=r,0"({index}) nounwind memory(none)')

    def call(self, address: Vec, *arguments: Index) -> Vec:
        listed = ", ".join(str(self.index(argument)) for argument in arguments)
        return Vec(self, self.fresh(f"call i64 {Pointer.at(address, INDEX).ref}({listed})"), INDEX)

    def call_c(self, name: str, *arguments: Index) -> Vec:
        return self.call(self.address_of(name, len(arguments)), *arguments)

    def pause(self) -> None:
        """Tell the CPU that this is a spin loop."""
        if self.target.architecture == "x86_64":
            self.effect("call void @llvm.x86.sse2.pause()")
        elif self.target.architecture == "aarch64":
            self.effect("call void @llvm.aarch64.isb(i32 15)")

    def float_mode(self) -> Vec:
        """This thread's rounding mode and handling of denormals."""
        if self.target.architecture == "aarch64":
            return Vec(self, self.fresh("call i64 @llvm.aarch64.get.fpcr()"), INDEX)
        self.effect(f"call void @llvm.x86.sse.stmxcsr({(word := self.stack(np.uint32, 1))})")
        return word[0].to(INDEX) & ~0x3F  # the low bits only record past exceptions

    def set_float_mode(self, mode: Vec) -> None:
        with self.when(~self.float_mode().equals(mode)):  # writing it stalls the CPU
            if self.target.architecture == "aarch64":
                self.effect(f"call void @llvm.aarch64.set.fpcr({mode})")
            else:
                (word := self.stack(np.uint32, 1))[0] = mode.to(np.uint32)
                self.effect(f"call void @llvm.x86.sse.ldmxcsr({word})")

    @contextmanager
    def when(self, condition: Vec | bool) -> Iterator[None]:
        test = condition if isinstance(condition, Vec) else self.constant(condition, BOOL)
        inside, after = self._label(), self._label()
        self.effect(f"br {test}, label %{inside}, label %{after}")
        with self._block(inside):
            yield
            self.effect(f"br label %{after}")
        self._lines.append(f"{after}:")

    def branches(self, condition: Vec | bool) -> Iterator[bool]:
        """Yields True inside the code for when the condition holds, then False inside the other."""
        if not isinstance(condition, Vec):
            yield condition
            return
        yes, no, after = self._label(), self._label(), self._label()
        self.effect(f"br {condition}, label %{yes}, label %{no}")
        for label in (yes, no):
            with self._block(label):
                yield label == yes
                self.effect(f"br label %{after}")
        self._lines.append(f"{after}:")

    def return_if(self, condition: Vec | bool, result: Index) -> None:
        with self.when(condition):
            self.effect(f"ret {self.index(result)}")
            self._lines.append(f"{self._label()}:")

    @contextmanager
    def repeat(self) -> Iterator[Variable]:
        """Run the body, and again for as long as it leaves the given variable true."""
        again = Variable(self.constant(True, BOOL))
        top, after = self._label(), self._label()
        self.effect(f"br label %{top}")
        with self._block(top):
            yield again
            self.effect(f"br {again.value}, label %{top}, label %{after}")
        self._lines.append(f"{after}:")

    def range(self, start: Index, stop: Index, step: int = 1) -> Iterator[Index]:
        if isinstance(start, int) and isinstance(stop, int) and stop - start <= step:
            yield from range(start, stop, step)
            return
        counter = Variable(self.index(start))
        with self.when(start < stop), self.repeat() as again:
            i = counter.value
            yield i
            counter.value = following = i.emit(f"add nsw {i}, {step}")
            again.value = following < stop

    def loop(self, count: Index, unroll: int = 1) -> Iterator[Index]:
        whole = count if unroll == 1 else count // unroll * unroll
        for first in self.range(0, whole, unroll):
            yield from (first + i for i in range(unroll))
        if isinstance(count, int):
            yield from range(count - count % unroll, count)
        elif unroll > 1:
            yield from self.range(whole, count)

    def vectors(self, count: Index, lanes: int) -> Iterator[tuple[Index, Span]]:
        """Cover `count` elements with whole vectors and then a partial one: (start, span)."""
        whole = count // lanes * lanes
        for start in self.range(0, whole, lanes):
            yield start, Span(lanes)
        for rest in self.branches(whole < count):
            if rest:
                yield whole, Span(lanes, count - whole)

    def finish(self, name: str = "") -> tuple[str, str]:
        """The function's name and LLVM module. Equal functions get equal names, unless named."""
        parameters = ", ".join(map(str, self.parameters))
        # Without this attribute, LLVM splits 512-bit vectors in two on some CPUs.
        attributes = f'nounwind "min-legal-vector-width"="{8 * self.target.vector_bytes}"'
        # Without a frame pointer it cannot align spills, and one that straddles pages is slow.
        attributes += ' "frame-pointer"="all"' * (self.target.vector_bytes > 16)
        attributes += f" {UNOPTIMIZED}" * (not self.is_hot)
        header = f"define i64 {_SELF}({parameters}) {attributes} {{"
        lines = [*self._globals.values(), header, *self._entry, *self._lines, "  ret i64 0", "}"]
        text = "\n".join(lines)
        name = name or f"kernel_{hashlib.sha256(text.encode()).hexdigest()[:24]}"
        return name, text.replace(_SELF, f"@{name}")

    def _label(self) -> str:
        return f"b{next(self._numbers)}"

    @contextmanager
    def _block(self, label: str) -> Iterator[None]:
        self._lines.append(f"{label}:")
        outside = len(self._known)
        yield
        while len(self._known) > outside:
            self._known.popitem()
