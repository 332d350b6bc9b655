"""A whole graph: its order, and how to rewrite, run, verify and print it."""

from __future__ import annotations

import dataclasses
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from functools import cached_property

import numpy as np

from ferrule.errors import blame, compiling
from ferrule.graph.dims import hint
from ferrule.graph.primitive import compute
from ferrule.graph.types import Array, Type
from ferrule.graph.values import Node, Value, apply_many, current_sources, origin

KEPT_RESULTS, KEPT_BYTES = 4, 1 << 23

# A rule sees the old node and its rewritten inputs. It returns a replacement, or None to keep it.
Rule = Callable[[Node, tuple[Value, ...]], Value | tuple[Value, ...] | None]


class Graph:
    def __init__(
        self, inputs: Iterable[Value], outputs: Iterable[Value], measures: Iterable[Value] = ()
    ) -> None:
        """`measures` give symbols their values, so they are computed first, in this order."""
        self.inputs, self.outputs, self.measures = tuple(inputs), tuple(outputs), tuple(measures)

    @cached_property
    def nodes(self) -> list[Node]:
        """The nodes that the outputs need, producers first."""
        done: dict[Node, None] = {}
        stack = [x.node for x in reversed(self.measures + self.outputs) if x.node]
        while stack:  # not recursive: real graphs are deeper than Python's stack
            waiting = [x.node for x in stack[-1].inputs if x.node and x.node not in done]
            if waiting:
                stack.extend(reversed(waiting))
            else:
                done[stack.pop()] = None
        return list(done)

    @cached_property
    def readers(self) -> dict[Value, list[Node | None]]:
        """The nodes that read each value, with None for each graph output that it is."""
        readers: dict[Value, list[Node | None]] = defaultdict(list)
        for node in self.nodes:
            for x in dict.fromkeys(node.inputs):
                readers[x].append(node)
        for x in self.measures + self.outputs:
            readers[x].append(None)
        return readers

    def rewrite(self, rule: Rule) -> Graph:
        """A new graph in which `rule` has been offered every node, producers first."""
        new: dict[Value, Value] = {}
        with origin(), compiling(lambda: describe(current_sources.get())):
            for node in self.nodes:
                inputs = tuple([new.get(x, x) for x in node.inputs]) if new else node.inputs
                current_sources.set(node.sources)
                results = rule(node, inputs)
                if results is None and inputs != node.inputs:
                    results = apply_many(node.op, *inputs)
                if results is not None:
                    listed = results if isinstance(results, tuple) else (results,)
                    new.update(zip(node.outputs, listed, strict=True))
        return self.replaced(new)

    def replaced(self, new: Mapping[Value, Value]) -> Graph:
        """With these values in place of its outputs."""
        ends = ([new.get(x, x) for x in values] for values in (self.outputs, self.measures))
        return Graph(self.inputs, *ends) if new else self

    def evaluate(self, arrays: Sequence[Array]) -> list[Array]:
        """Run on the reference kernels. Results may be views of inputs or constants."""
        live = dict(zip(self.inputs, arrays, strict=True))
        unread = Counter({x: len(readers) for x, readers in self.readers.items()})
        for node in self.nodes:
            _run(node, live)
            for x in set(node.inputs):
                unread[x] -= 1
                if not unread[x]:
                    live.pop(x, None)
        return [_read(x, live) for x in self.outputs]

    def evaluate_into(self, known: dict[Value, Array]) -> list[Array]:
        """As `evaluate`, but starting from whatever is known, and adding to that.

        Later evaluations tend to go on from recent results, so only old ones are freed.
        """
        nodes = self.unknown_nodes(known)
        unread = Counter(x for node in nodes for x in set(node.inputs)) + Counter(self.outputs)
        spent, held, largest = deque[Value](), 0, 0
        for node in nodes:
            _run(node, known)
            unread.subtract(set(node.inputs))
            for x in (x for x in set(node.inputs) if x.node and not unread[x]):
                spent.append(x)
                held, largest = held + known[x].nbytes, max(largest, known[x].nbytes)
            while held > max(KEPT_RESULTS * largest, KEPT_BYTES):
                held -= known.pop(spent.popleft()).nbytes
        return [_read(x, known) for x in self.outputs]

    def unknown_nodes(self, known: Container[Value]) -> list[Node]:
        """The nodes that must run, when these values need not be computed."""
        needed, nodes = {x for x in self.outputs if x not in known}, []
        for node in reversed(self.nodes):
            if not needed.isdisjoint(node.outputs):
                needed.update(x for x in node.inputs if x not in known)
                nodes.append(node)
        return nodes[::-1]

    def verify(self, like: Graph | None = None) -> None:
        """Check what every pass must keep true. A failure here is a bug in Ferrule."""
        inputs = set(self.inputs)
        for x in self.readers:
            assert not x.is_input or x in inputs, f"{x} is not an input of the graph"
        for node in self.nodes:
            inferred = node.op.infer(*node.inputs)
            types = inferred if isinstance(inferred, list) else [inferred]
            assert example_types(types) == example_types(x.type for x in node.outputs), node.op
        ours, theirs = (example_types(x.type for x in g.outputs) for g in (self, like or self))
        assert ours == theirs, f"outputs of {theirs} have become {ours}"

    def __str__(self) -> str:
        names = {x: f"%{i}" for i, x in enumerate(self.inputs)}
        lines = [f"{names[x]}: {x.type} = input {x.name!r}" for x in self.inputs]

        def show(x: Value) -> str:
            if x in names:
                return names[x]
            if x.is_input or x.size > 4:
                return str(x.type)
            return str(np.ravel(_read(x, {}) if x.sizes is None else x.sizes).tolist())

        for node in self.nodes:
            names.update({x: f"%{len(names) + i}" for i, x in enumerate(node.outputs)})
            results = ", ".join(f"{names[x]}: {x.type}" for x in node.outputs)
            arguments = [*map(show, node.inputs), *_attributes(node)]
            lines.append(f"{results} = {node.op.name}({', '.join(arguments)})")
        return "\n".join([*lines, f"return {', '.join(map(show, self.outputs))}"])


def _read(x: Value, known: dict[Value, Array]) -> Array:
    if x.sizes is not None:
        return x.sizes.astype(x.dtype)
    return x.constant.read() if x.constant else known[x]


def _run(node: Node, known: dict[Value, Array]) -> None:
    with blame(describe(node.sources)):
        results = compute(node.op, *(_read(x, known) for x in node.inputs))
    known.update(zip(node.outputs, results, strict=True))


def describe(sources: Sequence[str]) -> str:
    """How an error message refers to the nodes of a model file."""
    return f"node {', '.join(map(repr, sources))}" if sources else "unnamed node"


def example_types(types: Iterable[Type]) -> list[Type]:
    return [Type(dtype, tuple(map(hint, shape))) for dtype, shape in types]


def _attributes(node: Node) -> list[str]:
    fields = dataclasses.fields(node.op)  # type: ignore[arg-type]
    return [f"{field.name}={getattr(node.op, field.name)}" for field in fields if field.repr]
