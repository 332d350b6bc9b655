"""Noticing that a user's operator has changed, without importing the model again.

Any code that an operator calls may have changed, so the only sound test is what it builds. A stored
program lists each use of one, with a fingerprint of the nodes and the kernel that came of it. A
later process repeats just those calls.
"""

import pickle
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ferrule.codegen import Target
from ferrule.compiler.cache import digest
from ferrule.formats.custom import Use, UserOperator
from ferrule.graph import Array, Dim, DType, Graph, Node, Scope, Value, constant, placeholder
from ferrule.graph.dims import formula_of
from ferrule.graph.formulas import Formula, symbols_of
from ferrule.ops.custom import Custom
from ferrule.ops.known import Trace, tracing
from ferrule.ops.regions import Fused, extract
from ferrule.variants.symbols import Shapes

MOST_KEPT = 1024  # elements of a constant input. A larger one is replayed as a computed input.


class Rehearsing(Trace):
    def rehearse(self, x: Value) -> None:
        assert x.node
        _kernel_text(x.node)


@dataclass(frozen=True)
class Replay:
    """A use of an operator, as plain data."""

    name: str
    inputs: list[tuple[DType, list[Formula], Array | None] | None]
    attributes: dict[str, Any]
    examples: dict[str, int]

    def fingerprint(self, operators: Mapping[str, UserOperator]) -> str:
        scope, operator = Scope(), operators[self.name]
        for name, example in self.examples.items():
            scope.symbol(name, example)
        inputs = [x and _value(scope, *x) for x in self.inputs]
        with tracing(Rehearsing()):
            outputs = operator(inputs, self.attributes)
        graph = Graph([x for x in inputs if x is not None], outputs)
        constants = [x.constant.origin for x in graph.readers if x.constant]
        sizes = [x.sizes.tolist() for x in graph.readers if x.sizes is not None]
        nodes = list(map(_hidden, graph.nodes))
        parameters = list(operator.parameters)
        return digest(str(graph), constants, sizes, nodes, parameters, sorted(scope.guards))


Fingerprints = list[tuple[Replay, str]]


def fingerprints(uses: Sequence[Use], shapes: Shapes | None = None) -> Fingerprints | None:
    """None if a use cannot be repeated from plain data, or would store a measured size."""
    found: dict[bytes, tuple[Replay, str]] = {}
    try:
        for use in uses:
            replay = _replay(use)
            if shapes and not replay.examples.keys() <= {dim for shape in shapes for dim in shape}:
                return None
            if (key := pickle.dumps(replay)) not in found:
                found[key] = replay, replay.fingerprint({replay.name: use.operator})
    except Exception:  # a user's function may raise anything
        return None
    return list(found.values())


def _replay(use: Use) -> Replay:
    inputs: list[tuple[DType, list[Formula], Array | None] | None] = []
    examples: dict[str, int] = {}
    for x in use.inputs:
        if x is None:
            inputs.append(None)
            continue
        is_kept = x.constant and x.size <= MOST_KEPT
        inputs.append((x.dtype, list(map(formula_of, x.shape)), x.data if is_kept else None))
        for dim in (dim for dim in x.shape if not isinstance(dim, int)):
            examples |= {name: dim.scope.examples[name] for name in sorted(symbols_of(dim.formula))}
    return Replay(use.operator.name, inputs, use.attributes, examples)


def _value(scope: Scope, dtype: DType, shape: list[Formula], data: Array | None) -> Value:
    dims: list[Dim] = [scope.sym(dim) if symbols_of(dim) else dim[0][1] for dim in shape]
    return placeholder(dtype, dims, "x") if data is None else constant(data)


def _hidden(node: Node) -> object:
    """The parts of a node that printing its graph omits."""
    if not isinstance(op := node.op, Custom):
        return vars(op)
    with np.printoptions(threshold=1 << 62, floatmode="unique"):
        return repr(op.reference), op.kernel and _kernel_text(node)


def _kernel_text(node: Node) -> str:
    from ferrule import kernels

    op, result = Fused(extract([node], node.outputs)[0]), placeholder(*node.output.type)
    layouts = {x: kernels.Layout.dense(x.shape) for x in (*op.body.inputs, result)}
    target = Target.named("x86-64-v3")
    return kernels.emit(op, kernels.select(op, target), result, layouts, target).finish()[1]
