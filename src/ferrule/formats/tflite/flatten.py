"""Makes one list of operators from a subgraph and those that it refers to.

A composite is replaced by its decomposition, and a resource by a variable tensor.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

from ferrule.formats.tflite.reader import Operator, Subgraph
from ferrule.formats.tflite.table import on_stored
from ferrule.formats.tflite.tensors import Spec
from ferrule.ops import expect

MAX_NESTING = 16
MAX_OPERATORS = 200_000

on_stored("STABLEHLO_COMPOSITE")(lambda *results: results)
on_stored("READ_VARIABLE")(lambda variable: variable)
on_stored("ASSIGN_VARIABLE", updates=[0])(lambda variable, x: x)


def flatten(
    subgraph: Subgraph, subgraphs: Sequence[Subgraph]
) -> tuple[list[Operator], list[Operator]]:
    """The operators of every call, and those that give the variables their first values."""
    main = _limited(_inlined(subgraph.operators, subgraphs))
    once = {op.options.get("init_subgraph_index", -1) for op in main if op.kind == "CALL_ONCE"}
    first = [op for index in sorted(once) for op in _subgraph(subgraphs, index).operators]
    setup = _limited(_inlined(first, subgraphs))
    _resolve_resources(main + setup)
    return main, setup


def _limited(operators: Iterator[Operator]) -> list[Operator]:
    listed = list(islice(operators, MAX_OPERATORS + 1))
    expect(len(listed) <= MAX_OPERATORS, f"the model has more than {MAX_OPERATORS} operators")
    return listed


def _subgraph(subgraphs: Sequence[Subgraph], index: int) -> Subgraph:
    expect(0 <= index < len(subgraphs), f"there is no subgraph {index}")
    return subgraphs[index]


def _inlined(
    operators: Sequence[Operator], subgraphs: Sequence[Subgraph], depth: int = 0
) -> Iterator[Operator]:
    expect(depth <= MAX_NESTING, f"composite operators nest more than {MAX_NESTING} deep")
    for operator in operators:
        if operator.kind == "STABLEHLO_COMPOSITE":
            body = _subgraph(subgraphs, operator.options.get("decomposition_subgraph_index", -1))
            inside, results = _instance(operator, body)
            yield from _inlined(inside, subgraphs, depth + 1)
            yield replace(operator, inputs=list(results), options={})
        else:
            yield replace(operator)


def _instance(call: Operator, body: Subgraph) -> tuple[list[Operator], list[Spec]]:
    """A copy of the body that reads the call's inputs, and the tensors that it returns."""
    given = list(filter(None, call.inputs))
    expect(len(given) == len(body.inputs), f"node {call.name!r} does not match its decomposition")
    copies = {x: replace(x, name=f"{call.name}/{x.name}") for x in body.tensors}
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
    return operators, [copies[x] for x in body.outputs]


def _resolve_resources(operators: list[Operator]) -> None:
    """Handles with one name are one variable, of the type that is first read or assigned."""
    names = {
        handle: (op.options.get("container") or b"", op.options.get("shared_name") or b"")
        for op in operators
        if op.kind == "VAR_HANDLE"
        for handle in op.outputs
    }
    variables: dict[tuple[bytes, bytes], Spec] = {}
    for operator in operators:
        if operator.kind in ("READ_VARIABLE", "ASSIGN_VARIABLE"):
            tensors = list(filter(None, [*operator.inputs, *operator.outputs]))
            if len(tensors) == 2 and tensors[0] in names:
                handle, contents = tensors
                variable = replace(contents, name=handle.name, data=None, is_variable=True)
                variable = variables.setdefault(names[handle], variable)
                operator.inputs = [variable, *operator.inputs[1:]]
