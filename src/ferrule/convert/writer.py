"""Writing a lowered graph as ONNX's messages."""

import hashlib
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, helper, numpy_helper

from ferrule.convert.nodes import Operator
from ferrule.formats.onnx.tensors import SubByte
from ferrule.graph import Array, DType, Graph, Node, Sym, Value
from ferrule.graph.dims import formula_of
from ferrule.graph.formulas import Formula
from ferrule.ops import contents, expect
from ferrule.ops.control import If, Scan, While

MOST_BYTES = 2**31 - 2**24  # of weights: a message ends at 2 GiB, and the nodes need room too

# Where a symbol's size is read: an axis of an input, or an entry of a tensor that is computed.
Place = tuple[Value, int]


class Writer:
    """Writes one graph. The writers of its branches and loops keep their constants in it."""

    def __init__(
        self, places: Mapping[str, Place], taken: Iterable[str], root: "Writer | None" = None
    ) -> None:
        self.root: Writer = root or self
        self.places, self.taken, self.repeats = places, set(taken), Counter[str]()
        self.names: dict[Value, str] = {}
        self.wanted: dict[Value, str] = {}  # names for results that are yet to be written
        self.nodes: list[NodeProto] = []
        self.initializers: list[TensorProto] = []
        self.known: dict[Hashable, str] = {}  # what has been written, so that it is written once
        self.weight_bytes = 0
        self.opset = 18

    def fresh(self, stem: str) -> str:
        root, name = self.root, stem
        while name in root.taken:
            root.repeats[stem] += 1
            name = f"{stem}_{root.repeats[stem]}"
        root.taken.add(name)
        return name

    def write(self, graph: Graph, outputs: Sequence[str]) -> None:
        """The last outputs get these names. Those before them are measured sizes."""
        results = list(zip(graph.outputs[-len(outputs) :], outputs, strict=True))
        self.wanted = dict(results)
        for node in graph.nodes:
            self.names.update(zip(node.outputs, self._node(node), strict=True))
        for x, name in results:
            if self.name(x) != name:
                self.nodes.append(helper.make_node("Identity", [self.name(x)], [name]))

    def name(self, x: Value) -> str:
        if x.data is not None:
            return self.root.constant(x.data)
        return self.names[x] if x.sizes is None else self.root.sizes(x.sizes, x.dtype)

    def constant(self, array: Array, owner: Hashable = None, bits: int = 0) -> str:
        """Equal constants are stored once for each owner."""
        key = owner, bits, array.dtype, array.shape, hashlib.sha256(array.tobytes()).digest()
        if key not in self.known:
            self.weight_bytes += array.nbytes
            expect(self.weight_bytes <= MOST_BYTES, "the weights are past ONNX's limit of 2 GiB")
            self.known[key] = self.fresh("constant")
            write = _nibbles if bits else numpy_helper.from_array
            self.initializers.append(write(array, self.known[key]))
        return self.known[key]

    def sizes(self, dims: Array, dtype: DType) -> str:
        """A constant that holds symbols, as arithmetic on the sizes of the run."""
        parts = [self._formula(formula_of(dim)) for dim in dims.flat]
        name = self._shared("Concat", *parts, axis=0) if len(parts) > 1 else parts[0]
        if dims.ndim != 1:
            name = self._shared("Reshape", name, self._integers(*dims.shape))
        to = helper.np_dtype_to_tensor_dtype(dtype)
        return name if dtype == np.int64 else self._shared("Cast", name, to=to)

    def _formula(self, formula: Formula) -> str:
        terms = []
        for atoms, factor in formula:
            factors = [self._atom(*atom) for atom in atoms]
            factors += [self._integers(factor)] if factor != 1 or not atoms else []
            terms.append(reduce(lambda a, b: self._shared("Mul", a, b), factors))
        return reduce(lambda a, b: self._shared("Add", a, b), terms)

    def _atom(self, kind: str, *parts: Any) -> str:
        if kind == "div":
            return self._shared("Div", *map(self._formula, parts))
        if kind == "ramp":
            return self._shared("Max", self._formula(parts[0]), self._integers(0))
        x, i = self.places[parts[0]]
        if x.is_input:
            return self._shared("Shape", self.name(x), start=i, end=i + 1)
        return self._shared("Gather", self.name(x), self._integers(i))

    def _integers(self, *numbers: int) -> str:
        return self.constant(np.array(numbers, np.int64))

    def _shared(self, kind: str, *inputs: str, **attributes: Any) -> str:
        if (key := (kind, inputs, repr(attributes))) not in self.known:
            self.known[key] = name = self.fresh("size")
            self.nodes.append(helper.make_node(kind, inputs, [name], name, **attributes))
        return self.known[key]

    def _inputs(self, node: Node) -> list[str]:
        if node.op.name == "DequantizeLinear" and node.inputs[0].constant:
            # ONNX Runtime rewrites signed weights and their zero points, and fails on shared ones.
            return [
                self.root.constant(contents(x), node, x.bits if isinstance(x, SubByte) else 0)
                for x in node.inputs
            ]
        return [self.name(x) for x in node.inputs]

    def _node(self, node: Node) -> list[str]:
        op, inputs = node.op, self._inputs(node)
        if isinstance(op, Operator):
            if op.kind.endswith("Linear") and (
                node.inputs[2].dtype.itemsize == 2 or "block_size" in op.attributes
            ):
                self.root.opset = 21  # the first that quantizes to 16 bits, or in blocks
            if (key := (op.kind, tuple(inputs), repr(op.attributes))) not in self.known:
                (self.known[key],) = self._add(node, op.kind, inputs, op.skipped, **op.attributes)
            return [self.known[key]]
        if isinstance(op, If):
            (first, second), end = op.bodies, 1 + len(op.bodies[0].inputs)
            then, otherwise = self._body(first, inputs[1:end]), self._body(second, inputs[end:])
            return self._add(node, "If", inputs[:1], then_branch=then, else_branch=otherwise)
        if isinstance(op, Scan):
            count = op.states + op.sequences
            body = self._body(op.bodies[0], inputs[count:])
            return self._add(node, "Scan", inputs[:count], body=body, num_scan_inputs=op.sequences)
        assert isinstance(op, While)
        # ONNX's body also takes the turn's number and the condition, and gives the condition.
        (turn,), count = op.bodies, len(node.outputs)
        extras = Value(np.dtype(np.int64), ()), Value(np.dtype(bool), ())
        loop = Graph([*extras, *turn.inputs], [turn.outputs[0], *turn.outputs])
        body = self._body(loop, inputs[count:])
        return self._add(node, "Loop", ["", inputs[0], *inputs[:count]], body=body)

    def _add(
        self, node: Node, kind: str, inputs: list[str], skipped: int = 0, /, **attributes: Any
    ) -> list[str]:
        stem = f"{node.sources[0]}/{kind}" if node.sources else kind
        name, unused = self.fresh(stem), [self.fresh(stem) for _ in range(skipped)]
        names = [name, *(self.fresh(stem) for _ in node.outputs[1:])]
        outputs = [self.wanted.get(y, own) for y, own in zip(node.outputs, names, strict=True)]
        self.nodes.append(helper.make_node(kind, inputs, unused + outputs, name, **attributes))
        return outputs

    def _body(self, graph: Graph, captured: Sequence[str]) -> GraphProto:
        """Its last inputs are tensors of the graphs around it, which it reads by name."""
        inner, count = Writer(self.places, (), self.root), len(graph.inputs) - len(captured)
        arguments = [self.fresh("argument") for _ in range(count)]
        results = [self.fresh("result") for _ in graph.outputs]
        inner.names.update(zip(graph.inputs, [*arguments, *captured], strict=True))
        inner.write(graph, results)
        inputs = list(map(declare, arguments, graph.inputs))
        outputs = list(map(declare, results, graph.outputs))
        return helper.make_graph(inner.nodes, self.fresh("body"), inputs, outputs)


def _nibbles(array: Array, name: str) -> TensorProto:
    flat = np.pad(array.ravel().view(np.uint8), (0, array.size % 2))
    kind = TensorProto.INT4 if array.dtype.kind == "i" else TensorProto.UINT4
    packed = (flat[::2] & 15 | flat[1::2] << 4).tobytes()
    return TensorProto(name=name, data_type=kind, dims=array.shape, raw_data=packed)


def declare(name: str, x: Value, labels: Sequence[str | None] | None = None) -> ValueInfoProto:
    """`labels` has a name, if there is one, for each axis whose size varies."""
    pairs = zip(x.shape, labels or [None] * x.rank, strict=True)
    shape = [label if isinstance(dim, Sym) else int(dim) for dim, label in pairs]
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), shape)
