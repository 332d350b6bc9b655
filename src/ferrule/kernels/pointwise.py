"""Pointwise nodes as vector code: the body of loop kernels, and every other kernel's epilogue."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ferrule.codegen import Index, Span, Vec, convert, integer, math, maximum, minimum, select
from ferrule.codegen.tables import look_up
from ferrule.codegen.vec import concatenate
from ferrule.graph import Graph, Node, Op, Shape, Type, Value
from ferrule.kernels.kernel import Kernel, Tensor
from ferrule.kernels.layout import Layout
from ferrule.ops.elementwise import (
    Bitcast,
    Cast,
    Check,
    Elementwise,
    HighWord,
    Lookup,
    Pointwise,
    RoundedLine,
    RoundTo,
    Where,
    scalar_of,
)

Emitter = Callable[..., Vec]


def _by_kind(floats: Emitter, integers: Emitter) -> Emitter:
    return lambda a, b: floats(a, b) if a.is_float else integers(a, b)


def _intrinsic(name: str) -> Emitter:
    return lambda x: x.intrinsic(name)


LONG: dict[str, Emitter] = {
    "pow": _by_kind(math.power, integer.power),
    "rem": _by_kind(Vec.remainder, integer.remainder),
    "exp": math.exp,
    "expm1": math.expm1,
    "log": math.log,
    "log1p": math.log1p,
    "tanh": math.tanh,
    "sigmoid": math.sigmoid,
    "erf": math.erf,
    "sin": math.sin,
    "cos": math.cos,
    "atan2": math.atan2,
}
EMITTERS: dict[str, Emitter] = LONG | {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": _by_kind(operator.truediv, integer.divide),
    "neg": operator.neg,
    "abs": abs,
    "max": maximum,
    "min": minimum,
    "equal": Vec.equals,
    "less": operator.lt,
    "less_equal": operator.le,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shift_left": integer.shift_left,
    "shift_right": integer.shift_right,
    "floor": _intrinsic("floor"),
    "ceil": _intrinsic("ceil"),
    "round": _intrinsic("rint"),
    "round_away": convert.round_away,
    "sqrt": _intrinsic("sqrt"),
    "rsqrt": math.rsqrt,
    "leading_zeros": integer.leading_zeros,
    "high_mul": integer.high_mul,
    "round_shift": integer.round_shift,
    "rescale": integer.rescale,
}


@dataclass(frozen=True)
class Inline(Pointwise):
    """A pointwise function that a kernel adds to its own graph. It has no NumPy version."""

    function: Callable[[Vec], Vec]
    cost: int

    def infer(self, x: Value) -> Type:
        return x.type


def cost_of(nodes: Sequence[Node]) -> int:
    """Roughly the instructions that one vector of these nodes takes."""

    def cost(op: Op) -> int:
        if isinstance(op, Inline):
            return op.cost
        return 25 if isinstance(op, Lookup) or op.name in LONG else 1

    return 2 + sum(cost(node.op) for node in nodes)


def _emit(k: Kernel, node: Node, span: Span, *xs: Vec) -> Vec:
    match node.op:
        case Elementwise(function):
            return EMITTERS[function](*xs)
        case Inline(emit):
            return emit(*xs)
        case Where():
            return select(xs[0], xs[1], xs[2])
        case HighWord():
            return integer.high_word(xs[0], xs[1], xs[2])
        case RoundedLine():
            return convert.rounded_line(*xs)
        case Cast(dtype):
            return convert.cast(xs[0], dtype)
        case RoundTo(dtype, reach):
            return convert.round_to(xs[0], xs[1], dtype, reach)
        case Bitcast(dtype):
            return xs[0].view(dtype)
        case Check(message):
            k.fail_if(~xs[1], span, node.sources, message)
            return xs[0]
        case Lookup(table, dtype):
            return look_up(np.frombuffer(table, dtype), xs[0].view(np.uint8))
    raise NotImplementedError(node.op)


def apply_pointwise(k: Kernel, graph: Graph, span: Span, inputs: Sequence[Vec]) -> Vec:
    """A vector of the result of a graph that has only pointwise nodes and scalar constants."""
    known = dict(zip(graph.inputs, inputs, strict=True))
    for node in graph.nodes:
        known |= {
            x: k.constant(scalar_of(x), x.dtype, span.lanes) for x in node.inputs if x.constant
        }
        known[node.output] = _emit(k, node, span, *(known[x] for x in node.inputs))
    return known[graph.outputs[0]]


class FusedBody:
    """A fused node's graph, with its operands and its result broadcast to one shape."""

    def __init__(self, k: Kernel, graph: Graph, result: Value, shape: Shape) -> None:
        self.k, self.graph, self.shape = k, graph, shape
        self.result = k.tensor(result, written=True).broadcast(shape)
        self.operands: dict[Value, Tensor] = {}

    def add_operands(self, values: Sequence[Value]) -> None:
        for x in values:
            if x.node is None and scalar_of(x) is None:
                self.operands[x] = self.k.tensor(x).broadcast(self.shape)

    @property
    def layouts(self) -> list[Layout]:
        return [tensor.layout for tensor in (self.result, *self.operands.values())]

    def group(self, *groups: Sequence[int]) -> None:
        """From here on, take one coordinate for each of these groups of axes."""
        self.result = self.result.grouped(*groups)
        self.operands = {x: tensor.grouped(*groups) for x, tensor in self.operands.items()}

    def compute(self, x: Value, at: Sequence[Index], span: Span, known: dict[Value, Vec]) -> Vec:
        """A vector of `x`. Whatever is computed on the way is added to `known`."""
        if x not in known:
            if x.node:
                inputs = [self.compute(operand, at, span, known) for operand in x.operands]
                known[x] = _emit(self.k, x.node, span, *inputs)
            elif x in self.operands:
                known[x] = self.operands[x].load(at, span)
            else:
                known[x] = self.k.constant(scalar_of(x), x.dtype, span.lanes)
        return known[x]


class Epilogue(FusedBody):
    """Takes a kernel's results, applies the pointwise nodes fused after it, and stores them."""

    def __init__(self, k: Kernel, graph: Graph, result: Value, anchor: Node) -> None:
        super().__init__(k, graph, result, anchor.output.shape)
        self.anchor = anchor
        nodes = [node for node in graph.nodes if isinstance(node.op, Pointwise)]
        self.cost = cost_of(nodes)
        self.add_operands([x for node in nodes for x in node.inputs])

    def store(self, at: Sequence[Index], span: Span, x: Vec) -> None:
        known = {self.anchor.output: x.splat(span.lanes)}
        self.result.store(at, span, self.compute(self.graph.outputs[0], at, span, known))

    def store_together(self, places: Sequence[Sequence[Index]], span: Span, xs: list[Vec]) -> None:
        """As one wide vector, whose parts hide each other's latency. Several must be whole."""
        if len(xs) == 1:
            return self.store(places[0], span, xs[0])
        assert span.count is None
        known = {
            x: concatenate([tensor.load(at, span) for at in places])
            for x, tensor in self.operands.items()
        }
        known[self.anchor.output] = wide = concatenate(xs)
        y = self.compute(self.graph.outputs[0], (), Span(wide.lanes), known)
        for at, first in zip(places, range(0, wide.lanes, span.lanes), strict=True):
            self.result.store(at, span, y.shuffle(range(first, first + span.lanes)))
