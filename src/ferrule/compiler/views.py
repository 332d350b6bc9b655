"""Buffers, and tensors as strided views of them."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ferrule.graph import Constant, Dim, DType, Op, Shape, Type, same, size_of
from ferrule.kernels import Layout
from ferrule.ops.checks import replace_dim
from ferrule.ops.views import Broadcast, Reshape, Slice, Transpose


@dataclass(frozen=True, eq=False)
class Buffer:
    """Memory in the arena, unless it is an input or output (`slot`) or a `constant`."""

    bytes: Dim
    slot: int | None = None
    constant: Constant | None = None

    @property
    def in_arena(self) -> bool:
        return self.slot is None and self.constant is None


@dataclass(frozen=True, eq=False)
class View:
    buffer: Buffer
    dtype: DType
    layout: Layout
    offset: Dim = 0  # in elements

    @staticmethod
    def new(tensor: Type, slot: int | None = None, constant: Constant | None = None) -> View:
        buffer = Buffer(size_of(tensor.shape) * tensor.dtype.itemsize, slot, constant)
        return View(buffer, tensor.dtype, Layout.dense(tensor.shape))

    @property
    def type(self) -> Type:
        return Type(self.dtype, self.layout.shape)

    def through(self, op: Op) -> View | None:
        """The result of a view primitive, unless that needs a copy."""
        layout = self.layout
        match op:
            case Slice(axis, start, count, step):
                stride = layout.strides[axis]
                shape = replace_dim(layout.shape, axis, count)
                sliced = Layout(shape, replace_dim(layout.strides, axis, stride * step))
                return replace(self, layout=sliced, offset=self.offset + start * stride)
            case Transpose(perm):
                return replace(self, layout=layout.transposed(perm))
            case Broadcast(shape):
                return replace(self, layout=layout.broadcast(shape))
            case Reshape(shape):
                reshaped = layout.reshaped(shape)
                return replace(self, layout=reshaped) if reshaped else None
        raise NotImplementedError(op)

    def part(self, axis: int, start: Dim, count: Dim) -> View:
        view = self.through(Slice(axis, start, count))
        assert view
        return view

    def corner(self, shape: Shape) -> View:
        return replace(self, layout=Layout(shape, self.layout.strides))

    def coincides(self, other: View) -> bool:
        """Whether each element of one is that of the other, at every size."""
        a, b = self.layout, other.layout
        if self.buffer is not other.buffer or not same(
            (self.offset, *a.shape), (other.offset, *b.shape)
        ):
            return False
        return all(
            same(n, 1) or same(i, j) for n, i, j in zip(a.shape, a.strides, b.strides, strict=True)
        )

    def entry(self, index: Dim) -> View:
        """`self[index]`"""
        layout = Layout(self.layout.shape[1:], self.layout.strides[1:])
        return replace(self, layout=layout, offset=self.offset + index * self.layout.strides[0])
