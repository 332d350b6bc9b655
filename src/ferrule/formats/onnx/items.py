"""Sequences and optionals, which flow along an ONNX graph's edges beside tensors."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from ferrule import ops
from ferrule.formats.limits import part_count
from ferrule.graph import Dim, Shape, Value
from ferrule.ops.growing import Blank, are_alike, extended, is_inner


class ReadsEarlier(Exception):
    """A loop's body needs more of a sequence than the part that it appends. See `Items.earlier`."""


@dataclass(frozen=True)
class Items:
    """A sequence: the rows of one tensor, whose count may vary, or else separate tensors.

    A loop that only appends to a sequence is a scan. To find out, its body gets an empty one, in
    which `earlier` stands for what the turns before have added.
    """

    contents: Value | tuple[Value, ...] = ()
    earlier: ReadsEarlier | None = None

    @property
    def whole(self) -> Value | tuple[Value, ...]:
        if self.earlier:
            raise self.earlier
        return self.contents

    @property
    def length(self) -> Dim:
        return len(self.whole) if isinstance(self.whole, tuple) else self.whole.shape[0]

    @property
    def tensors(self) -> tuple[Value, ...]:
        """Taken apart, which fixes the length."""
        if isinstance(rows := self.whole, tuple):
            return rows
        ops.expect(not is_inner(self.length), "the sequence's tensors differ in shape")
        places = range(part_count(self.length))
        return tuple(ops.squeeze(ops.narrow(rows, 0, i, 1), 0) for i in places)

    @property
    def rows(self) -> Value:
        """Stacked, which needs the tensors to be alike."""
        if isinstance(self.whole, Value):
            return self.whole
        return ops.stack(self.whole, 0) if self.whole else Blank()

    def has_only(self, shape: Shape) -> bool:
        if isinstance(self.contents, Value):
            return are_alike(self.contents.shape[1:], shape)
        return all(are_alike(x.shape, shape) for x in self.contents)

    def appended(self, x: Value) -> Items:
        if isinstance(self.contents, tuple):
            return replace(self, contents=(*self.contents, x))
        return self.extended(ops.unsqueeze(x, 0))

    def extended(self, rows: Value) -> Items:
        if not self.has_only(rows.shape[1:]):
            return Items(self.tensors + Items(rows).tensors)
        own = Items(self.contents).rows
        return replace(self, contents=rows if isinstance(own, Blank) else extended(own, rows))


@dataclass(frozen=True)
class Nothing(Items):
    """An empty optional. Any other optional is just its tensor or sequence."""


Item = Value | Items


def flatten(items: Sequence[Item], like: Sequence[Item]) -> list[Value]:
    """Tensors for a branch or a loop to carry. Each item must be of its kind in `like`."""
    ops.expect(list(map(_kind, items)) == list(map(_kind, like)), "its paths give different kinds")
    return [x.rows if isinstance(x, Items) else x for x in items]


def unflatten(values: Iterable[Value], like: Sequence[Item]) -> list[Item]:
    return [
        x if isinstance(kind, Value) else type(kind)(() if isinstance(x, Blank) else x)
        for x, kind in zip(values, like, strict=True)
    ]


def _kind(x: Item) -> type:
    return Value if isinstance(x, Value) else type(x)
