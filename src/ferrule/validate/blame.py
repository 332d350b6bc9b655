"""Finding the pass that changes a model's answer, by running its graphs on the reference kernels.

A pass may round floats differently, and a later quantization can make much of that. So it is
blamed only for a change well past what rounding errors in the nodes that it rewrote would cause.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ferrule import passes, progress
from ferrule.codegen import Target
from ferrule.errors import FerruleError
from ferrule.graph import Array, Graph, Node, Op, Type, Value, apply, apply_many
from ferrule.ops.control import Control
from ferrule.ops.regions import Fused, extract
from ferrule.validate.distances import relative_error

SHAKE = 4  # roundings, given to each rewritten node
MARGIN = 4  # times the change that those cause
SCHEDULE = "schedule"  # lays out memory after the passes, and is judged like one


@dataclass(frozen=True)
class Culprit:
    """A pass, and a few nodes that it gets wrong on these inputs."""

    name: str
    fault: str
    graph: Graph | None = None
    arrays: Sequence[Array] = ()

    @property
    def sources(self) -> list[str]:
        nodes = self.graph.nodes if self.graph else []
        return list(dict.fromkeys(source for node in nodes for source in node.sources))


def disagreement(
    actual: Sequence[Array], expected: Sequence[Array], shaken: Sequence[Sequence[Array]] = ()
) -> str | None:
    """Floats must keep three quarters of their digits, and integers all, but for shaking."""
    for i, (a, b) in enumerate(zip(actual, expected, strict=True)):
        if (a.dtype, a.shape) != (b.dtype, b.shape):
            return f"{Type(b.dtype, b.shape)} turns into {Type(a.dtype, a.shape)}"
        allowed = float(np.finfo(b.dtype).eps) ** 0.75 if b.dtype.kind == "f" else 0
        allowed += MARGIN * max((relative_error(run[i], b) for run in shaken), default=0)
        if (error := relative_error(a, b)) > allowed:
            return f"a result moves by {error:.2g} of its largest element, past {allowed:.2g}"
    return None


def find_culprit(
    graph: Graph, arrays: Sequence[Array], target: Target, outputs: Sequence[Array] | None
) -> Culprit | None:
    """`outputs` are the compiled program's, when every step gives its reference's result."""
    expected = graph.evaluate(arrays)
    for name, run in progress.track("Checking passes", list(passes.pipeline(target).items())):
        if fault := fault_of(run, graph, arrays, expected):
            part, inputs = _narrowed(run, graph, arrays)
            return Culprit(name, fault_of(run, part, inputs) or fault, part, inputs)
        if (after := run(graph)).outputs != graph.outputs:
            graph, expected = after, after.evaluate(arrays)
    fault = disagreement(outputs, expected) if outputs is not None else None
    return Culprit(SCHEDULE, fault) if fault else None


def fault_of(
    run: passes.Pass, graph: Graph, arrays: Sequence[Array], expected: Sequence[Array] = ()
) -> str | None:
    expected = expected or graph.evaluate(arrays)
    try:
        if (after := run(graph)).outputs == graph.outputs:
            return None
        after.verify()
        actual = after.evaluate(arrays)
    except MemoryError:
        raise
    except Exception as error:
        return f"it leads to {error!r}"
    if not disagreement(actual, expected):
        return None
    kept = {_signature(node) for node in _all_nodes(after)}
    try:
        shaken = [_shaken(graph, kept, sign).evaluate(arrays) for sign in (-1, 1)]
    except FerruleError:  # rounding alone can make this run fail
        shaken = []
    return disagreement(actual, expected, shaken)


@dataclass(frozen=True)
class Shake(Op):
    """Of the two signs, one moves any given element towards the nearest rounding boundary."""

    sign: int

    def infer(self, x: Value) -> Type:
        return x.type

    def evaluate(self, x: Array) -> Array:
        signs = np.random.default_rng(0).choice([-self.sign, self.sign], x.shape)
        return np.asarray(x * (1 + signs * SHAKE * float(np.finfo(x.dtype).eps)), x.dtype)


def _shaken(graph: Graph, kept: set[str], sign: int) -> Graph:
    def rule(node: Node, inputs: tuple[Value, ...]) -> Value | tuple[Value, ...] | None:
        if isinstance(op := node.op, Control):
            return apply_many(op.with_bodies(lambda body: _shaken(body, kept, sign)), *inputs)
        if op.rounds and node.output.dtype.kind == "f" and _signature(node) not in kept:
            return apply(Shake(sign), apply(op, *inputs))
        return None

    return graph.rewrite(rule)


def _signature(node: Node) -> str:
    """What stays the same when a pass only copies a node."""
    return str((node.op.name, node.op, node.sources, [x.type for x in node.inputs]))


def _all_nodes(graph: Graph) -> Iterator[Node]:
    for node in graph.nodes:
        yield node
        if isinstance(node.op, Fused):
            yield from node.op.body.nodes
        for body in node.op.bodies if isinstance(node.op, Control) else ():
            yield from _all_nodes(body)


def _narrowed(run: passes.Pass, graph: Graph, arrays: Sequence[Array]) -> tuple[Graph, list[Array]]:
    """A short stretch of the graph's nodes that still shows the fault, and its inputs."""
    known = dict(zip(graph.inputs, arrays, strict=True))
    graph.evaluate_into(known)

    def stretch(start: int, end: int) -> tuple[Graph, list[Array]]:
        inside = set(nodes := graph.nodes[start:end])
        results = (y for node in nodes for y in node.outputs)
        part, read = extract(nodes, [y for y in results if not inside.issuperset(graph.readers[y])])
        return part, [known[x] for x in read]

    end = _bisect(len(graph.nodes), 0, lambda end: fault_of(run, *stretch(0, end)))
    start = _bisect(0, end, lambda start: fault_of(run, *stretch(start, end)))
    return stretch(start, end)


def _bisect(failing: int, passing: int, fails: Callable[[int], object]) -> int:
    """A number that fails, next to one that passes."""
    while abs(failing - passing) > 1:
        middle = (failing + passing) // 2
        failing, passing = (middle, passing) if fails(middle) else (failing, middle)
    return failing
