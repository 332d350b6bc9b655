"""Branches, loops, lists and assertions, in both generations of TensorFlow."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from ferrule import formats
from ferrule.errors import FerruleError
from ferrule.graph import Graph as Traced
from ferrule.graph import Scope, placeholder
from tests.tensorflow_format.graphs import FLOAT, INT32, Graph, f32, i32


def primitives(g, outputs, **types):
    """The names of the primitives outside any loop, and the guards, given inputs of these types."""
    source, scope = formats.read(formats.fetch(g.data), formats.Selection(None, outputs)), Scope()
    size = scope.symbol("n", 5)
    feeds = {
        name: placeholder(dtype, [size if dim == "n" else dim for dim in shape], name)
        for name, (dtype, shape) in types.items()
    }
    names = [node.op.name for node in Traced((), source.build(feeds)).nodes]
    return names, {guard for guard in scope.guards if guard[0] == "==" and guard[2]}


def switch_merge(g, predicate, x, then, otherwise):
    switch = g.Switch(x, predicate)
    pairs = zip(otherwise(switch), then(f"{switch}:1"), strict=True)
    return [g.Merge(*pair) for pair in pairs]


def frame(g, name, firsts, constants, test, body):
    fixed = [g.Enter(x, frame_name=name, is_constant=True) for x in constants]
    enters = [g.Enter(x, frame_name=name) for x in firsts]
    merges = [g.Merge(x, f"{name}/next{i}") for i, x in enumerate(enters)]
    going = g.LoopCond(test(*merges, *fixed))
    switches = [g.Switch(x, going) for x in merges]
    for i, x in enumerate(body(*(g.Identity(f"{x}:1") for x in switches), *fixed)):
        g.NextIteration(x, name=f"{name}/next{i}")
    return [g.Exit(x) for x in switches]


def test_nested_and_consecutive_conditionals(engine):
    g = Graph()
    x = g.input("x")
    positive = g.Greater(x, f32(0))

    def then(x):
        shared = g.Square(x)
        inner = switch_merge(g, g.Less(x, f32(3)), shared, lambda y: [g.Neg(y)], lambda y: [y])
        return [*inner, shared]

    a, b = switch_merge(g, positive, x, then, lambda y: [g.Abs(y), y])
    (y,) = switch_merge(g, positive, g.Add(a, b), lambda y: [g.Add(y, f32(1))], lambda y: [y])
    model = g.load(engine, outputs=[y, a])
    results = [list(model.run({"x": f32(x)}).values()) for x in (-2, 2, 4)]
    assert results == [[0, 2], [1, -4], [33, 16]]
    assert primitives(g, (y,), x=(np.float32, []))[0].count("if") == 2


def test_nested_frames_with_a_conditional(engine):
    """The sum of the odd numbers below i, for each i below n."""
    g = Graph()

    def add_if_odd(j, total, _):
        odd = g.Equal(g.FloorMod(j, i32(2)), i32(1))
        added = g.Switch(j, odd)
        (total,) = switch_merge(g, odd, total, lambda t: [g.Add(t, f"{added}:1")], lambda t: [t])
        return [g.Add(j, i32(1)), total]

    def outer(i, total, _):
        zero = g.Mul(i, i32(0))
        inner = frame(g, "inner", [zero, total], [i], lambda j, _, i: g.Less(j, i), add_if_odd)
        return [g.Add(i, i32(1)), inner[1]]

    n = g.input("n", INT32)
    _, y = frame(g, "outer", [i32(0), i32(0)], [n], lambda i, _, n: g.Less(i, n), outer)
    model = g.load(engine, outputs=[y])
    for count in (0, 3, 70):
        assert model.run({"n": i32(count)})[y] == sum((i // 2) ** 2 for i in range(count))
    assert primitives(g, (y,), n=(np.int32, []))[0].count("while") == 1


def test_a_tensor_array_of_growing_entries(engine):
    g = Graph()
    array = g.TensorArrayV3(i32(0), dtype=INT32, dynamic_size=True)

    def body(i, flow, handle, _):
        return [g.Add(i, i32(1)), g.TensorArrayWriteV3(handle, i, g.Range(i32(0), i, i32(1)), flow)]

    constants = [array, g.input("n", INT32)]
    _, flow = frame(g, "w", [i32(0), f"{array}:1"], constants, lambda i, *r: g.Less(i, r[2]), body)
    y = g.TensorArrayConcatV3(array, flow, dtype=INT32)
    assert g.run(engine, [y], n=i32(4))[0].tolist() == [0, 0, 1, 0, 1, 2]


def running_sums():
    """A recurrent layer as Keras writes one, which also reads its input by a slice."""
    g = Graph()
    x, unknown, names = g.input("x", shape=[-1, 2]), i32(-1), "i total xs ys x n"

    def body(f, i, total, xs, ys, x, n):
        begin = f.Pack(i)
        row = f.StridedSlice(x, begin, f.Add(begin, i32(1)), i32([1]), shrink_axis_mask=1)
        total = f.Add(total, f.Mul(row, f.TensorListGetItem(xs, i, unknown, element_dtype=FLOAT)))
        return [f.Add(i, i32(1)), total, xs, f.TensorListSetItem(ys, i, total), x, n]

    n = g.Gather(g.Shape(x), i32(0))
    lists = g.TensorListFromTensor(x, unknown), g.TensorListReserve(unknown, n, element_dtype=FLOAT)
    loop = g.StatelessWhile(
        *(i32(0), f32([0, 0]), *lists, x, n),
        cond=g.function("test", names, lambda f, i, *rest: [f.Less(i, rest[-1])]),
        body=g.function("body", names, body),
    )
    g.TensorListStack(f"{loop}:3", unknown, element_dtype=FLOAT, name="y")
    return g


def test_a_loop_over_lists_of_any_length(engine):
    model = running_sums().load(engine)
    for length in (3, 1, 40, 7):
        x = np.random.default_rng(length).random((length, 2), np.float32)
        assert_allclose(model.run({"x": x})["y"], np.cumsum(x * x, 0), rtol=1e-5)


def test_a_loop_over_lists_is_one_loop_for_all_lengths():
    names, fixed = primitives(running_sums(), ("y",), x=(np.float32, ["n", 2]))
    assert names.count("while") == 1 and not fixed


def test_pushing_onto_a_list(engine):
    g = Graph()
    loop = g.While(
        *(g.input("x"), g.EmptyTensorList(i32(-1), i32(-1), element_dtype=FLOAT)),
        cond=g.function("test", "x xs", lambda f, x, _: [f.Less(x, f32(20))]),
        body=g.function(
            "body", "x xs", lambda f, x, xs: [f.Add(x, x), f.TensorListPushBack(xs, x)]
        ),
    )
    y = g.TensorListStack(f"{loop}:1", i32(-1), element_dtype=FLOAT)
    model = g.load(engine, outputs=[y])
    assert model.run({"x": f32(3)})[y].tolist() == [3, 6, 12]
    assert model.run({"x": f32(11)})[y].tolist() == [11]


def test_case_takes_its_last_branch_by_default(engine):
    g = Graph()
    ops = ("Neg", "Square", "Sqrt")
    branches = [g.function(op, "x", lambda f, x, op=op: [getattr(f, op)(x)]) for op in ops]
    y = g.Case(g.input("i", INT32), g.input("x"), branches=branches, Tout=[FLOAT])
    model = g.load(engine)
    results = [model.run({"i": i32(i), "x": f32(9)})[y] for i in (0, 1, 2, 7, -1)]
    assert results == [-9, 81, 3, 3, 3]


def test_a_training_branch_is_refused_only_when_taken(engine):
    g = Graph()
    noisy = g.function("noisy", "x", lambda f, x: [f.RandomPoissonV2(f.Shape(x), name="noise")])
    plain = g.function("plain", "x", lambda f, x: [x])
    inputs = g.input("training", "bool", []), g.input("x", shape=[])
    y = g.If(*inputs, then_branch=noisy, else_branch=plain, Tout=[FLOAT])
    model = g.load(engine)
    assert model.run({"training": np.array(False), "x": f32(2)})[y] == 2
    with pytest.raises(
        FerruleError, match=r"unsupported operators: RandomPoissonV2 \(node 'noise'"
    ):
        model.run({"training": np.array(True), "x": f32(2)})


def test_a_guarded_assertion(engine):
    g = Graph()
    x = g.input("x")
    positive = g.Greater(x, f32(0))

    def fail(pivot):
        message = g.StringFormat(x)
        return [g.Identity(pivot, "^" + g.Assert(pivot, message, name="must_be_positive"))]

    (guard,) = switch_merge(g, positive, positive, lambda pivot: [g.Identity(pivot)], fail)
    y = g.Sqrt(x, f"^{guard}")
    model = g.load(engine, outputs=[y])
    assert model.run({"x": f32(4)})[y] == 2
    with pytest.raises(FerruleError, match=r"must_be_positive.*assertion failed"):
        model.run({"x": f32(-4)})


def test_functions_name_their_nodes_outputs(engine):
    g = Graph()

    def body(f, x):
        top = f.TopKV2(x, i32(1))
        parts = f.Split(i32(0), x, num_split=2)
        return [f"{top}:indices:0", f"{parts}:output:1", f.AsString(x)]

    g.function("f", "x", body)
    call = g.PartitionedCall(g.input("x"), f=g.function("g", "x", body), Tout=[INT32, FLOAT])
    by_name = g.Identity(g.f("x"), T=INT32)
    results = g.run(engine, [call, f"{call}:1", by_name], x=f32([3, 8]))
    assert [y.tolist() for y in results] == [[1], [8], [1]]


def test_broken_control_flow_is_refused():
    g = Graph()
    x = g.input("x")
    merged, inside = g.Merge(x, g.Neg(x)), g.Enter(x, frame_name="w")
    cycle = g.Identity(g.Identity("cycle"), name="cycle")
    again = g.function("again", "x", lambda f, x: [f.again(x)])
    cases = {
        merged: "does not join",
        inside: "inside a loop",
        g.Exit(inside): "LoopCond",
        g.Exit(x): "in no loop",
        cycle: "cycle",
        g.PartitionedCall(x, f=again, Tout=[FLOAT]): "nest more than",
    }
    for output, message in cases.items():
        with pytest.raises(FerruleError, match=message):
            g.load(outputs=[output])
