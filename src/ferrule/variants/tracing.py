"""Building a model's graph for a call."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import chain

from ferrule.errors import NO_MEMORY, FerruleError
from ferrule.formats import Source
from ferrule.formats.custom import Use, recording_uses
from ferrule.graph import Array, Graph, Scope, Sym, constant
from ferrule.graph.constants import keeping_recent
from ferrule.graph.dims import formula_of
from ferrule.graph.formulas import Irregular, evaluate
from ferrule.ops.caches import Splice
from ferrule.ops.control import all_nodes
from ferrule.ops.elementwise import Cast
from ferrule.ops.halves import widened
from ferrule.ops.known import Measured, NeedsValues, tracing
from ferrule.ops.movement import Concat
from ferrule.ops.products import Conv, MatMul
from ferrule.passes.quantization import lower_quantization
from ferrule.variants.measuring import NATIVE, CallTrace, Policy
from ferrule.variants.symbols import Shapes, declare, equated

FEW_ELEMENTS = 4096  # in a mean tensor, for one example
MOST_DECIDING_ELEMENTS = 1024  # in an input whose contents are compiled in


@dataclass(frozen=True)
class Traced:
    graph: Graph
    scope: Scope
    shapes: Shapes  # of the inputs
    measured: list[Measured]
    contents: dict[int, Array]  # of the inputs that are compiled in
    uses: list[Use]  # of custom operators

    @property
    def is_private(self) -> bool:
        """Whether numbers from the call's inputs are in the graph."""
        measured = (name for measure in self.measured for name in measure.symbols)
        return bool(self.contents) or not self.scope.fixed.isdisjoint(measured)

    def evaluate(self, arrays: Sequence[Array]) -> list[Array]:
        """On the reference kernels. With inner symbols, only one thread may do so at a time."""
        if not self.scope.inner:
            return self.graph.evaluate(arrays)
        with self.scope.evaluating():
            return self.graph.evaluate(arrays)


class Tracer:
    def __init__(
        self,
        source: Callable[[], Source],
        names: Sequence[str],
        lower: Callable[[Graph], Graph] = lower_quantization,
    ) -> None:
        self._source, self._names, self._lower = source, names, lower
        self._ready: Traced | None = None  # from `without_contents`, for the first call

    def without_contents(self, arrays: Sequence[Array]) -> Traced | None:
        """The graph for any inputs of these types and shapes, unless their contents matter."""
        self._ready = None
        with suppress(NeedsValues, MemoryError):
            trace = CallTrace(NATIVE, Scope(), None)
            self._ready = self._build(arrays, _own_shapes(arrays), trace, {})
        return self._ready

    def trace(
        self,
        arrays: Sequence[Array],
        policy: Policy,
        shapes: Shapes | None = None,
        seen: Sequence[list[int]] = (),
        *,
        may_guess: bool = False,
        attempts: list[CallTrace] | None = None,
    ) -> Traced:
        """`shapes` are the arrays' own by default. `seen` overrules the first measurements.

        `attempts` gathers each try, even if tracing fails. The next takes on its guards on inputs.
        """
        shapes, attempts = shapes or _own_shapes(arrays), [] if attempts is None else attempts
        ready, self._ready = self._ready, None
        if ready and ready.shapes == shapes and (policy.has_inner or not ready.scope.inner):
            attempts.append(CallTrace(policy, ready.scope, None))
            return ready
        contents: dict[int, Array] = {}
        while True:
            trace = CallTrace(policy, Scope(), {}, seen, may_guess)
            trace.scope.guards |= attempts[-1].guards_on_inputs if attempts else set()
            attempts.append(trace)
            try:
                return self._build(arrays, shapes, trace, contents)
            except NeedsValues as needs:
                contents |= self._asked_for(needs, arrays)
            except (FerruleError, Irregular) as error:
                if trace.has_guessed:
                    may_guess = False
                    attempts.pop()
                elif isinstance(error, Irregular):
                    policy = replace(policy, has_inner=False)
                else:
                    raise
            except MemoryError as error:  # an example is worked out by the reference kernels
                raise FerruleError(f"{NO_MEMORY}: {error}") from error

    def general(
        self,
        arrays: Sequence[Array],
        policy: Policy,
        shapes: Shapes,
        seen: Sequence[list[int]] = (),
        *,
        may_guess: bool = False,
        attempts: list[CallTrace] | None = None,
    ) -> Traced:
        """As `trace`; and again if sizes turn out equal, since one symbol fuses better than two."""
        attempts = [] if attempts is None else attempts
        traced = self.trace(arrays, policy, shapes, seen, may_guess=may_guess, attempts=attempts)
        _single_out_one_token(traced.graph)
        _single_out_one_example(traced.graph, shapes, equated(shapes, traced.scope))
        if (fewer := equated(shapes, traced.scope)) == shapes:
            return traced
        traced = self.trace(arrays, policy, fewer, seen, may_guess=may_guess, attempts=attempts)
        declare(self._names, arrays, shapes, traced.scope)  # the first trace's guards name them all
        return replace(traced, shapes=shapes)

    def _build(
        self, arrays: Sequence[Array], shapes: Shapes, trace: CallTrace, contents: dict[int, Array]
    ) -> Traced:
        inputs = declare(self._names, arrays, shapes, trace.scope)
        if trace.examples is not None:
            trace.examples.update(zip(inputs, arrays, strict=True))
        feeds = {x.name: x for x in inputs}
        for i, array in contents.items():
            shape = [int(dim) for dim in inputs[i].shape]  # the contents fix the shape too
            feeds[self._names[i]] = constant(array.reshape(shape))
        with tracing(trace), recording_uses() as uses, keeping_recent():
            outputs = self._source().build(feeds)
            graph = self._lower(Graph(inputs, outputs, [each.value for each in trace.measured]))
        measured = [
            replace(m, value=x) for m, x in zip(trace.measured, graph.measures, strict=True)
        ]
        return Traced(Graph(inputs, graph.outputs), trace.scope, shapes, measured, contents, uses)

    def _asked_for(self, needs: NeedsValues, arrays: Sequence[Array]) -> dict[int, Array]:
        asked = [self._names.index(name) for name in needs.names]
        if any(arrays[i].size > MOST_DECIDING_ELEMENTS for i in asked):
            limit = f"which may have at most {MOST_DECIDING_ELEMENTS} elements each"
            raise FerruleError(f"{needs}, {limit}") from None
        return {i: arrays[i].copy() for i in asked}


def _single_out_one_token(graph: Graph) -> None:
    """A decoder spends most of its calls on one token of each text, so those get a variant."""
    for y in map(widened, graph.outputs):
        if y.rank == 4 and (y.op == Concat(2) or isinstance(y.op, Splice)):
            past, tokens = y.operands[0], y.operands[1].shape[2]
            past = past.operands[0] if isinstance(past.op, Cast) else past
            if past.is_input and isinstance(past.shape[2], Sym):
                bool(tokens == 1)  # a guard, which `equated` acts on
                return


def _single_out_one_example(graph: Graph, shapes: Shapes, fewer: Shapes) -> None:
    """Give a batch of one a variant of its own, where that gains the most for a second compile."""
    firsts = (x.shape[0] for x in graph.inputs if x.rank > 1)
    nodes = list(all_nodes(graph))
    has_products = any(isinstance(node.op, Conv | MatMul) for node in nodes)
    if not isinstance(batch := next(firsts, 0), Sym) or not has_products:
        return
    stand_ins = dict(zip(chain(*shapes), chain(*fewer), strict=True))
    batches = {dim for dim, other in stand_ins.items() if other == stand_ins.get(str(batch))}
    # With no other symbol, every size becomes a constant.
    is_alone = all(isinstance(other, int) or dim in batches for dim, other in stand_ins.items())
    # Code for any batch works on several rows at once, and would repeat a small model's only one.
    sizes = batch.scope.typical | {str(dim): 1 for dim in batches}
    counts = Counter(formula_of(node.outputs[0].size) for node in nodes)
    with suppress(ZeroDivisionError):
        elements = sum(n * evaluate(formula, sizes) for formula, n in counts.items())
        if is_alone or elements < FEW_ELEMENTS * len(nodes):
            bool(batch == 1)  # a guard, which `equated` acts on


def _own_shapes(arrays: Sequence[Array]) -> Shapes:
    return [list(array.shape) for array in arrays]
