"""Cutting a graph wherever a size computed from data must be read before it can go on."""

from collections.abc import Iterator, Sequence

from ferrule.graph import Graph, Node, Value
from ferrule.ops.regions import extract


def split(graph: Graph, measured: Sequence[Value]) -> Iterator[tuple[Graph, list[int]]]:
    """Each stage, with its inputs' numbers among the graph's inputs and earlier stages' outputs.

    A stage's first output is its measured tensor. The last stage gives the graph's outputs.
    """
    if not measured:
        yield graph, list(range(len(graph.inputs)))
        return
    readers = Graph(graph.inputs, [*measured, *graph.outputs]).readers
    values, done = list(graph.inputs), set[Node]()
    for goal in [*measured, None]:
        outputs = list(graph.outputs) if goal is None else [goal]
        nodes = [node for node in Graph((), outputs).nodes if node not in done]
        done.update(nodes)
        if goal is not None:
            results = (y for node in nodes for y in node.outputs if y is not goal)
            outputs += [y for y in results if not done.issuperset(readers[y])]
        stage, inputs = extract(nodes, outputs, keep_sizes=True)
        yield stage, [values.index(x) for x in inputs]
        values += outputs
