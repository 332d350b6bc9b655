"""Checked graphs of TensorFlow nodes, and importing them for one set of input types."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from ferrule.errors import NO_MEMORY, FerruleError, blame
from ferrule.formats.custom import HELP
from ferrule.formats.tensorflow.items import Handle, Item
from ferrule.formats.tensorflow.registry import IMPORTERS, TfImporter
from ferrule.graph import Value, constant, origin
from ferrule.ops import draws, expect, scalar_of

NAMES_SHOWN = 5  # of the nodes that use one unsupported operator
CALLS = ("PartitionedCall", "StatefulPartitionedCall")
BRANCHING = ("If", "StatelessIf", "Case", "StatelessCase")
ALIASES = ("Identity", "RefIdentity", "Snapshot", "StopGradient", "LoopCond", "NextIteration")
OUT_OF_SCOPE = re.compile(r".*Random.*|.*TruncatedNormal|.*Apply.*|.*Grad|.* on string")


class Ref(NamedTuple):
    """One output of a node."""

    node: str
    port: int = 0

    def __str__(self) -> str:
        return f"{self.node}:{self.port}" if self.port else self.node


@dataclass(frozen=True, eq=False)
class TfStep:
    """A node. One that has no importer keeps its attributes as messages."""

    name: str
    operator: str
    inputs: tuple[Ref, ...] = ()
    after: tuple[str, ...] = ()  # the nodes that must run first, whose results it does not read
    attributes: Mapping[str, Any] = field(default_factory=dict)
    importer: TfImporter | None = None

    @staticmethod
    def of(
        name: str, operator: str, *inputs: Ref, after: Iterable[str] = (), **rest: Any
    ) -> TfStep:
        return TfStep(name, operator, inputs, tuple(after), rest, IMPORTERS[operator])

    @property
    def place(self) -> str:
        return f"node {self.name!r} ({self.operator})"

    @property
    def blocks(self) -> list[TfBlock]:
        listed = (x if isinstance(x, list) else [x] for x in self.attributes.values())
        return [x for items in listed for x in items if isinstance(x, TfBlock)]

    def run(self, trace: TfTrace, inputs: Sequence[Item]) -> list[Item]:
        assert self.importer is not None
        trace.node = self.name
        extra = {"trace": trace} if "trace" in self.importer.attributes else {}
        try:
            return self.importer(inputs, {**self.attributes, **extra})
        except MemoryError as error:
            raise FerruleError(f"{NO_MEMORY}: {error}") from error
        except (ArithmeticError, IndexError, ValueError) as error:
            shapes = [list(x.shape) for x in inputs if isinstance(x, Value)]
            cause = f"its attributes and inputs, of shapes {shapes}, do not fit: {error}"
            raise FerruleError(cause) from error


@dataclass
class TfTrace:
    """What the nodes so far have done, besides giving results."""

    variables: dict[str, Value]
    mutable: tuple[str, ...]  # the variables that are kept between calls
    valid: Value = field(default_factory=lambda: constant(True))  # computing it runs the assertions
    node: str = ""  # the one being imported
    tables: Mapping[str, tuple[Value, Value]] = field(default_factory=dict)  # keys and values
    calls: tuple[str, ...] = ()  # the nodes whose functions it is in

    def read(self, handle: Handle) -> Value:
        expect(handle.name in self.variables, f"no value is stored for {handle.name!r}")
        return self.variables[handle.name]


@dataclass(frozen=True, eq=False)
class TfBlock:
    """The steps that a graph's outputs need, producers first. None is an output left out."""

    inputs: tuple[Ref, ...]
    outputs: tuple[Ref | None, ...]
    steps: list[TfStep]

    def call(self, trace: TfTrace, inputs: Sequence[Item]) -> list[Item]:
        self.expect_supported()
        count = len(self.inputs)
        expect(len(inputs) == count, f"a graph of {count} inputs is given {len(inputs)}")
        known = dict(zip(self.inputs, inputs, strict=True))

        def read(ref: Ref) -> Item:
            expect(ref in known, f"node {ref.node!r} has no output {ref.port} that is supported")
            return known[ref]

        for step in self.steps:
            with origin(step.name), blame(step.place), draws.at_node(step.name):
                results = step.run(trace, [read(ref) for ref in step.inputs])
            for port, result in enumerate(results):
                known.setdefault(Ref(step.name, port), result)  # a fed tensor stays fed
        return [None if ref is None else read(ref) for ref in self.outputs]

    @cached_property
    def by_name(self) -> dict[str, TfStep]:
        return {step.name: step for step in self.steps}

    @cached_property
    def size(self) -> int:
        """How many steps there are once every call is expanded."""
        return sum(1 + sum(block.size for block in step.blocks) for step in self.steps)

    @cached_property
    def depth(self) -> int:
        """How deep the branches, loops and calls inside it nest, all together."""
        return max((1 + block.depth for step in self.steps for block in step.blocks), default=0)

    @cached_property
    def operators(self) -> frozenset[str]:
        inner = (block.operators for step in self.steps for block in step.blocks)
        return frozenset(step.operator for step in self.steps).union(*inner)

    @cached_property
    def is_random(self) -> bool:
        inner = (block for step in self.steps for block in self._possible(step))
        is_direct = any(step.importer and step.importer.draws for step in self.steps)
        return is_direct or any(block.is_random for block in inner)

    def _possible(self, step: TfStep) -> list[TfBlock]:
        """The blocks that a step may run. Frozen graphs often turn training off by a constant."""
        if step.importer and step.operator in ("If", "StatelessIf"):
            source = self.by_name.get(step.inputs[0].node)
            while source and source.operator in ("PlaceholderWithDefault", "Squeeze", *ALIASES):
                source = self.by_name.get(source.inputs[0].node) if source.inputs else None
            flag = source.attributes.get("value") if source and source.operator == "Const" else None
            if isinstance(flag, Value) and not flag.rank:
                return [step.attributes["then_branch" if scalar_of(flag) else "else_branch"]]
        return step.blocks

    @cached_property
    def missing(self) -> list[TfStep]:
        return list(dict.fromkeys(found for step in self.steps for found in _missing(step)))

    def expect_supported(self) -> None:
        names = defaultdict(list)
        for step in self.missing:
            names[step.operator].append(repr(step.name))
        listed = []
        for operator, nodes in names.items():
            more = f" and {len(nodes) - NAMES_SHOWN} more" if len(nodes) > NAMES_SHOWN else ""
            listed.append(f"{operator} (node {', '.join(nodes[:NAMES_SHOWN])}{more})")
        expect(not names, f"unsupported operators: {'; '.join(listed)}; {HELP}")


def _missing(step: TfStep) -> Iterator[TfStep]:
    if step.importer is None:
        yield step
    inner = [found for block in step.blocks for found in block.missing]
    # Frozen models often keep a branch for training. It is refused only if it is taken.
    avoidable = step.operator in BRANCHING and not all(block.missing for block in step.blocks)
    if not (avoidable and all(OUT_OF_SCOPE.fullmatch(found.operator) for found in inner)):
        yield from inner


def ordered(
    steps: Mapping[str, TfStep], roots: Iterable[str], given: Collection[Ref]
) -> list[TfStep]:
    """The roots and the steps that they need, producers first, back to the `given` tensors."""
    cut, given = {ref.node for ref in given}, set(given)
    done: dict[str, TfStep] = {}
    entered: set[str] = set()
    stack = list(roots)[::-1]
    while stack:  # not recursive: real graphs are deeper than Python's stack
        expect(stack[-1] in steps, f"a loop reads {stack[-1]!r} without an Enter")
        step = steps[stack[-1]]
        if step.name in entered:
            done[stack.pop()] = step
            continue
        entered.add(step.name)
        needs = [ref.node for ref in step.inputs if ref not in given]
        needs += [name for name in step.after if name in steps and name not in cut]
        waiting = [name for name in needs if name not in done]
        expect(entered.isdisjoint(waiting), f"node {step.name!r} is part of a cycle")
        stack += reversed(waiting)
    return list(done.values())


def source_of(ref: Ref, steps: Mapping[str, TfStep], given: Collection[Ref] = ()) -> Ref:
    """The tensor that `ref` is another name for. The steps must have no cycle of aliases."""
    while ref not in given and (step := steps.get(ref.node)) and step.operator in ALIASES:
        if ref.port or len(step.inputs) != 1:
            break
        (ref,) = step.inputs
    return ref
