"""The table of operators. Each importer's signature is also the check on the nodes that use it.

Positional parameters are the node's inputs, and keyword-only ones its attributes. An input may be
left out if its annotation allows None. A parameter named `outputs` gets the number of outputs.
Importers share optional attributes as `**rest: Unpack[SomeTypedDict]`.
"""

import inspect
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from types import NoneType, UnionType
from typing import Any, Protocol, TypeVar, get_args

from ferrule.errors import FerruleError
from ferrule.formats.onnx.items import Item as Item
from ferrule.formats.onnx.items import Items as Items
from ferrule.formats.onnx.items import Nothing
from ferrule.formats.onnx.messages import TypeProto
from ferrule.graph import Value
from ferrule.ops import expect

Ints = Sequence[int]
Floats = Sequence[float]
Strings = Sequence[str]


def as_value(x: Item) -> Value:
    expect(not isinstance(x, Nothing), "expected a tensor, not an empty optional")
    if isinstance(x, Items):
        raise FerruleError("expected a tensor, not a sequence")
    return x


class Subgraph(Protocol):
    """A graph attribute. Calling it imports the graph, on these inputs."""

    def __call__(self, *inputs: Item) -> list[Item]: ...


KINDS: dict[object, str] = {
    int: "INT",
    float: "FLOAT",
    str: "STRING",
    Value: "TENSOR",
    Subgraph: "GRAPH",
    Ints: "INTS",
    Floats: "FLOATS",
    Strings: "STRINGS",
    TypeProto: "TYPE_PROTO",
}


@dataclass(frozen=True)
class OnnxImporter:
    function: Callable[..., Any]
    since: int = 1
    defaults: Mapping[str, object] = field(default_factory=dict)  # attributes taken only at these

    @cached_property
    def inputs(self) -> list[inspect.Parameter]:
        parameters = inspect.signature(self.function).parameters.values()
        return [p for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.VAR_POSITIONAL)]

    @cached_property
    def attributes(self) -> dict[str, inspect.Parameter]:
        parameters = inspect.signature(self.function).parameters.values()
        shared = {
            name: inspect.Parameter(name, p.KEYWORD_ONLY, default=None, annotation=kind)
            for p in parameters
            if p.kind == p.VAR_KEYWORD
            for name, kind in get_args(p.annotation)[0].__annotations__.items()
        }
        return {p.name: p for p in parameters if p.kind == p.KEYWORD_ONLY} | shared

    def parameter(self, position: int) -> inspect.Parameter:
        """The parameter that takes the input at this position."""
        return self.inputs[min(position, len(self.inputs) - 1)]

    def check_inputs(self, names: Sequence[str]) -> None:
        fixed = [p for p in self.inputs if p.kind != p.VAR_POSITIONAL]
        fits = len(names) <= len(fixed) or len(fixed) < len(self.inputs)
        expect(fits, f"it has {len(names)} inputs, but takes at most {len(fixed)}")
        for position, name in enumerate([*names, *[""] * (len(fixed) - len(names))]):
            parameter = self.parameter(position)
            optional = NoneType in _alternatives(parameter)
            expect(name or optional, f"its input {position} ({parameter.name}) is missing")

    def check_attributes(self, kinds: Mapping[str, str]) -> None:
        """`kinds` has the type of each attribute of a node, as ONNX names it."""
        for name, kind in kinds.items():
            known = name in self.attributes and name != "outputs"
            expect(known, f"the attribute {name!r} is not supported")
            wanted = KINDS[_alternatives(self.attributes[name])[0]]
            expect(kind == wanted, f"the attribute {name!r} must be {wanted}, not {kind}")
        for name, parameter in self.attributes.items():
            given = name in kinds or name == "outputs" or parameter.default is not parameter.empty
            expect(given, f"the attribute {name!r} is missing")

    def __call__(
        self, inputs: Sequence[Item | None], attributes: Mapping[str, Any], outputs: int
    ) -> list[Item]:
        if "outputs" in self.attributes:
            attributes = {**attributes, "outputs": outputs}
        arguments = [
            x if x is None else _fitted(x, self.parameter(i)) for i, x in enumerate(inputs)
        ]
        absent = [None for p in self.inputs[len(inputs) :] if p.kind != p.VAR_POSITIONAL]
        results = self.function(*arguments, *absent, **attributes)
        return list(results) if isinstance(results, Sequence) else [results]


IMPORTERS: dict[str, list[OnnxImporter]] = defaultdict(list)
F = TypeVar("F", bound=Callable[..., Any])


def importer(
    *operators: str,
    since: int = 1,
    defaults: Mapping[str, object] | None = None,
) -> Callable[[F], F]:
    """Register a function, from opset `since` on. Outside ONNX's domain, name it "domain:Op"."""

    def register(function: F) -> F:
        for operator in operators:
            IMPORTERS[operator].append(OnnxImporter(function, since, defaults or {}))
        return function

    return register


def find_importer(operator: str, opset: int) -> OnnxImporter | None:
    usable = [entry for entry in IMPORTERS.get(operator, ()) if entry.since <= opset]
    return max(usable, key=lambda entry: entry.since, default=None)


def expect_one_of(name: str, choice: object, *choices: object) -> None:
    listed = ", ".join(map(repr, choices))
    expect(choice in choices, f"{name} is {choice!r}, but must be one of {listed}")


def _fitted(x: Item, parameter: inspect.Parameter) -> Item:
    """An input, in a form that the parameter's annotation allows."""
    allowed = _alternatives(parameter)
    if type(x) in allowed or (Value in allowed and Items in allowed and isinstance(x, Nothing)):
        return x
    found = "an empty optional" if isinstance(x, Nothing) else "a tensor"
    expect(Value in allowed, f"expected a sequence, not {found}")
    return as_value(x)


def _alternatives(parameter: inspect.Parameter) -> tuple[object, ...]:
    annotation = parameter.annotation
    return get_args(annotation) if isinstance(annotation, UnionType) else (annotation,)
