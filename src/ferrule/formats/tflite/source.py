"""A TFLite file as a `Source`: picking its graph, its inputs and its outputs."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence

from ferrule.formats.limits import MAX_EXPANDED_BYTES
from ferrule.formats.snapshot import Snapshot
from ferrule.formats.source import Quantization, Selection, Source, TensorInfo
from ferrule.formats.tflite.detection import declare_results
from ferrule.formats.tflite.flatten import flatten
from ferrule.formats.tflite.plan import ImportPlan, expect_sound, reached
from ferrule.formats.tflite.reader import File, Operator, Signature, read_file
from ferrule.formats.tflite.table import find_importer
from ferrule.formats.tflite.tensors import Spec
from ferrule.graph import Array, Value
from ferrule.ops import contents, expect


class TFLiteSource(Source):
    format = "tflite"

    def __init__(self, data: bytes, snapshot: Snapshot, selection: Selection) -> None:
        file = read_file(data, snapshot)
        subgraph, inputs, outputs = _entry(file, selection.signature)
        operators, setup = flatten(subgraph, file.subgraphs)
        names = {spec.name: spec for spec in subgraph.tensors}
        self._inputs = _chosen(selection.inputs, inputs, names | inputs)
        outputs = _chosen(selection.outputs, outputs, names | outputs)
        self._plan = ImportPlan(operators, self._inputs.values(), outputs.values())
        if selection.inputs is None and selection.outputs is not None:
            self._inputs = {name: spec for name, spec in inputs.items() if spec in self._plan.used}
        expect_sound(self._inputs.values())
        for spec in (*self._inputs.values(), *outputs.values(), *self._plan.variables):
            expect(not spec.is_list, f"tensor {spec.name!r}: its type, VARIANT, is not supported")
        needed = list(reached(self._plan.operators))
        for operator in needed:
            declare_results(operator)
        self._variables = _named(self._plan.variables, self._inputs)

        self.other_signatures = sorted(file.signatures.keys() - {selection.signature})
        self.inputs = [_info(name, spec) for name, spec in self._inputs.items()]
        self.outputs = [_info(name, spec) for name, spec in outputs.items()]
        self.operators = dict(Counter(operator.kind for operator in needed))
        self.is_random = any(x and x.draws for x in map(find_importer, needed))
        self.state = _first_values(self._variables, setup)

    def build(self, feeds: Mapping[str, Value]) -> list[Value]:
        named = self._inputs | self._variables
        return self._plan.build({spec: feeds[name] for name, spec in named.items()})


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


def _info(name: str, spec: Spec) -> TensorInfo:
    dims = tuple("?" if axis in spec.varying else dim for axis, dim in enumerate(spec.shape))
    shape = dims if dims or spec.has_rank else None
    if spec.affine is None:
        return TensorInfo(name, spec.declared, shape)
    scales, zeros, axis = spec.affine
    quantization = Quantization(tuple(scales.tolist()), tuple(zeros.tolist()), axis)
    return TensorInfo(name, spec.dtype, shape, quantization)


def _named(variables: list[Spec], inputs: dict[str, Spec]) -> dict[str, Spec]:
    """Variables of different subgraphs may share a name, with each other or with an input."""
    named: dict[str, Spec] = {}
    for index, spec in enumerate(variables):
        name = spec.name
        while name in named or name in inputs:
            name += f"#{index}"
        named[name] = spec
    return named


def _first_values(variables: dict[str, Spec], setup: list[Operator]) -> dict[str, Array]:
    size = sum(math.prod(spec.shape) * spec.dtype.itemsize for spec in variables.values())
    expect(
        size <= MAX_EXPANDED_BYTES, f"the variables take {size} bytes, over {MAX_EXPANDED_BYTES}"
    )
    values = ImportPlan(setup, (), variables.values()).build({})
    return {name: contents(x).copy() for name, x in zip(variables, values, strict=False)}
