"""Replaces resources by variable tensors, which branches and loops then take and return."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ferrule.formats.tflite.reader import Operator
from ferrule.formats.tflite.table import on_stored
from ferrule.formats.tflite.tensors import Spec
from ferrule.ops import expect

Names = dict[Spec, tuple[bytes, bytes]]  # each handle's container and shared name
TABLE, FIND = "FlexHashTableV2", "FlexLookupTableFindV2"
FILLS = ("FlexLookupTableImportV2", "FlexInitializeTableV2")

on_stored("READ_VARIABLE")(lambda variable: variable)
on_stored("ASSIGN_VARIABLE", updates=[0])(lambda variable, x: x)


def nested(operators: Sequence[Operator]) -> Iterator[Operator]:
    """The operators, each followed by those of its bodies."""
    for operator in operators:
        yield operator
        for body in operator.bodies:
            yield from nested(body.operators)


def resolve_resources(operators: list[Operator]) -> None:
    """Handles with one name are one variable, of the type that is first read or assigned."""
    everything = list(nested(operators))
    names = handle_names(everything)
    variables: dict[tuple[bytes, bytes], Spec] = {}
    for operator in everything:
        if operator.kind in ("READ_VARIABLE", "ASSIGN_VARIABLE"):
            tensors = list(filter(None, [*operator.inputs, *operator.outputs]))
            if len(tensors) == 2 and tensors[0] in names:
                handle, contents = tensors
                variable = replace(contents, name=handle.name, stored=None, is_variable=True)
                variable = variables.setdefault(names[handle], variable)
                operator.inputs = [variable, *operator.inputs[1:]]
    _resolve_tables(everything, names)
    for operator in reversed(everything):  # inner ones first
        if operator.bodies:
            _pass_variables(operator, names)


def _resolve_tables(operators: list[Operator], names: Names) -> None:
    """A look-up gets the constant keys and values of its table, in place of the handle."""
    contents: dict[tuple[bytes, bytes], list[Spec | None]] = {}
    for op in operators:
        if op.kind in FILLS and op.inputs and op.inputs[0] in names:
            is_fixed = all(x and (x.stored is not None or x.defect) for x in op.inputs[1:])
            expect(is_fixed, f"node {op.name!r} ({op.kind}): a table must be filled with constants")
            contents.setdefault(names[op.inputs[0]], op.inputs[1:])
    for op in operators:
        if op.kind == FIND and op.inputs and op.inputs[0] in names:
            op.inputs = [*contents.get(names[op.inputs[0]], op.inputs[:1]), *op.inputs[1:]]


def handle_names(operators: list[Operator]) -> Names:
    """Follows each handle into bodies, and out of loops."""
    names: Names = {}
    for op in operators:
        if op.kind == "VAR_HANDLE":
            name = op.options.get("container") or b"", op.options.get("shared_name") or b""
            names |= dict.fromkeys(op.outputs, name)
        elif op.kind == TABLE:
            from ferrule.formats.tflite.flex import table_name  # which imports all of that format

            names |= dict.fromkeys(op.outputs, (TABLE.encode(), table_name(op)))
        arguments = op.inputs[1:] if op.kind == "IF" else op.inputs
        for specs in [*(body.inputs for body in op.bodies), *[op.outputs] * (op.kind == "WHILE")]:
            fits = len(specs) == len(arguments) and None not in op.inputs
            expect(fits, f"node {op.name!r} ({op.kind}) does not match its subgraphs")
            pairs = zip(specs, arguments, strict=True)
            names |= {spec: names[x] for spec, x in pairs if x in names}
    return names


def _pass_variables(call: Operator, names: Names) -> None:
    """Drops the handles that a branch or a loop passes on, and appends the variables it uses."""
    if call.kind == "WHILE":
        turn = call.bodies[1]
        before, after = ([names.get(x) for x in specs] for specs in (turn.inputs, turn.outputs))
        expect(before == after, f"the body of node {call.name!r} does not return what it takes")
    used = [x for body in call.bodies for op in body.operators for x in op.inputs]
    variables = list(dict.fromkeys(x for x in used if x and x.is_variable))
    own = {x for body in call.bodies for x in body.tensors}

    def passed(specs: Sequence[Spec | None], outside: bool = False) -> list[Spec]:
        kept = [_restarted(x) if outside and x in own else x for x in variables]
        return [*(x for x in specs if x and x not in names), *kept]

    call.inputs, call.outputs = [*passed(call.inputs, True)], passed(call.outputs, True)
    call.bodies = [
        body._replace(inputs=passed(body.inputs), outputs=passed(body.outputs))
        for body in call.bodies
    ]


def _restarted(variable: Spec) -> Spec:
    """As in LiteRT, a body's own variable tensors last only as long as the branch or the loop."""
    return replace(variable, is_variable=False, stored=variable.first_value)
