"""Makes one list of operators from a subgraph and those that it refers to.

A composite is replaced by its decomposition. A branch or a loop gets bodies of its own.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from ferrule.formats.limits import expect_nodes
from ferrule.formats.tflite.reader import Operator, Subgraph
from ferrule.formats.tflite.resources import handle_names, nested, resolve_resources
from ferrule.formats.tflite.spectral import split_complex
from ferrule.formats.tflite.stablehlo import BODIES, function_of
from ferrule.formats.tflite.table import on_stored
from ferrule.formats.tflite.tensors import Spec
from ferrule.ops import expect

MAX_NESTING = 16
ROLES = {
    "IF": ("then", "else"),
    "WHILE": ("cond", "body"),
    "STABLEHLO_COMPOSITE": ("decomposition",),
}

on_stored("STABLEHLO_COMPOSITE", takes_lists=True)(lambda *results: results)


def flatten(
    subgraph: Subgraph, subgraphs: Sequence[Subgraph]
) -> tuple[list[Operator], list[Operator]]:
    """The operators of every call, and those that give the variables their first values."""
    inliner = _Inliner(subgraphs)
    main = inliner.listed(subgraph.operators)
    calls = [op for op in nested(main) if op.kind == "CALL_ONCE"]
    once = {op.options.get("init_subgraph_index", -1) for op in calls}
    setup = inliner.listed([op for i in sorted(once) for op in inliner.subgraph(i).operators])
    resolve_resources(main + setup)
    return main, setup


def resources_of(subgraph: Subgraph, subgraphs: Sequence[Subgraph]) -> tuple[set[str], set[str]]:
    """The resource variables that a call uses, and those that it assigns to, bodies included."""
    operators = list(nested(_Inliner(subgraphs).listed(subgraph.operators)))
    names = {x: name.decode(errors="replace") for x, (_, name) in handle_names(operators).items()}
    assigned = [x for op in operators if op.kind == "ASSIGN_VARIABLE" for x in op.inputs]
    return set(names.values()), {names[x] for x in assigned if x in names}


def _index(call: Operator, role: str) -> int:
    return int(call.options.get(f"{role}_subgraph_index", -1))


@dataclass
class _Inliner:
    subgraphs: Sequence[Subgraph]
    sizes: dict[tuple[int, int], int] = field(default_factory=dict)  # by subgraph and depth

    def subgraph(self, index: int) -> Subgraph:
        expect(0 <= index < len(self.subgraphs), f"there is no subgraph {index}")
        return self.subgraphs[index]

    def listed(self, operators: Sequence[Operator]) -> list[Operator]:
        expect_nodes(self._size(operators, 0))
        return list(split_complex(self._inlined(operators)))

    def _size(self, operators: Sequence[Operator], depth: int) -> int:
        """How many operators there would be, without making them."""
        expect(depth <= MAX_NESTING, f"subgraphs nest more than {MAX_NESTING} deep")
        total = len(operators)
        for operator in operators:
            for role in ROLES.get(operator.kind, ()):
                if (key := (_index(operator, role), depth)) not in self.sizes:
                    self.sizes[key] = self._size(self.subgraph(key[0]).operators, depth + 1)
                total += self.sizes[key]
        return total

    def _inlined(self, operators: Sequence[Operator]) -> Iterator[Operator]:
        for operator in operators:
            if operator.kind == "STABLEHLO_COMPOSITE":
                body = self._instance(operator, "decomposition", [*filter(None, operator.inputs)])
                yield from self._inlined(body.operators)
                yield replace(operator, inputs=list(body.outputs), options={})
            elif operator.kind in BODIES:
                body = self.subgraph(operator.options.get(BODIES[operator.kind], -1))
                yield replace(operator, options=operator.options | {"function": function_of(body)})
            else:
                bodies = [self._body(operator, role) for role in ROLES.get(operator.kind, ())]
                yield replace(operator, bodies=bodies)

    def _body(self, call: Operator, role: str) -> Subgraph:
        body = self._instance(call, role)
        return body._replace(operators=self.listed(body.operators))

    def _instance(self, call: Operator, role: str, given: list[Spec] | None = None) -> Subgraph:
        """A copy of a subgraph, which reads `given` for its inputs."""
        body = self.subgraph(_index(call, role))
        copies = {x: replace(x, name=f"{call.name}/{x.name}") for x in body.tensors}
        if given is not None:
            expect(len(given) == len(body.inputs), f"node {call.name!r} does not match its {role}")
            copies.update(zip(body.inputs, given, strict=True))
        operators = [
            replace(
                operator,
                name=f"{call.name}/{operator.name}",
                inputs=[x and copies[x] for x in operator.inputs],
                outputs=[copies[x] for x in operator.outputs],
            )
            for operator in body.operators
        ]
        inputs, outputs = ([copies[x] for x in specs] for specs in (body.inputs, body.outputs))
        return Subgraph(list(copies.values()), inputs, outputs, operators)
