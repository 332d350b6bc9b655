"""The first stage of compiling: optimise a graph, select its kernels and schedule its steps."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ferrule.codegen import Target
from ferrule.compiler.schedule import schedule
from ferrule.compiler.steps import Launch, Step, flatten
from ferrule.graph import Graph, Node, Scope, Value
from ferrule.graph.constants import keeping_recent
from ferrule.ops.known import Measured
from ferrule.ops.regions import extract
from ferrule.passes import optimize


@dataclass(frozen=True)
class PlannedStage:
    """What runs before the next size that comes from data must be read."""

    graph: Graph
    reads: list[int]  # its inputs' numbers among the model's inputs and earlier stages' outputs
    steps: list[Step]
    measured: Measured | None = None  # its first output. The last stage gives the model's outputs.


@dataclass(frozen=True)
class Planned:
    graph: Graph
    target: Target
    scope: Scope
    stages: list[PlannedStage]

    @property
    def launches(self) -> list[Launch]:
        steps = (step for stage in self.stages for step in flatten(stage.steps))
        return [step for step in steps if isinstance(step, Launch)]


def plan(graph: Graph, target: Target, scope: Scope, measured: Sequence[Measured] = ()) -> Planned:
    parts = _split(graph, [measure.value for measure in measured])
    with keeping_recent():
        stages = [
            PlannedStage(part, reads, schedule(optimize(part, target), target, scope), measure)
            for (part, reads), measure in zip(parts, [*measured, None], strict=True)
        ]
    return Planned(graph, target, scope, stages)


def _split(graph: Graph, measured: Sequence[Value]) -> Iterator[tuple[Graph, list[int]]]:
    if not measured:
        yield graph, list(range(len(graph.inputs)))
        return
    readers = Graph(graph.inputs, [*measured, *graph.outputs]).readers
    numbers, count = {x: i for i, x in enumerate(graph.inputs)}, len(graph.inputs)
    done = set[Node]()
    for goal in [*measured, None]:
        outputs = list(graph.outputs) if goal is None else [goal]
        nodes = [node for node in Graph((), outputs).nodes if node not in done]
        done.update(nodes)
        if goal is not None:
            results = (y for node in nodes for y in node.outputs if y is not goal)
            outputs += [y for y in results if not done.issuperset(readers[y])]
        stage, inputs = extract(nodes, outputs, keep_sizes=True)
        yield stage, [numbers[x] for x in inputs]
        numbers |= {y: i for i, y in enumerate(outputs, count) if y not in numbers}
        count += len(outputs)
