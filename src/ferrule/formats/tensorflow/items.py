"""What flows along a TensorFlow graph's edges, besides plain tensors."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from ferrule import ops
from ferrule.errors import FerruleError
from ferrule.formats.limits import part_count
from ferrule.graph import Dim, DType, Shape, Value
from ferrule.ops.growing import Blank, are_alike, is_inner


@dataclass(frozen=True)
class Complex:
    real: Value
    imag: Value

    @property
    def parts(self) -> tuple[Value, Value]:
        return self.real, self.imag


@dataclass(frozen=True)
class Handle:
    """A variable, by name. A TensorArray's handle has no name: its contents travel as its flow."""

    name: str = ""


@dataclass(frozen=True)
class TensorList:
    """A list or TensorArray. A native loop needs its contents as the rows of one tensor.

    Separate entries may differ in shape, or be unset. A new list has only a length.
    """

    dtype: DType
    contents: Value | tuple[Value | None, ...] | Dim
    element: Shape | None = None  # the shape of an unset entry, if that is known
    grows: bool = False  # whether a write past its end makes it longer

    @property
    def length(self) -> Dim:
        if isinstance(self.contents, Value):
            return self.contents.shape[0]
        return len(self.contents) if isinstance(self.contents, tuple) else self.contents

    @property
    def entries(self) -> list[Value | None]:
        ops.expect(not is_inner(self.length), "the list's elements differ in shape")
        count = part_count(self.length)
        if isinstance(rows := self.contents, Value):
            return [ops.squeeze(ops.narrow(rows, 0, i, 1), 0) for i in range(count)]
        return list(rows) if isinstance(rows, tuple) else [None] * count

    @property
    def _set(self) -> list[Value]:
        entries = self.contents if isinstance(self.contents, tuple) else ()
        return [x for x in entries if x is not None]

    @property
    def is_blank(self) -> bool:
        """Whether nothing tells the shape of its elements yet."""
        return self.element is None and not isinstance(self.contents, Value) and not self._set

    def has_only(self, shape: Shape) -> bool:
        if isinstance(self.contents, Value):
            return are_alike(self.contents.shape[1:], shape)
        return all(are_alike(x.shape, shape) for x in self._set)

    def filled(self) -> list[Value]:
        """The entries, with zeros for those that are unset."""
        entries = self.entries
        if all(x is not None for x in entries):
            return [x for x in entries if x is not None]
        zeros = ops.full(self.element_shape(), 0, self.dtype)
        return [zeros if x is None else x for x in entries]

    def element_shape(self) -> Shape:
        if isinstance(self.contents, Value):
            return self.contents.shape[1:]
        shape = next((x.shape for x in self._set), self.element)
        if shape is None:
            raise FerruleError("the shape of the list's elements is not known")
        return shape

    def stacked(self) -> Value:
        if isinstance(self.contents, Value):
            return self.contents
        if not self._set:
            return ops.full((self.length, *self.element_shape()), 0, self.dtype)
        return ops.stack(self.filled(), 0)


Item: TypeAlias = Value | Complex | Handle | TensorList | None


def expect_alike(first: Sequence[Item], second: Sequence[Item]) -> None:
    """Only tensors can differ between two paths. Which variable a handle means cannot."""
    a, b = ([x if isinstance(x, Handle) else type(x) for x in side] for side in (first, second))
    ops.expect(a == b, "its paths give different kinds of results, or different variables")


def flatten(items: Iterable[Item]) -> list[Value]:
    """The tensors inside, for a branch or a loop to carry."""
    values: list[Value] = []
    for item in items:
        match item:
            case Value():
                values.append(item)
            case Complex():
                values += item.parts
            case TensorList():
                values.append(Blank(item.length) if item.is_blank else item.stacked())
    return values


def unflatten(like: Sequence[Item], values: Iterable[Value]) -> list[Item]:
    """Items of the kinds in `like`, around these tensors."""
    supply = iter(values)
    return [_around(item, supply) for item in like]


def _around(item: Item, values: Iterator[Value]) -> Item:
    match item:
        case Value():
            return next(values)
        case Complex():
            return Complex(next(values), next(values))
        case TensorList():
            if isinstance(rows := next(values), Blank):
                return replace(item, contents=rows.shape[0], element=None)
            return replace(item, contents=rows)
    return item
