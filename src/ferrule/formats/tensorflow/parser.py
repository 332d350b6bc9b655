"""From TensorFlow's messages to blocks: find the nodes that are needed, and check each of them."""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from types import UnionType
from typing import Any, get_args

from ferrule.errors import FerruleError, blame
from ferrule.formats.custom import find_custom
from ferrule.formats.limits import expect_nodes
from ferrule.formats.tensorflow.blocks import BRANCHING, CALLS, Ref, TfBlock, TfStep
from ferrule.formats.tensorflow.branches import cut
from ferrule.formats.tensorflow.custom import custom_importer
from ferrule.formats.tensorflow.frames import MAX_NESTING, fold_loops
from ferrule.formats.tensorflow.messages import Message, as_dict
from ferrule.formats.tensorflow.registry import IMPORTERS, Floats, Ints
from ferrule.formats.tensorflow.tensors import (
    TYPES,
    TypeName,
    dtype_of,
    read_tensor,
    shape_of,
    type_name,
)
from ferrule.graph import DType, Value
from ferrule.ops import expect

MAX_DEPTH = 64  # each level takes about ten of Python's thousand frames
CARRIED = {*TYPES, "resource", "variant"}
BEFORE_MESSAGE = {"Assert": 1, "Print": 1, "PrintV2": 0}  # later inputs are only shown
TENSOR = re.compile(r"([^:]*)(?::(\w+))??(?::(\d{1,9}))?", re.ASCII)

# The field of an attribute that each annotation reads.
FIELDS: dict[object, str] = {
    int: "i",
    float: "f",
    bool: "b",
    str: "s",
    DType: "type",
    TypeName: "type",
    Value: "tensor",
    TfBlock: "func",
    tuple[int, ...]: "shape",
    Ints: "list",
    Floats: "list",
    list[TfBlock]: "list",
}


class Nodes:
    """The nodes of one graph or function, by name."""

    def __init__(self, nodes: Sequence[Message]) -> None:
        expect_nodes(len(nodes))
        self.messages: dict[str, Message] = {}
        for node in nodes:
            valid = node.name and ":" not in node.name and node.name not in self.messages
            expect(valid, f"the node name {node.name!r} is not valid, or is used twice")
            self.messages[node.name] = node

    def ref(self, text: str) -> Ref:
        """A graph writes `node` or `node:1`, and a function `node:output:1`."""
        if not (match := TENSOR.fullmatch(text)):
            raise FerruleError(f"{text!r} is not the name of a tensor")
        node, output, port = match.groups()
        importer = IMPORTERS.get(self.messages[node].op) if node in self.messages else None
        if output is None or importer is None or isinstance(importer.gives, str):
            expect(port or not output, f"{text!r} is not the name of a tensor")
            return Ref(node, int(port or 0))
        expect(output in importer.gives, f"there is no tensor named {text!r}")
        return Ref(node, list(importer.gives).index(output) + int(port or 0))

    def step(self, name: str) -> TfStep:
        node = self.messages[name]
        inputs = [self.ref(text) for text in node.input if not text.startswith("^")]
        after = tuple(text[1:] for text in node.input if text.startswith("^"))
        inputs = inputs[: BEFORE_MESSAGE.get(node.op)]
        operator = node.op.removeprefix("Ref") if node.op[3:] in IMPORTERS else node.op
        return TfStep(name, operator, tuple(inputs), after, as_dict(node.attr))

    def needed(self, roots: Iterable[str], given: Collection[Ref]) -> dict[str, TfStep]:
        fed = {ref.node for ref in given}
        steps: dict[str, TfStep] = {}
        stack = [(name, "") for name in roots]
        while stack:
            name, reader = stack.pop()
            if name not in steps:
                expect(name in self.messages, f"there is no node named {name!r}{reader}")
                steps[name] = step = self.step(name)
                sources = [ref.node for ref in step.inputs if ref not in given]
                sources += [other for other in step.after if other not in fed]
                stack += [(source, f", which node {name!r} reads") for source in sources]
        return steps


class Parser:
    def __init__(self, library: Message) -> None:
        self.library = {function.signature.name: function for function in library.function}
        self.counts: Counter[str] = Counter()  # of the operators in the blocks so far
        self._functions: dict[tuple[str, frozenset[int] | None], TfBlock] = {}
        self._depth = 0

    def block(
        self,
        nodes: Nodes,
        inputs: Sequence[Ref],
        outputs: Sequence[Ref | None],
        targets: Sequence[str] = (),
    ) -> TfBlock:
        given = set(inputs)
        roots = [*(ref.node for ref in outputs if ref and ref not in given), *targets]
        steps = nodes.needed(roots, given)
        self.counts.update(step.operator for step in steps.values())
        read = defaultdict(set)
        for ref in (*filter(None, outputs), *(x for step in steps.values() for x in step.inputs)):
            read[ref.node].add(ref.port)
        for name, step in steps.items():
            with blame(step.place):
                steps[name] = self.checked(step, frozenset(read[name]))
        fold_loops(steps, given, roots)
        block = cut(steps, inputs, outputs, targets)
        expect_nodes(block.size)
        expect(block.depth <= MAX_DEPTH, f"branches, loops and calls nest over {MAX_DEPTH} deep")
        return block

    def function(self, name: str, wanted: frozenset[int] | None = None) -> TfBlock:
        """A library function, less the outputs that are not `wanted`."""
        if (name, wanted) not in self._functions:
            expect(name in self.library, f"the file has no function named {name!r}")
            expect(self._depth < MAX_NESTING, f"functions nest more than {MAX_NESTING} deep")
            self._depth += 1
            with blame(f"function {name!r}"):
                self._functions[name, wanted] = self._body(self.library[name], wanted)
            self._depth -= 1
        return self._functions[name, wanted]

    def _body(self, function: Message, wanted: frozenset[int] | None) -> TfBlock:
        nodes, results = Nodes(function.node_def), as_dict(function.ret)
        outputs = []
        for port, argument in enumerate(function.signature.output_arg):
            expect(argument.name in results, f"it does not return {argument.name!r}")
            is_wanted = wanted is None or port in wanted
            outputs.append(nodes.ref(results[argument.name]) if is_wanted else None)
        inputs = [Ref(argument.name) for argument in function.signature.input_arg]
        return self.block(nodes, inputs, outputs, sorted(as_dict(function.control_ret).values()))

    def checked(self, step: TfStep, read: frozenset[int]) -> TfStep:
        """With its importer and its attributes, if it has one. `read` has the outputs in use."""
        if custom := find_custom(step.operator):
            importer = custom_importer(custom, step.attributes, in_function=self._depth > 0)
            return replace(step, attributes={}, importer=importer)
        if step.operator in self.library and step.operator not in IMPORTERS:  # a call, by name
            body = self.function(step.operator, read)
            return TfStep.of(step.name, CALLS[0], *step.inputs, after=step.after, f=body)
        if step.operator not in IMPORTERS:
            return step
        importer = IMPORTERS[step.operator]
        if foreign := _types(step.attributes) - CARRIED:
            return replace(step, operator=f"{step.operator} on {min(foreign)}")
        importer.check(len(step.inputs), step.attributes)
        wanted = read if step.operator in CALLS + BRANCHING else None
        attributes = {}
        for name in importer.attributes.keys() & step.attributes.keys():
            with blame(f"the attribute {name!r}"):
                kind = importer.annotations[name]
                attributes[name] = self._attribute(step.attributes[name], kind, wanted)
        return replace(step, attributes=attributes, importer=importer)

    def _attribute(self, attribute: Message, kind: Any, wanted: frozenset[int] | None) -> Any:
        kind = get_args(kind)[0] if isinstance(kind, UnionType) else kind
        found = attribute.WhichOneof("value") or "list"  # an empty list may be left unset
        expect(found == FIELDS[kind], f"its field is {found!r}, not {FIELDS[kind]!r}")
        value = getattr(attribute, found)
        match found:
            case "s":
                return value.decode(errors="replace")
            case "type":
                return (TypeName if kind is TypeName else dtype_of)(type_name(value))
            case "tensor":
                return read_tensor(value)
            case "shape":
                return shape_of(value)
            case "func":
                return self.function(value.name, wanted)
            case "list" if kind in (Ints, Floats):
                return list(value.i if kind == Ints else value.f)
            case "list":
                return [self.function(f.name, wanted) for f in value.func]
        return value


def _types(attributes: Mapping[str, Message]) -> set[str]:
    return {type_name(x.type) for x in attributes.values() if x.WhichOneof("value") == "type"}
