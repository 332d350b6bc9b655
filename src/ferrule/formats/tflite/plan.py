"""Which operators some outputs need, and importing those in order."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from ferrule.errors import NO_MEMORY, FerruleError, blame
from ferrule.formats.custom import HELP
from ferrule.formats.tflite.qdq import with_qdq_forms
from ferrule.formats.tflite.reader import DAMAGE, Operator
from ferrule.formats.tflite.table import find_importer
from ferrule.formats.tflite.tensors import Spec, Tensor
from ferrule.graph import Value, origin
from ferrule.ops import expect
from ferrule.ops.draws import at_node
from ferrule.ops.known import NeedsValues


class ImportPlan:
    """Making one refuses whatever can be refused without knowing the shapes."""

    def __init__(
        self, operators: list[Operator], inputs: Iterable[Spec], outputs: Iterable[Spec]
    ) -> None:
        self.inputs, self.outputs = list(inputs), list(outputs)
        self.operators, self.used = _needed(operators, self.inputs, self.outputs)
        self.variables = [x for x in self.used if x.is_variable and x not in self.inputs]
        _refuse_unsupported(reached(self.operators))
        expect_sound(self.used)
        self._check_order()
        self._bodies = {
            operator: [
                ImportPlan(body.operators, body.inputs, body.outputs) for body in operator.bodies
            ]
            for operator in self.operators
        }

    def __call__(self, arguments: Sequence[Value]) -> list[Value]:
        """Serve as the body of a branch or a loop."""
        return self.build(dict(zip(self.inputs, arguments, strict=True)))

    def build(self, feeds: Mapping[Spec, Value]) -> list[Value]:
        """The outputs, and then the variables' next values."""
        values, fixed = _Values(feeds), _fixed(self.inputs)
        for operator in self.operators:
            with origin(operator.name), at_node(operator.name):
                results = _import(operator, values, self._bodies[operator])
            values.update({spec: x for spec, x in results.items() if spec not in fixed})
        return [values[spec] for spec in (*self.outputs, *self.variables)]

    def _check_order(self) -> None:
        """Everything that is read must be there by then, which also rules out cycles."""
        ready = {*self.inputs, *self.variables}

        def expect_ready(specs: Iterable[Spec | None]) -> None:
            for spec in filter(None, specs):
                there = spec in ready or spec.stored is not None or 0 in spec.shape
                expect(there, f"tensor {spec.name!r} is needed, but is neither fed nor computed")

        for operator in self.operators:
            expect_ready(operator.inputs)
            ready.update(operator.outputs)
        expect_ready(self.outputs)


class _Values(dict[Spec, Value]):
    def __missing__(self, spec: Spec) -> Value:
        self[spec] = spec.first_value
        return self[spec]


def expect_sound(specs: Iterable[Spec]) -> None:
    for spec in specs:
        expect(not spec.defect, f"tensor {spec.name!r}: {spec.defect}")


def _written(operator: Operator) -> list[Spec | None]:
    """The outputs, and then the inputs that the operator updates."""
    importer = find_importer(operator)
    updates = importer.updates if importer else ()
    return [*operator.outputs, *(operator.inputs[i] for i in updates if i < len(operator.inputs))]


def _fixed(inputs: Iterable[Spec]) -> set[Spec]:
    """What is fed is not computed, though a variable is still updated."""
    return {spec for spec in inputs if not spec.is_variable}


def reached(operators: list[Operator]) -> Iterator[Operator]:
    """The operators, and those that their bodies need."""
    for operator in operators:
        yield operator
        for body in operator.bodies:
            yield from reached(_needed(body.operators, body.inputs, body.outputs)[0])


def _needed(
    operators: list[Operator], inputs: Iterable[Spec], outputs: Iterable[Spec]
) -> tuple[list[Operator], list[Spec]]:
    """The operators and tensors that the outputs depend on, in this call or in the next."""
    writers = defaultdict(list)
    for operator in operators:
        for spec in _written(operator):
            writers[spec].append(operator)
    needed: set[Operator] = set()
    used: dict[Spec, None] = {}
    fed, waiting = _fixed(inputs), list(outputs)
    while waiting:
        if (spec := waiting.pop()) not in used:
            used[spec] = None
            for operator in () if spec in fed else set(writers[spec]) - needed:
                needed.add(operator)
                waiting += filter(None, operator.inputs)
    return [operator for operator in operators if operator in needed], list(used)


def _refuse_unsupported(operators: Iterable[Operator]) -> None:
    missing = defaultdict(list)
    for operator in operators:
        if (importer := find_importer(operator)) is None:
            missing[operator.kind].append(operator.name)
        elif unread := importer.unread(operator):
            missing[f"{operator.kind} with the option {', '.join(unread)}"].append(operator.name)
        elif not importer.takes_lists and any(
            x and x.is_list for x in (*operator.inputs, *operator.outputs)
        ):
            missing[f"{operator.kind} on a tensor list"].append(operator.name)
    listed = "; ".join(
        f"{kind} (node {', '.join(map(repr, names))})" for kind, names in missing.items()
    )
    expect(not missing, f"unsupported operators: {listed}; {HELP}")


def _import(operator: Operator, values: _Values, bodies: list[ImportPlan]) -> dict[Spec, Value]:
    importer = find_importer(operator)
    assert importer is not None
    try:
        inputs = [Tensor(values[x], x) if x else None for x in operator.inputs]
        call = replace(operator, options=operator.options | {"bodies": bodies})
        results = _checked(_written(operator), importer(call, inputs))
        return results | with_qdq_forms(call, inputs, results)
    except NeedsValues:
        raise
    except (FerruleError, MemoryError, *DAMAGE) as error:
        with blame(f"node {operator.name!r} ({operator.kind})"):
            if isinstance(error, FerruleError):
                raise
            if isinstance(error, MemoryError):
                raise FerruleError(f"{NO_MEMORY}: {error}") from error
            raise FerruleError(f"its inputs or options are malformed ({error!r})") from error


def _checked(specs: list[Spec | None], results: list[Value]) -> dict[Spec, Value]:
    expect(len(specs) == len(results), f"it gives {len(results)} results, not {len(specs)}")
    written = {spec: x for spec, x in zip(specs, results, strict=True) if spec}
    for spec, x in written.items():
        fits = spec.is_list or x.dtype == spec.dtype
        expect(fits, f"tensor {spec.name!r} is {spec.dtype}, but gets {x.dtype}")
        if spec.is_variable:
            expect(x.shape == spec.shape, f"the variable {spec.name!r} changes its shape")
    return written
