"""Writing any model that Ferrule reads as standard ONNX."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ferrule import formats
from ferrule.convert.checking import Difference, Mismatch, difference, expect_close, step_of
from ferrule.convert.interface import fixed_sizes, make_model, output_names
from ferrule.convert.quantized import lower_as_meant
from ferrule.convert.tracing import trace_source
from ferrule.errors import blame
from ferrule.formats import ModelFile, Selection, Source, TensorInfo, custom
from ferrule.formats.source import DRAWS
from ferrule.graph import Array
from ferrule.ops import expect
from ferrule.variants.interface import Interface
from ferrule.variants.reference import Reference
from ferrule.variants.tracing import Tracer

__all__ = ["Conversion", "Converter"]


@dataclass(frozen=True)
class Conversion:
    data: bytes
    opset: int
    inputs: list[TensorInfo]
    outputs: list[TensorInfo]
    operators: dict[str, int]
    fixed: dict[str, int]  # sizes that vary in the source but not here, as "x.shape[0]"
    renamed: dict[str, str]  # outputs that had the name of an input
    conditions: list[str]  # which the file checks when it runs
    differences: list[Difference]  # from the source, on the sample inputs
    not_qdq: str | None = None  # why a quantized model has its source's own arithmetic instead


class Converter:
    def __init__(self, file: ModelFile, selection: Selection) -> None:
        self._name, self._operators = file.name, dict(custom.REGISTERED)
        with blame(file.name), custom.using(self._operators):
            self._source = source = formats.read(file, selection)
            expect(
                DRAWS not in source.state, "it draws random numbers, which no check could compare"
            )
            for x in (*source.inputs, *source.outputs):
                expect(not x.is_small_float, f"cannot convert {x.name!r}, of type {x.dtype}")
                expect(not x.labels, f"cannot convert {x.name!r}, which holds strings or maps")
            kept = ", ".join(map(repr, source.state))
            expect(not kept, f"ONNX cannot keep state between calls, as this model does in {kept}")
        self.inputs = source.inputs

    def convert(self, feeds: Mapping[str, Any], fixed: bool = False) -> Conversion:
        """`feeds` are sample inputs. With `fixed`, the result takes their shapes only."""
        with blame(self._name), custom.using(self._operators):
            arrays = Interface.of(self._source).check(feeds)
            expected = _run(self._source, arrays)
            try:
                return _checked(self._source, arrays, expected, fixed, as_qdq=True)
            except Mismatch as mismatch:  # the source's own arithmetic is slower, but cannot drift
                reason = str(mismatch)
            with blame("checking the converted model"):
                return replace(
                    _checked(self._source, arrays, expected, fixed, as_qdq=False), not_qdq=reason
                )


def _checked(
    source: Source, arrays: list[Array], expected: list[Array], fixed: bool, as_qdq: bool
) -> Conversion:
    traced = trace_source(source, arrays, fixed, as_qdq)
    model = make_model(traced, source.inputs, source.outputs)
    data, names = model.SerializeToString(), output_names(traced, source.outputs)
    with blame("running the converted model"), custom.using({}):
        result = formats.read(formats.fetch(data), Selection())
        actual = dict(zip(_names(result.outputs), _run(result, arrays), strict=True))
    differences = list(map(difference, source.outputs, [actual[n] for n in names], expected))
    steps = map(step_of, source.outputs, traced.graph.outputs[-len(names) :])
    for found, step in zip(differences, steps, strict=True):
        expect_close(found, step)
    pairs = zip(_names(source.outputs), names, strict=True)
    return Conversion(
        data,
        model.opset_import[0].version,
        result.inputs,
        result.outputs,
        dict(Counter(result.operators).most_common()),
        fixed_sizes(traced, source.inputs),
        {old: new for old, new in pairs if old != new},
        traced.conditions,
        differences,
    )


def _names(infos: Sequence[TensorInfo]) -> list[str]:
    return [info.name for info in infos]


def _run(source: Source, arrays: list[Array]) -> list[Array]:
    return Reference(Tracer(lambda: source, _names(source.inputs), lower_as_meant)).runner(arrays)(
        arrays
    )
