"""The table of operators. Each importer's signature is also the check on the nodes that use it.

Positional parameters are the node's inputs, and keyword-only ones its attributes, with
TensorFlow's defaults. A parameter named `trace` gets the variables and assertions so far.
"""

import inspect
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar, get_type_hints

from ferrule.formats.tensorflow.items import Complex, Handle, Item, TensorList
from ferrule.graph import Value
from ferrule.ops import expect

Ints = Sequence[int]
Floats = Sequence[float]

# Attributes that are the runtime's own notes, or that restate the number and types of the inputs.
RESTATED = re.compile(r"_.*|[NTU]|T(?!runcate$)\w+|Index|SrcT|index_type|shape_d?type")
NOUNS = {Value: "a tensor", Complex: "a complex tensor", Handle: "a handle", TensorList: "a list"}


@dataclass(frozen=True)
class TfImporter:
    function: Callable[..., Any]
    hints: Collection[str] = ()  # attributes that cannot change the result
    # The type of each output: an attribute, a type's name, or "attribute=default". Library
    # functions refer to outputs by name, so an operator with several must give these names.
    gives: str | Mapping[str, str] = "T"
    moves: bool = False  # it only rearranges elements, so it takes complex ones part by part
    draws: bool = False  # whether its result differs from call to call
    complex: list[Callable[..., Any]] = field(default_factory=list)  # see `on_complex`

    @cached_property
    def parameters(self) -> list[inspect.Parameter]:
        return list(inspect.signature(self.function).parameters.values())

    @cached_property
    def inputs(self) -> list[inspect.Parameter]:
        return [p for p in self.parameters if p.kind != p.KEYWORD_ONLY]

    @cached_property
    def attributes(self) -> dict[str, inspect.Parameter]:
        return {p.name: p for p in self.parameters if p.kind == p.KEYWORD_ONLY}

    @cached_property
    def annotations(self) -> dict[str, Any]:
        return get_type_hints(self.function)

    def check(self, inputs: int, attributes: Collection[str]) -> None:
        fixed = [p for p in self.inputs if p.kind != p.VAR_POSITIONAL]
        least = sum(p.default is p.empty for p in fixed)
        expect(inputs >= least, f"it has {inputs} inputs, but needs {least}")
        fits = inputs <= len(fixed) or len(fixed) < len(self.inputs)
        expect(fits, f"it has {inputs} inputs, but takes at most {len(fixed)}")
        for name in attributes:
            known = name in self.attributes or name in self.hints or RESTATED.fullmatch(name)
            expect(known and name != "trace", f"the attribute {name!r} is not supported")
        for name, parameter in self.attributes.items():
            given = (
                name in attributes or name == "trace" or parameter.default is not parameter.empty
            )
            expect(given, f"the attribute {name!r} is missing")

    def __call__(self, inputs: Sequence[Item], attributes: Mapping[str, Any]) -> list[Item]:
        function = self.function
        if (self.moves or self.complex) and any(isinstance(x, Complex) for x in inputs):
            if self.moves:
                return self._by_parts(inputs, attributes)
            (function,) = self.complex
        wanted = self.annotations if function is self.function else get_type_hints(function)
        names = [p.name for p in self.inputs]
        for i, x in enumerate(inputs):
            fits = isinstance(x, wanted.get(names[min(i, len(names) - 1)], Value))
            expect(fits, f"its input {i} cannot be {NOUNS.get(type(x), 'nothing')}")
        results = function(*inputs, **attributes)
        return list(results) if isinstance(results, Sequence) else [results]

    def _by_parts(self, inputs: Sequence[Item], attributes: Mapping[str, Any]) -> list[Item]:
        reals, imags = (
            self([x.parts[i] if isinstance(x, Complex) else x for x in inputs], attributes)
            for i in (0, 1)
        )
        pairs = zip(reals, imags, strict=True)
        return [Complex(a, b) for a, b in pairs if isinstance(a, Value) and isinstance(b, Value)]


IMPORTERS: dict[str, TfImporter] = {}
F = TypeVar("F", bound=Callable[..., Any])


def importer(*operators: str, **traits: Any) -> Callable[[F], F]:
    """Register a function. `traits` are the other fields of `TfImporter`."""

    def register(function: F) -> F:
        IMPORTERS.update({operator: TfImporter(function, **traits) for operator in operators})
        return function

    return register


def on_complex(*operators: str) -> Callable[[F], F]:
    """Register a second function, with the same parameters, for nodes with a complex input."""

    def register(function: F) -> F:
        for operator in operators:
            IMPORTERS[operator].complex.append(function)
        return function

    return register
