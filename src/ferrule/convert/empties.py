"""Whether a graph that was built for tensors with elements also serves empty ones.

Its guards say no, since primitives take shortcuts there. ONNX's operators need none. But a model
may have a branch of its own for an empty tensor, so this compares the answers.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import reduce

import numpy as np

from ferrule.errors import FerruleError
from ferrule.graph import Array, Graph, Scope, Sym, Value, hint
from ferrule.ops.known import Trace
from ferrule.ops.reductions import Reduce
from ferrule.ops.views import Reshape
from ferrule.variants import Shapes, Tracer

SOME = 2  # stands in for a count that is zero on the sample inputs


def serves_empty_input(
    tracer: Tracer, graph: Graph, scope: Scope, arrays: Sequence[Array], symbol: str
) -> bool:
    def cut(x: Value, array: Array) -> Array:
        axes = (i for i, dim in enumerate(x.shape) if isinstance(dim, Sym) and repr(dim) == symbol)
        return reduce(lambda array, axis: np.take(array, [], axis), axes, array)

    empty = list(map(cut, graph.inputs, arrays))
    try:
        expected = tracer.trace(empty)[0].evaluate(empty)
    except FerruleError:
        return True  # the model has no answer to differ from
    return _agrees(graph, scope, {symbol: 0}, empty, expected)


def with_any_counts(
    tracer: Tracer, graph: Graph, trace: Trace, arrays: Sequence[Array], shapes: Shapes
) -> tuple[Graph, Trace, list[str]]:
    """A graph for any number of boxes found, say, and the counts that it lets be zero.

    Made-up inputs often find none, and a graph for that case alone would be of no use.
    """
    counts = [names[0] for x, names in trace.measured if _is_count(x)]
    if not counts:
        return graph, trace, []
    assert trace.scope
    examples = trace.scope.examples

    def seen(count: Callable[[int], int]) -> list[list[int]]:
        return [
            [count(examples[n]) if n in counts else _sign(n) * examples[n] for n in names]
            for _, names in trace.measured
        ]

    with suppress(FerruleError):
        general, its_trace = graph, trace
        if not all(examples[name] for name in counts):
            general, its_trace = tracer.trace(arrays, shapes, seen(lambda n: n or SOME))
        assert its_trace.scope
        is_alike = [n for _, n in its_trace.measured] == [n for _, n in trace.measured]
        expected = tracer.trace(arrays, None, seen(lambda n: 0))[0].evaluate(arrays)
        zeros = dict.fromkeys(counts, 0)
        if is_alike and _agrees(general, its_trace.scope, zeros, arrays, expected):
            return general, its_trace, counts
    return graph, trace, []


def _sign(symbol: str) -> int:
    return -1 if symbol.startswith("-") else 1


def _is_count(x: Value) -> bool:
    x = x.operands[0] if isinstance(x.op, Reshape) else x
    if not isinstance(x.op, Reduce) or x.op.function != "add" or hint(x.size) != 1:
        return False
    return [flags.dtype for flags in x.operands[0].operands] == [bool]


def _agrees(
    graph: Graph,
    scope: Scope,
    sizes: Mapping[str, int],
    arrays: Sequence[Array],
    expected: Sequence[Array],
) -> bool:
    """Whether the graph, at these sizes, gives what one built for just them gave."""
    saved = scope.examples, scope.guards
    scope.examples, scope.guards = {**scope.examples, **sizes}, set()
    try:
        pairs = zip(graph.evaluate(arrays), expected, strict=True)
        return all(np.array_equal(a, b, equal_nan=True) for a, b in pairs)
    except (FerruleError, ArithmeticError, IndexError, ValueError):
        return False
    finally:
        scope.examples, scope.guards = saved
