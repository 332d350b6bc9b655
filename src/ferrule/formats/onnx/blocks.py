"""A checked graph of ONNX nodes, and importing it for one set of input types."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from ferrule import ops
from ferrule.errors import NO_MEMORY, FerruleError, blame
from ferrule.formats.onnx.registry import Item, OnnxImporter
from ferrule.graph import Value, origin
from ferrule.ops.draws import at_node


@dataclass(frozen=True)
class OnnxStep:
    """A node. An empty name among its inputs or outputs is one that is left out."""

    name: str
    operator: str
    importer: OnnxImporter | None  # None if unsupported, and then the model is refused
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]

    @property
    def place(self) -> str:
        return f"node {self.name!r} ({self.operator})"

    def run(self, known: Mapping[str, Item]) -> dict[str, Item]:
        assert self.importer is not None
        inputs = [known[name] if name else None for name in self.inputs]
        attributes = {
            name: partial(item.call, known) if isinstance(item, OnnxBlock) else item
            for name, item in self.attributes.items()
        }
        with origin(self.name), blame(self.place), at_node(self.outputs):
            try:
                results = self.importer(inputs, attributes, len(self.outputs))
            except MemoryError as error:
                raise FerruleError(f"{NO_MEMORY}: {error}") from error
            except (ArithmeticError, IndexError, ValueError) as error:
                shapes = [list(x.shape) for x in inputs if isinstance(x, Value)]
                cause = f"its attributes and inputs, of shapes {shapes}, do not fit: {error}"
                raise FerruleError(cause) from error
            count = len(results)
            ops.expect(count >= len(self.outputs), f"only {count} of its outputs are supported")
        return {name: x for name, x in zip(self.outputs, results, strict=False) if name}


@dataclass(frozen=True)
class OnnxBlock:
    """The steps that a graph's outputs need, producers first."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    constants: dict[str, Value]
    steps: list[OnnxStep]

    def call(self, outer: Mapping[str, Item], *inputs: Item) -> list[Item]:
        """Import the steps. They may also read the tensors of the graphs around them."""
        count = len(self.inputs)
        ops.expect(len(inputs) == count, f"a graph of {count} inputs is given {len(inputs)}")
        own: dict[str, Item] = {
            **self.constants,
            **dict(zip(self.inputs, inputs, strict=True)),
        }
        known: Mapping[str, Item] = ChainMap(own, outer)  # type: ignore[arg-type]
        for step in self.steps:
            own.update(step.run(known))
        return [known[name] for name in self.outputs]

    def walk(self) -> Iterator[OnnxStep]:
        """Every step, those of inner graphs included."""
        for step in self.steps:
            yield step
            for item in step.attributes.values():
                if isinstance(item, OnnxBlock):
                    yield from item.walk()
