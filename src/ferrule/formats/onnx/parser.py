"""From ONNX's messages to blocks: order the nodes that are needed, and check each of them."""

import copy
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

from ferrule.errors import FerruleError, blame
from ferrule.formats.custom import HELP, UserOperator, find_custom
from ferrule.formats.limits import expect_nodes
from ferrule.formats.onnx import functions
from ferrule.formats.onnx.blocks import OnnxBlock, OnnxStep
from ferrule.formats.onnx.functions import MAX_NESTING
from ferrule.formats.onnx.messages import (
    AttributeProto,
    FunctionProto,
    GraphProto,
    NodeProto,
    OperatorSetIdProto,
)
from ferrule.formats.onnx.registry import Item, OnnxImporter, Subgraph, as_value, find_importer
from ferrule.formats.onnx.tensors import TensorReader
from ferrule.graph import Value
from ferrule.ops import expect

NAMES_SHOWN = 5  # of the nodes that use one unsupported operator
FOR_ONE_CPU = (
    "ONNX Runtime laid this model out for one CPU (com.microsoft.nchwc), in blocks whose size the "
    "file does not record; load the original model, or save it with ORT_ENABLE_EXTENDED"
)


def _call(*inputs: Item, body: Subgraph) -> list[Item]:
    return body(*inputs)


CALL = OnnxImporter(_call)


def _custom_importer(custom: UserOperator, attributes: Mapping[str, Any]) -> OnnxImporter:
    def call(*inputs: Value | None) -> list[Value]:
        return custom(inputs, attributes)

    return OnnxImporter(call)


@dataclass(frozen=True)
class Parser:
    opsets: Mapping[str, int]
    tensors: TensorReader
    local_functions: Mapping[functions.Key, FunctionProto]
    depth: int = 0
    counter: Iterator[int] = field(default_factory=count)

    def block(
        self,
        graph: GraphProto,
        inputs: Sequence[str],
        outputs: Sequence[str],
        outer: Set[str] = frozenset(),
    ) -> OnnxBlock:
        """`outer` names the tensors of the graphs around this one."""
        expect(self.depth <= MAX_NESTING, f"graphs and functions nest more than {MAX_NESTING} deep")
        expect(not graph.sparse_initializer, "sparse initializers are not supported")
        stored = {x.name: x for x in graph.initializer if x.name not in inputs}
        nodes = needed_nodes(graph.node, outputs, {*inputs, *stored})
        visible = {*outer, *inputs, *stored, *(name for node in nodes for name in node.output)}
        for node in nodes:
            for name in reads(node):
                if name not in visible:
                    source = "is not among the inputs, and no node makes it"
                    raise FerruleError(f"node {node_name(node)!r} reads {name!r}, which {source}")
        for name in outputs:
            expect(name and name in visible, f"there is no tensor named {name!r}")

        steps = [self.step(node, visible) for node in nodes]
        used = {*outputs, *(name for node in nodes for name in reads(node))}
        constants: dict[str, Value] = {}
        if all(step.importer for step in steps):  # else the missing operators are the better news
            constants = {name: self.tensors.read(x) for name, x in stored.items() if name in used}
        return OnnxBlock(tuple(inputs), tuple(outputs), constants, steps)

    def inner(self, graph: GraphProto, opsets: Mapping[str, int], outer: Set[str]) -> OnnxBlock:
        parser = replace(self, opsets=opsets, depth=self.depth + 1)
        return parser.block(graph, fed_names(graph), [x.name for x in graph.output], outer)

    def step(self, node: NodeProto, visible: Set[str]) -> OnnxStep:
        expect_nodes(next(self.counter) + 1)
        domain = domain_of(node.domain)
        operator = f"{domain}:{node.op_type}" if domain else str(node.op_type)
        step = OnnxStep(
            node_name(node), operator, None, _trimmed(node.input), _trimmed(node.output), {}
        )
        with blame(step.place):
            if custom := find_custom(operator):
                given = {a.name: self.attribute(a, visible) for a in node.attribute}
                return replace(step, importer=_custom_importer(custom, given))
            if local := self.local_functions.get((node.domain, node.op_type, node.overload)):
                return self.call(step, node, local)
            opset = self.opsets.get(domain, 1)
            if (importer := find_importer(operator, opset)) is None:
                return self.defined_by_body(step, node, opset) if not domain else step
            expect(domain in self.opsets, "the model gives no opset for its domain")
            importer.check_inputs(step.inputs)
            kind_name = AttributeProto.AttributeType.Name
            changed = [a for a in node.attribute if not self.is_default(a, importer, visible)]
            importer.check_attributes({a.name: kind_name(a.type) for a in changed})
            attributes = {a.name: self.attribute(a, visible) for a in changed}
            return replace(step, importer=importer, attributes=attributes)

    def is_default(
        self, attribute: AttributeProto, importer: OnnxImporter, visible: Set[str]
    ) -> bool:
        listed = attribute.name in importer.defaults
        return listed and self.attribute(attribute, visible) == importer.defaults[attribute.name]

    def call(self, step: OnnxStep, node: NodeProto, function: FunctionProto) -> OnnxStep:
        """The step that runs a function's body on the inputs and outputs that the node has."""
        opsets = {**self.opsets, **opsets_of(function.opset_import)}
        body = self.inner(functions.instantiate(function, node), opsets, frozenset())
        inputs, outputs = tuple(filter(None, step.inputs)), tuple(filter(None, step.outputs))
        return OnnxStep(step.name, step.operator, CALL, inputs, outputs, {"body": body})

    def defined_by_body(self, step: OnnxStep, node: NodeProto, opset: int) -> OnnxStep:
        """An operator that the standard defines by other ones. Any other stays unsupported."""
        from ferrule.formats.onnx import schemas

        if (schema := schemas.schema_with_body(node, opset)) is None:
            return step
        if not schema.has_context_dependent_function:
            return self.call(step, node, schemas.standard_body(schema, node, opset, []))
        node = copy.deepcopy(node)  # or it would keep the whole file in memory

        def expand(*inputs: Value | None) -> list[Value | None]:
            function = schemas.standard_body(schema, node, opset, inputs)
            call = replace(self, counter=count()).call(step, node, function)
            body: OnnxBlock = call.attributes["body"]
            expect_supported(body)
            results = map(as_value, body.call({}, *(x for x in inputs if x is not None)))
            return [next(results) if name else None for name in step.outputs]

        return replace(step, importer=OnnxImporter(expand))

    def attribute(self, attribute: AttributeProto, visible: Set[str]) -> Any:
        expect(not attribute.ref_attr_name, f"the attribute {attribute.name!r} has no value")
        match attribute.type:
            case AttributeProto.TENSOR:
                return self.tensors.read(attribute.t)
            case AttributeProto.GRAPH:
                return self.inner(attribute.g, self.opsets, visible)
            case AttributeProto.STRING:
                return attribute.s.decode(errors="replace")
            case AttributeProto.STRINGS:
                return [text.decode(errors="replace") for text in attribute.strings]
            case AttributeProto.INT | AttributeProto.FLOAT:
                return attribute.i if attribute.type == AttributeProto.INT else attribute.f
            case AttributeProto.INTS | AttributeProto.FLOATS:
                return list(
                    attribute.ints if attribute.type == AttributeProto.INTS else attribute.floats
                )
        from onnx import helper

        return helper.get_attribute_value(attribute)


def opsets_of(imports: Iterable[OperatorSetIdProto]) -> dict[str, int]:
    return {domain_of(entry.domain): entry.version for entry in imports}


def domain_of(domain: str) -> str:
    return "" if domain == "ai.onnx" else domain


def node_name(node: NodeProto) -> str:
    """Nodes need not have names, but their outputs do."""
    return str(node.name or next(filter(None, node.output), ""))


def fed_names(graph: GraphProto) -> list[str]:
    """A graph's inputs. Old files list their initializers there too."""
    stored = {x.name for x in graph.initializer}
    return [x.name for x in graph.input if x.name not in stored]


def reads(node: NodeProto) -> list[str]:
    """The node's inputs, and the outer tensors that its own graphs read."""
    names = [name for name in node.input if name]
    for graph in (a.g for a in node.attribute if a.type == AttributeProto.GRAPH):
        own = {x.name for x in graph.input} | {x.name for x in graph.initializer}
        own.update(name for inner in graph.node for name in inner.output)
        wanted = [name for inner in graph.node for name in reads(inner)]
        names += [name for name in wanted + [x.name for x in graph.output] if name not in own]
    return names


def needed_nodes(
    nodes: Sequence[NodeProto], outputs: Sequence[str], given: Set[str]
) -> list[NodeProto]:
    """The nodes between the `given` tensors and the outputs, producers first."""
    makers: dict[str, int] = {}
    for index, node in enumerate(nodes):
        for name in filter(None, node.output):
            expect(name not in makers, f"the tensor {name!r} is made twice")
            makers[name] = index

    def producers(names: Iterable[str]) -> list[int]:
        return [makers[name] for name in names if name in makers and name not in given]

    done: dict[int, None] = {}
    entered: set[int] = set()
    stack = producers(outputs)[::-1]
    while stack:  # not recursive: real graphs are deeper than Python's stack
        if (index := stack[-1]) in entered:
            done[stack.pop()] = None
            continue
        entered.add(index)
        waiting = [i for i in producers(reads(nodes[index])) if i not in done]
        if entered.intersection(waiting):
            raise FerruleError(f"node {node_name(nodes[index])!r} is part of a cycle")
        stack += reversed(waiting)
    return [nodes[index] for index in done]


def expect_supported(block: OnnxBlock) -> None:
    missing: dict[str, list[str]] = defaultdict(list)
    for step in block.walk():
        if step.importer is None:
            missing[step.operator].append(repr(step.name))
    expect(
        not any(operator.startswith("com.microsoft.nchwc:") for operator in missing), FOR_ONE_CPU
    )
    listed = []
    for operator, names in missing.items():
        more = f" and {len(names) - NAMES_SHOWN} more" if len(names) > NAMES_SHOWN else ""
        listed.append(f"{operator} (node {', '.join(names[:NAMES_SHOWN])}{more})")
    expect(not missing, f"unsupported operators: {'; '.join(listed)}; {HELP}")


def _trimmed(names: Iterable[str]) -> tuple[str, ...]:
    listed = list(names)
    while listed and not listed[-1]:
        listed.pop()
    return tuple(listed)
