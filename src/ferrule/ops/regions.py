"""Parts of a graph as graphs of their own."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ferrule.graph import (
    Array,
    Fusion,
    Graph,
    Halves,
    Node,
    Op,
    Type,
    Value,
    apply_many,
    origin,
    placeholder,
)


@dataclass(frozen=True)
class Fused(Op):
    """Nodes that run as one kernel: pointwise ones around reductions, or after one other node.

    That other node is the *anchor*. Attention has two.
    """

    body: Graph = field(repr=False)
    folds = False  # its nodes were already folded where possible
    halves = Halves.KEEPS

    @property
    def name(self) -> str:
        return "+".join(node.op.name for node in self.body.nodes)

    @property
    def anchors(self) -> list[Node]:
        return [n for n in self.body.nodes if n.op.fusion not in (Fusion.POINTWISE, Fusion.ROW)]

    @property
    def anchor(self) -> Node | None:
        """The node, if any, whose kernel runs the later ones as its epilogue."""
        return anchors[-1] if (anchors := self.anchors) else None

    def infer(self, *inputs: Value) -> list[Type]:
        return [x.type for x in self.body.outputs]

    def evaluate(self, *inputs: Array) -> list[Array]:
        return self.body.evaluate(inputs)


def extract(
    nodes: Sequence[Node],
    outputs: Sequence[Value],
    inputs: Sequence[Value] = (),
    *,
    keep_sizes: bool = False,
    measures: Sequence[Value] = (),
) -> tuple[Graph, list[Value]]:
    """Copy `nodes` into a graph of their own, and list the outer values that they read.

    Those become its last inputs. Constants stay constants, for kernels to pack or compile in.
    """
    inner = {x: x for x in inputs}
    captured: list[Value] = []

    def inside(x: Value) -> Value:
        if x not in inner and not x.constant and not (keep_sizes and x.sizes is not None):
            captured.append(x)
            inner[x] = placeholder(*x.type)
        return inner.get(x, x)

    for node in nodes:
        with origin(*node.sources):
            copies = apply_many(node.op, *map(inside, node.inputs))
        inner.update(zip(node.outputs, copies, strict=True))
    results = [inside(x) for x in outputs]
    arguments = [*inputs, *(inner[x] for x in captured)]
    return Graph(arguments, results, [inner[x] for x in measures]), captured
