"""A TFLite file as a `Source`: which operators the outputs need, and importing them in order."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from ferrule.errors import FerruleError, blame
from ferrule.formats.source import Quantization, Selection, Source, TensorInfo
from ferrule.formats.tflite.reader import File, Operator, Signature, read_file
from ferrule.formats.tflite.table import find_importer
from ferrule.formats.tflite.tensors import Spec, Tensor
from ferrule.graph import Array, Value, constant, origin
from ferrule.ops import expect
from ferrule.ops.known import NeedsValues

# What an importer raises when a damaged file gives it operands of a kind that no converter writes.
MALFORMED = (ValueError, IndexError, KeyError, TypeError, AttributeError, ArithmeticError)


class TFLiteSource(Source):
    format = "tflite"

    def __init__(self, data: bytes, selection: Selection) -> None:
        subgraph, inputs, outputs = _entry(read_file(data), selection.signature)
        names = {spec.name: spec for spec in subgraph.tensors}
        self._inputs = _chosen(selection.inputs, inputs, names | inputs)
        self._outputs = _chosen(selection.outputs, outputs, names | outputs)
        fed = set(self._inputs.values())
        self._operators, used = _needed(subgraph.operators, fed, self._outputs.values())
        if selection.inputs is None and selection.outputs is not None:
            self._inputs = {name: spec for name, spec in inputs.items() if spec in used}
        _refuse_unsupported(self._operators)
        for spec in (*self._inputs.values(), *used):
            expect(not spec.defect, f"tensor {spec.name!r}: {spec.defect}")
        self._variables = {spec.name: spec for spec in used if spec.is_variable and spec not in fed}
        self._check_order()

        self.inputs = [_info(name, spec) for name, spec in self._inputs.items()]
        self.outputs = [_info(name, spec) for name, spec in self._outputs.items()]
        self.operators = dict(Counter(operator.kind for operator in self._operators))
        self.state = {name: _first_value(spec) for name, spec in self._variables.items()}

    def build(self, feeds: Mapping[str, Value]) -> list[Value]:
        values = _Values({spec: feeds[n] for n, spec in (self._inputs | self._variables).items()})
        fed = set(self._inputs.values())
        for operator in self._operators:
            with origin(operator.name):
                results = _import(operator, values)
            values.update({spec: x for spec, x in results.items() if spec not in fed})
        return [values[spec] for spec in (*self._outputs.values(), *self._variables.values())]

    def _check_order(self) -> None:
        """Everything that is read must be there by then, which also rules out cycles."""
        ready = {*self._inputs.values(), *self._variables.values()}

        def expect_ready(specs: Iterable[Spec | None]) -> None:
            for spec in filter(None, specs):
                there = spec in ready or spec.data is not None or 0 in spec.shape
                expect(there, f"tensor {spec.name!r} is needed, but is neither fed nor computed")

        for operator in self._operators:
            expect_ready(operator.inputs)
            ready.update(operator.outputs)
        expect_ready(self._outputs.values())


class _Values(dict[Spec, Value]):
    def __missing__(self, spec: Spec) -> Value:
        self[spec] = constant(np.zeros(spec.shape, spec.dtype) if spec.data is None else spec.data)
        return self[spec]


def _entry(file: File, signature: str | None) -> Signature:
    if signature is None:
        main = file.subgraphs[0]
        inputs, outputs = ({x.name: x for x in specs} for specs in (main.inputs, main.outputs))
        return Signature(main, inputs, outputs)
    known = signature in file.signatures
    expect(known, f"there is no signature {signature!r}; the file has {list(file.signatures)}")
    return file.signatures[signature]


def _chosen(
    wanted: Sequence[str] | None, default: dict[str, Spec], names: dict[str, Spec]
) -> dict[str, Spec]:
    for name in wanted or ():
        expect(name in names, f"there is no tensor named {name!r}")
    return default if wanted is None else {name: names[name] for name in wanted}


def _written(operator: Operator) -> list[Spec | None]:
    """The outputs, and then the inputs that the operator updates."""
    importer = find_importer(operator)
    updates = importer.updates if importer else ()
    return [*operator.outputs, *(operator.inputs[i] for i in updates if i < len(operator.inputs))]


def _needed(
    operators: list[Operator], fed: set[Spec], outputs: Iterable[Spec]
) -> tuple[list[Operator], list[Spec]]:
    """The operators and tensors that the outputs depend on, in this call or in the next."""
    writers = defaultdict(list)
    for operator in operators:
        for spec in _written(operator):
            writers[spec].append(operator)
    needed: set[Operator] = set()
    used: dict[Spec, None] = {}
    waiting = list(outputs)
    while waiting:
        if (spec := waiting.pop()) not in used:
            used[spec] = None
            for operator in () if spec in fed else set(writers[spec]) - needed:
                needed.add(operator)
                waiting += filter(None, operator.inputs)
    return [operator for operator in operators if operator in needed], list(used)


def _refuse_unsupported(operators: list[Operator]) -> None:
    missing = defaultdict(list)
    for operator in operators:
        if (importer := find_importer(operator)) is None:
            missing[operator.kind].append(operator.name)
        elif unread := importer.unread(operator):
            missing[f"{operator.kind} with the option {', '.join(unread)}"].append(operator.name)
    listed = "; ".join(
        f"{kind} (node {', '.join(map(repr, names))})" for kind, names in missing.items()
    )
    expect(not missing, f"unsupported operators: {listed}")


def _import(operator: Operator, values: _Values) -> dict[Spec, Value]:
    importer = find_importer(operator)
    assert importer is not None
    try:
        results = importer(operator, [x and Tensor(values[x], x) for x in operator.inputs])
        return _checked(_written(operator), results)
    except NeedsValues:
        raise
    except (FerruleError, *MALFORMED) as error:
        with blame(f"node {operator.name!r} ({operator.kind})"):
            if isinstance(error, FerruleError):
                raise
            raise FerruleError(f"its inputs or options are malformed ({error!r})") from error


def _checked(specs: list[Spec | None], results: list[Value]) -> dict[Spec, Value]:
    expect(len(specs) == len(results), f"it gives {len(results)} results, not {len(specs)}")
    written = {spec: x for spec, x in zip(specs, results, strict=True) if spec}
    for spec, x in written.items():
        expect(x.dtype == spec.dtype, f"tensor {spec.name!r} is {spec.dtype}, but gets {x.dtype}")
        if spec.is_variable:
            expect(x.shape == spec.shape, f"the variable {spec.name!r} changes its shape")
    return written


def _info(name: str, spec: Spec) -> TensorInfo:
    shape = tuple("?" if axis in spec.varying else dim for axis, dim in enumerate(spec.shape))
    if spec.affine is None:
        return TensorInfo(name, spec.dtype, shape)
    scales, zeros, axis = spec.affine
    quantization = Quantization(tuple(scales.tolist()), tuple(zeros.tolist()), axis)
    return TensorInfo(name, spec.dtype, shape, quantization)


def _first_value(spec: Spec) -> Array:
    if spec.data is not None:
        return spec.data
    zero = spec.zero if spec.is_quantized else 0
    return np.broadcast_to(np.array(zero, spec.dtype), spec.shape)
