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
from ferrule.ops.reductions import Reduce
from ferrule.ops.views import Reshape
from ferrule.variants.measuring import Policy
from ferrule.variants.tracing import Traced, Tracer

# ONNX's loops have no sizes of their own for the writer to refer to.
GENERAL = Policy(is_general=True, has_inner=False, takes_settings=True)
EXACT = Policy(is_general=False, has_inner=False, takes_settings=True)
SOME = 2  # stands in for a count that is zero on the sample inputs


def serves_empty_input(
    tracer: Tracer, graph: Graph, scope: Scope, arrays: Sequence[Array], symbol: str
) -> bool:
    def cut(x: Value, array: Array) -> Array:
        axes = (i for i, dim in enumerate(x.shape) if isinstance(dim, Sym) and repr(dim) == symbol)
        return reduce(lambda array, axis: np.take(array, [], axis), axes, array)

    empty = list(map(cut, graph.inputs, arrays))
    try:
        expected = tracer.trace(empty, EXACT).evaluate(empty)
    except FerruleError:
        return True  # the model has no answer to differ from
    return _agrees(graph, scope, {symbol: 0}, empty, expected)


def with_any_counts(
    tracer: Tracer, trace: Traced, arrays: Sequence[Array]
) -> tuple[Traced, list[str]]:
    """A graph for any number of boxes found, say, and the counts that it lets be zero.

    Made-up inputs often find none, and a graph for that case alone would be of no use.
    """
    counts = [each.symbols[0] for each in trace.measured if _is_count(each.value)]
    if not counts:
        return trace, []
    examples = trace.scope.examples

    def seen(count: Callable[[int], int]) -> list[list[int]]:
        signed = (zip(each.symbols, each.signs, strict=True) for each in trace.measured)
        return [
            [count(examples[n]) if n in counts else sign * examples[n] for n, sign in pairs]
            for pairs in signed
        ]

    with suppress(FerruleError):
        general = trace
        if not all(examples[name] for name in counts):
            general = tracer.trace(arrays, GENERAL, trace.shapes, seen(lambda n: n or SOME))
        ours, theirs = ([(m.symbols, m.signs) for m in t.measured] for t in (trace, general))
        expected = tracer.trace(arrays, EXACT, None, seen(lambda n: 0)).evaluate(arrays)
        zeros = dict.fromkeys(counts, 0)
        if ours == theirs and _agrees(general.graph, general.scope, zeros, arrays, expected):
            return general, counts
    return trace, []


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
    with scope.evaluating(), suppress(FerruleError, ArithmeticError, IndexError, ValueError):
        scope.examples.update(sizes)
        pairs = zip(graph.evaluate(arrays), expected, strict=True)
        return all(np.array_equal(a, b, equal_nan=True) for a, b in pairs)
    return False
