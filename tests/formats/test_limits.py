"""A small file that asks for too much is refused before the memory or the time is spent."""

import tracemalloc
from functools import partial

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from onnx import TensorProto

import ferrule
from ferrule import FerruleError
from ferrule.formats import limits
from tests.onnx_format.helpers import f32, parse, single
from tests.onnx_format.test_files import FUNCTION, body
from tests.tensorflow_format.graphs import FLOAT, Graph, i32, set_shape
from tests.tensorflow_format.test_control import switch_merge
from tests.tflite_format.models import Net, Op, T, const, fed, serialize
from tests.tflite_format.test_control import loop
from tests.tflite_format.test_source import composite

HUGE = 1 << 28


def refused(model, message):
    data = model if isinstance(model, bytes) else model.SerializeToString()
    tracemalloc.start()  # NumPy reports its arrays too
    try:
        with pytest.raises(FerruleError, match=message):
            ferrule.load(data)
        assert tracemalloc.get_traced_memory()[1] < 32 << 20
    finally:
        tracemalloc.stop()


def onnx_input(shape):
    return parse(f"g (float{shape} x) => (float{shape} x) {{}}")


def onnx_constant(shape):
    model = body("y = Add(x, w)")
    model.graph.initializer.add(name="w", data_type=TensorProto.FLOAT, dims=shape)
    return model


def tensorflow_input(shape):
    g = Graph()
    g.Identity(g.input("x", shape=shape))
    return g.data


def tensorflow_constant(shape, values=()):
    g = Graph()
    g.Add(g.const(np.float32(0)), g.input("x", shape=[]))
    tensor = g.graph.node[0].attr[0].value.tensor
    tensor.ClearField("tensor_content")
    tensor.float_val.extend(values)
    set_shape(tensor.tensor_shape, shape)
    return g.data


def tflite_input(shape):
    return serialize(Net(outputs=[fed([1.0], fields={"shape": shape})]))


def tflite_constant(shape):
    return serialize(Net(outputs=[const([1.0], fields={"shape": shape})]))


MAKERS = [onnx_input, onnx_constant, tensorflow_input, tensorflow_constant]
MAKERS += [tflite_input, tflite_constant]


@pytest.mark.parametrize("make", MAKERS)
@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ([1] * 33, "33 axes, and the limit is 32"),
        ([1] * 99, "99 axes, and the limit is 32"),
        ([HUGE] * 2, "past the limit"),
        ([0, HUGE, HUGE, HUGE], "past the limit"),
    ],
)
def test_shapes(make, shape, message):
    refused(make(shape), message)


@pytest.mark.parametrize("values", [[], [1], [1, 2]])
def test_a_constant_that_repeats_its_last_value(values):
    refused(tensorflow_constant([HUGE, 3], values), "expands past the limit of 2147483648 bytes")


def sparse(shape):
    """Its levels say that every element is stored, but only one is."""
    layout = schema.SparsityParametersT(traversalOrder=[0, 1])
    layout.dimMetadata = [schema.DimensionMetadataT(denseSize=size) for size in shape]
    return serialize(Net(outputs=[const([1.0], fields={"shape": shape, "sparsity": layout})]))


def test_a_sparse_constant():
    assert ferrule.load(sparse([1, 1]), engine="reference").run({})["t0"] == 1
    refused(sparse([HUGE, 3]), "expands past the limit")
    refused(sparse([HUGE, 1]), "exceeds its shape or its data")


def test_a_window():
    pool = single("AveragePool", f32([[1, 2]]), kernel_shape=[HUGE], auto_pad="SAME_UPPER")
    refused(pool[0], "past both its input and 65536 taps")


def test_a_shape_with_too_many_entries():
    nodes = "s = ConstantOfShape<value = int64[1] {1}>(n) y = Reshape(x, s)"
    refused(body(nodes, n=[HUGE]), f"Reshape.*{HUGE}")


def test_constants_that_grow_are_not_folded_without_end(monkeypatch):
    monkeypatch.setattr("ferrule.graph.values.MOST_GROWN", 1 << 18)
    tiles = " ".join(f"t{i + 1} = Tile(t{i}, n)" for i in range(7))
    model = body(f"{tiles} y = Add(x, t7)", t0=np.arange(1 << 12, dtype="f4"), n=[8])
    refused(model, "do not broadcast")


def test_functions_that_double():
    calls = (
        f"{FUNCTION} F{i + 1} (x) => (y) {{ a = local.F{i}(x) y = local.F{i}(a) }}"
        for i in range(30)
    )
    text = (
        f"g (float x) => (float y) {{ y = local.F30(x) }} {FUNCTION} F0 (x) => (y) {{ y = Neg(x) }}"
    )
    refused(parse(text + "".join(calls)), "more than 1000000 nodes")


def test_composites_that_triple():
    def calls(index):
        x = fed([1.0])
        parts = [composite(x, T(), index) for _ in range(3)]
        return Net(*parts, Op("ADD_N", [part.outputs[0] for part in parts], T()))

    nets = [*map(calls, range(1, 16)), Net(Op("NEG", [fed([1.0])], T()))]
    refused(serialize(*nets), "more than 1000000 nodes")


def test_branches_and_calls_that_are_deep_only_together():
    def nested(f, x, inner, depth):
        if not depth:
            return [f.PartitionedCall(x, f=inner)]
        test = f.Less(x, np.float32(depth))
        return switch_merge(f, test, x, lambda y: nested(f, y, inner, depth - 1), lambda y: [y])

    def graph(functions):
        g = Graph()
        inner = g.function("f", "x", lambda f, x: [f.Neg(x)])
        for i in range(functions):
            inner = g.function(f"f{i}", "x", partial(nested, inner=inner, depth=20))
        g.PartitionedCall(g.input("x", shape=[]), f=inner, Tout=[FLOAT])
        return g

    assert list(graph(3).load().run({"x": np.float32(-2)}).values()) == [2]
    refused(graph(9).data, "nest over 64 deep")


def test_nodes_are_counted_before_they_are_read(monkeypatch):
    monkeypatch.setattr(limits, "MAX_NODES", 2)
    g = Graph()
    g.Unknown(g.Unknown(g.input("x")))
    a, b = T(), T()
    net = Net(Op("Unknown", [fed([1.0])], a), Op("Unknown", [a], b), Op("Unknown", [b], T()))
    for model in (body("a = Unknown(x) b = Unknown(a) y = Unknown(b)"), g.data, serialize(net)):
        refused(model, "more than 2 nodes")


def onnx_loops(depth):
    nodes = "t0 = Neg(s0)"
    for i in range(depth):
        states = f"(int64 i{i}, bool c{i}, float s{i}) => (bool c{i}, float t{i})"
        nodes = f"t{i + 1} = Loop<body = b {states} {{ {nodes} }}>(n, , s{i + 1})"
    return parse(f"g (float s{depth}) => (float t{depth}) {{ {nodes} }}", n=3).SerializeToString()


def tensorflow_loops(depth):
    g = Graph()
    test = g.function("test", "x", lambda f, x: [f.Less(x, np.float32(9))])
    inner = g.function("b", "x", lambda f, x: [f.Add(x, x)])
    for i in range(depth - 1):
        inner = g.function(f"b{i}", "x", lambda f, x, b=inner: [f.While(x, cond=test, body=b)])
    g.While(g.input("x", shape=[]), cond=test, body=inner)
    return g.data


def tflite_loops(depth):
    x = fed([1.0])
    loops = [Net(loop([x], [T(shape=(1,))], depth + 1, i + 1)) for i in range(depth)]
    return serialize(*loops, Net(Op("ADD", [x, x], T())), Net(Op("LESS", [x, [9.0]], T(bool))))


@pytest.mark.parametrize(
    ("make", "expected"), [(onnx_loops, -1), (tensorflow_loops, 16), (tflite_loops, 16)]
)
def test_nested_loops(make, expected, monkeypatch):
    monkeypatch.setattr(limits, "MAX_BODIES", 50)

    def run(depth):
        model = ferrule.load(make(depth), engine="reference")
        return model.run({x.name: np.ones(x.shape, x.dtype) for x in model.inputs})[
            model.outputs[0].name
        ]

    assert run(3) == expected
    with pytest.raises(FerruleError, match="nested loops need over 50 copies"):
        run(15)


def test_tensors_taken_apart():
    nodes = "s = SplitToSequence(x) t = SequenceInsert(s, x) y = ConcatFromSequence<axis=0>(t)"
    refused(parse(f"g (float[{HUGE}] x) => (float[?] y) {{ {nodes} }}"), "separate tensors")
    for take_apart in (
        lambda g, x: g.Unpack(x, num=HUGE),
        lambda g, x: g.TensorListLength(
            g.TensorListPushBack(g.TensorListFromTensor(x, i32(-1)), x)
        ),
        lambda g, x: g.TensorListLength(
            g.TensorListSetItem(g.TensorListFromTensor(x, i32(-1)), i32(0), x)
        ),
    ):
        g = Graph()
        take_apart(g, g.input("x", shape=[HUGE, 1]))
        refused(g.data, "separate tensors")


def test_an_output_with_a_huge_number():
    g = Graph()
    g.Neg(g.Neg(g.input("x", shape=[]), T=FLOAT) + ":999999999")
    refused(g.data, "no output 999999999")


def test_sampling_in_many_dimensions():
    ones = np.ones([1] * 26, np.float32)
    refused(single("DeformConv", ones, ones, np.repeat(ones, 24, 1))[0], "weights of")


def test_a_range_that_never_ends():
    refused(single("Range", *f32(0, np.inf, 1), fed=0)[0], "cannot be counted")
