"""Values, the nodes that make them, and `apply`, the one way to make a node.

Values are immutable and point only at their producers, so dead code is simply unreachable.
`apply` checks types, simplifies and folds constants as it goes: building a graph is partial
evaluation, for importers and passes alike.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from itertools import starmap
from typing import Any, ClassVar, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from ferrule.errors import FerruleError
from ferrule.graph.constants import SMALL, Constant, Folded, InMemory
from ferrule.graph.dims import Dim, Shape, Sym, size_of
from ferrule.graph.primitive import Op, compute
from ferrule.graph.types import Array, DType, Type

# A folded result may have FOLD_ELEMENTS elements, or as many as its largest input, or FOLD_GROWTH
# times as many as all its inputs, up to MOST_GROWN.
FOLD_ELEMENTS = 1 << 14
FOLD_GROWTH = 8
MOST_GROWN = 1 << 26
MOST_STEPS = 64  # nodes behind a lazy constant; one with more is computed at once

MOST_AXES = 32
MOST_ELEMENTS = 1 << 40  # far past any memory, and far short of overflowing an address

next_serial = itertools.count().__next__


@dataclass(eq=False, repr=False)
class Value:
    """A tensor: a graph input, a constant, or a result of `node`."""

    dtype: DType
    shape: Shape
    node: Node | None = None
    constant: Constant | None = None
    sizes: Array | None = None  # the contents as an object array, where some are symbolic
    name: str = ""

    # The operators below build elementwise primitives, which live a layer up, in `ferrule.ops`.
    elementwise: ClassVar[Callable[..., Value]]
    in_float32: ClassVar[Callable[..., Value | None]]  # see `ferrule.ops.halves`
    __array_ufunc__ = None  # makes `array + value` call `__radd__`

    @property
    def type(self) -> Type:
        return Type(self.dtype, self.shape)

    @property
    def rank(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Dim:
        return size_of(self.shape)

    @property
    def op(self) -> Op | None:
        return self.node.op if self.node else None

    @property
    def operands(self) -> tuple[Value, ...]:
        return self.node.inputs if self.node else ()

    @property
    def data(self) -> Array | None:
        """A constant's contents, or None. To test for one use `constant`, which reads nothing."""
        return self.constant.read() if self.constant else None

    @property
    def recipe(self) -> Node | Folded | None:
        """The `op` and `inputs` that give this value, even if those have been folded lazily."""
        return self.constant if isinstance(self.constant, Folded) else self.node

    @property
    def is_input(self) -> bool:
        return self.node is None and self.constant is None and self.sizes is None

    def __repr__(self) -> str:
        return f"<{self.op.name if self.op else self.name or 'constant'} {self.type}>"

    def __bool__(self) -> bool:
        raise TypeError("a graph value has no truth value; compare with `is None`")

    def __add__(self, other: Operand) -> Value:
        return Value.elementwise("add", self, other)

    def __radd__(self, other: Operand) -> Value:
        return Value.elementwise("add", self, other)

    def __sub__(self, other: Operand) -> Value:
        return Value.elementwise("sub", self, other)

    def __rsub__(self, other: Operand) -> Value:
        return Value.elementwise("sub", other, self)

    def __mul__(self, other: Operand) -> Value:
        return Value.elementwise("mul", self, other)

    def __rmul__(self, other: Operand) -> Value:
        return Value.elementwise("mul", self, other)

    def __truediv__(self, other: Operand) -> Value:
        return Value.elementwise("div", self, other)

    def __rtruediv__(self, other: Operand) -> Value:
        return Value.elementwise("div", other, self)

    def __neg__(self) -> Value:
        return Value.elementwise("neg", self)

    def __abs__(self) -> Value:
        return Value.elementwise("abs", self)

    def __lt__(self, other: Operand) -> Value:
        return Value.elementwise("less", self, other)

    def __le__(self, other: Operand) -> Value:
        return Value.elementwise("less_equal", self, other)

    def __gt__(self, other: Operand) -> Value:
        return Value.elementwise("less", other, self)

    def __ge__(self, other: Operand) -> Value:
        return Value.elementwise("less_equal", other, self)

    def __and__(self, other: Operand) -> Value:
        return Value.elementwise("and", self, other)

    def __or__(self, other: Operand) -> Value:
        return Value.elementwise("or", self, other)

    def __xor__(self, other: Operand) -> Value:
        return Value.elementwise("xor", self, other)

    def __invert__(self) -> Value:
        return self ^ np.array(-1).astype(self.dtype)  # all ones; xor refuses floats

    def __lshift__(self, other: Operand) -> Value:
        return Value.elementwise("shift_left", self, other)

    def __rshift__(self, other: Operand) -> Value:
        return Value.elementwise("shift_right", self, other)


Operand: TypeAlias = Value | Array | np.generic | float | Sym


@dataclass(eq=False, repr=False)
class Node:
    op: Op
    inputs: tuple[Value, ...]
    sources: tuple[str, ...]  # the nodes of the model file that this one came from
    outputs: tuple[Value, ...] = ()
    serial: int = dataclasses.field(default_factory=next_serial)  # later nodes have higher ones

    @property
    def output(self) -> Value:
        (output,) = self.outputs
        return output


current_sources: ContextVar[tuple[str, ...]] = ContextVar("sources", default=())


@contextmanager
def origin(*sources: str) -> Iterator[None]:
    """Attribute the nodes made inside to these nodes of the model file."""
    token = current_sources.set(tuple(dict.fromkeys(sources)))
    try:
        yield
    finally:
        current_sources.reset(token)


def placeholder(dtype: DTypeLike, shape: Sequence[Dim], name: str = "") -> Value:
    """A graph input."""
    return Value(np.dtype(dtype), tuple(shape), name=name)


def constant(contents: Any, dtype: DTypeLike | None = None) -> Value:
    """A constant, from anything NumPy takes. Integer contents may hold symbolic dimensions."""
    array = np.asarray(contents)
    if array.dtype == object and any(isinstance(item, Sym) for item in array.flat):
        return Value(np.dtype(dtype or np.int64), array.shape, sizes=array)
    array = np.asarray(contents, dtype)
    return Value(array.dtype, array.shape, constant=InMemory(array))


def apply(op: Op, *inputs: Value) -> Value:
    (output,) = apply_many(op, *inputs)
    return output


def apply_many(op: Op, *inputs: Value) -> tuple[Value, ...]:
    inferred = op.infer(*inputs)
    types = inferred if isinstance(inferred, list) else [inferred]
    for result in types:
        if len(result.shape) > MOST_AXES or size_of(result.shape) > MOST_ELEMENTS:
            limits = f"{MOST_AXES} axes and {MOST_ELEMENTS} elements"
            raise FerruleError(f"a tensor of {result} is past the limits of {limits}")
    has_halves = any(x.dtype.char == "e" for x in inputs)
    if has_halves and (wide := Value.in_float32(op, inputs, types[0].dtype)) is not None:
        return (wide,)
    if (simpler := op.simplify(*inputs)) is not None:
        return (simpler,)
    if (encoded := _still_encoded(op, inputs)) is not None:
        return (encoded,)
    if op.folds and (folded := _fold(op, inputs, types)):
        return folded
    node = Node(op, inputs, current_sources.get())
    node.outputs = tuple(Value(dtype, shape, node) for dtype, shape in types)
    return node.outputs


def _still_encoded(op: Op, inputs: tuple[Value, ...]) -> Value | None:
    """Move a view of encoded weights onto their codes and scales, so that they stay encoded."""
    if not inputs or not isinstance(first := inputs[0].constant, Folded):
        return None
    are_constant = all(x.constant for x in inputs)
    moved = first.op.followed_by(op, first.inputs, inputs[1:]) if are_constant else None
    return moved if moved is not None and moved.constant else None


def _fold(op: Op, inputs: tuple[Value, ...], types: Sequence[Type]) -> tuple[Value, ...]:
    if any(x.constant is None and x.sizes is None for x in inputs):
        return ()
    if _is_symbolic((op, *(shape for _, shape in types))):
        return ()
    sizes, largest = [int(x.size) for x in inputs], max((int(y.size) for y in types), default=0)
    limit = max(FOLD_ELEMENTS, *sizes, min(FOLD_GROWTH * sum(sizes), MOST_GROWN))
    has_symbols = any(x.sizes is not None for x in inputs)
    if (largest > limit and not op.keeps_recipe) or (has_symbols and not op.folds_sizes):
        return ()
    if (largest > SMALL or op.keeps_recipe) and len(types) == 1 and not op.can_fail:
        recipe = Folded(op, inputs, types[0].dtype)
        if not has_symbols and recipe.steps <= MOST_STEPS:
            return (Value(*types[0], constant=recipe),)
    arrays: list[Any] = [x.data if x.sizes is None else x.sizes for x in inputs]
    try:
        results = compute(op, *arrays)
    except (FerruleError, MemoryError, ZeroDivisionError):
        return ()  # report the error at run time, if this node ever runs
    pairs = [(result, dtype) for result, (dtype, _) in zip(results, types, strict=True)]
    return () if any(starmap(_wraps, pairs)) else tuple(starmap(_folded, pairs))


def _folded(result: Array, dtype: DType) -> Value:
    """A small view is copied, or it would keep a large constant in memory."""
    is_part = (
        result.size <= SMALL and isinstance(result.base, np.ndarray) and result.base.size > SMALL
    )
    return constant(result.copy() if is_part else result, dtype)


def _wraps(result: Array, dtype: DType) -> bool:
    """Whether a symbolic result overflows `dtype`. Symbolic arithmetic would not wrap around."""
    if result.dtype != object or dtype.kind not in "iu" or dtype.itemsize == 8:
        return False
    return not all(np.iinfo(dtype).min <= dim <= np.iinfo(dtype).max for dim in result.flat)


def _is_symbolic(item: object) -> bool:
    if dataclasses.is_dataclass(item):
        return _is_symbolic(tuple(getattr(item, f.name) for f in dataclasses.fields(item)))
    return any(map(_is_symbolic, item)) if isinstance(item, tuple) else isinstance(item, Sym)
