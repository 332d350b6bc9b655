"""The table from operator names to the functions that import them.

A function's positional parameters are the operator's inputs, with None for an omitted one. Its
keyword parameters are the operator's options, named as in the schema, and any of `out` (the first
output's `Spec`), `outputs` and `intermediates`. The decorator says how it treats quantized tensors.
"""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, TypeVar

from flatbuffers import flexbuffers

from ferrule.errors import FerruleError
from ferrule.formats.custom import UserOperator, find_custom
from ferrule.formats.tflite.reader import FLEX, Operator
from ferrule.formats.tflite.rounding import quantize
from ferrule.formats.tflite.tensors import Spec, Tensor
from ferrule.graph import Value
from ferrule.ops import expect

Function = TypeVar("Function", bound=Callable[..., Value | Sequence[Value]])


@dataclass(frozen=True)
class TfliteImporter:
    function: Callable[..., Any]
    operand: Callable[[Tensor], Any]  # what the function is given for each input
    hints: Collection[str] = ()  # options that cannot change the result
    updates: Sequence[int] = ()  # the inputs whose next values it returns after its outputs
    draws: bool = False  # whether its result differs from call to call
    takes_lists: bool = False  # whether its inputs and outputs may be tensor lists

    @cached_property
    def signature(self) -> inspect.Signature:
        return inspect.signature(self.function)

    def _is_optional(self, place: int) -> bool:
        inputs = [p for p in self.signature.parameters.values() if p.kind != p.KEYWORD_ONLY]
        parameter = inputs[min(place, len(inputs) - 1)]
        return parameter.default is None or bool(re.search("None|Any", str(parameter.annotation)))

    def unread(self, operator: Operator) -> list[str]:
        """The options that are set, and that the function knows nothing of."""
        known = {*self.signature.parameters, *self.hints}
        return [name for name, value in operator.options.items() if value and name not in known]

    def __call__(self, operator: Operator, inputs: Sequence[Tensor | None]) -> list[Value]:
        offered = operator.options | {
            "out": next(iter(operator.outputs), None),
            "outputs": operator.outputs,
            "intermediates": operator.intermediates,
        }
        keywords = {k: v for k, v in offered.items() if k in self.signature.parameters}
        results = self._run([x and self.operand(x) for x in inputs], keywords)
        if self.operand is Tensor.real:
            return [_stored(y, spec) for y, spec in zip(results, operator.outputs, strict=True)]
        return results

    def _run(self, operands: list[Any], keywords: dict[str, Any]) -> list[Value]:
        try:
            self.signature.bind(*operands, **keywords)
        except TypeError as error:
            raise FerruleError(f"its inputs or options are wrong: {error}") from error
        for place, x in enumerate(operands):
            expect(x is not None or self._is_optional(place), f"its input {place} is missing")
        results = self.function(*operands, **keywords)
        return [results] if isinstance(results, Value) else list(results)


def _stored(y: Value, out: Spec) -> Value:
    return quantize(y, out) if out.is_quantized else y


ON_VALUES: dict[str, TfliteImporter] = {}
ON_TENSORS: dict[str, TfliteImporter] = {}


def _register(
    table: dict[str, TfliteImporter], operand: Callable[[Tensor], Any], *names: str, **traits: Any
) -> Callable[[Function], Function]:
    def register(function: Function) -> Function:
        table.update(dict.fromkeys(names, TfliteImporter(function, operand, **traits)))
        return function

    return register


# A function of real numbers. Quantized inputs are dequantized, and the result is rounded.
on_reals = partial(_register, ON_VALUES, Tensor.real)
# A function that only moves, picks or counts elements, so that quantization passes through it.
on_stored = partial(_register, ON_VALUES, lambda x: x.value)
# A function that reads scales and zero points itself. Where one of the above is there too, this
# one takes the operators that have a quantized tensor.
on_tensors = partial(_register, ON_TENSORS, lambda x: x)


def _custom_importer(custom: UserOperator, operator: Operator) -> TfliteImporter:
    def call(*inputs: Value | None) -> list[Value]:
        options = dict(operator.options)
        if "custom_options" in options and "custom_options" not in custom.parameters:
            options |= flexbuffers.Loads(options.pop("custom_options"))
        return custom(inputs, options)

    return TfliteImporter(call, Tensor.real, hints=operator.options)


def find_importer(operator: Operator) -> TfliteImporter | None:
    if custom := find_custom(operator.kind):
        return _custom_importer(custom, operator)
    if operator.kind.startswith(FLEX):
        from ferrule.formats.tflite.flex import flex_importer  # which imports all of that format

        return flex_importer(operator.kind)
    plain, typed = ON_VALUES.get(operator.kind), ON_TENSORS.get(operator.kind)
    quantized = any(spec and spec.is_quantized for spec in (*operator.inputs, *operator.outputs))
    return (typed or plain) if quantized else (plain or typed)
