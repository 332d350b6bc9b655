"""Lists that grow and sizes from data take one program. float16 rounds where it is stored."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.support import compilations
from tests.tensorflow_format.graphs import FLOAT, INT32, Graph, Type, f32, i32, type_of

ANY = i32(-1)


def compiles_for(g, engine, calls, expected):
    model = g.load(engine, outputs=["y"], cache=False)
    with compilations() as compiled:
        for feeds in calls:
            y, wanted = model.run(feeds)["y"], expected(**feeds)
            assert y.shape == wanted.shape
            assert_allclose(y, wanted, rtol=1e-5, atol=1e-5)
    return len(compiled)


def collecting(write):
    """A loop over the rows of x, which `write` puts in a list that starts empty."""
    g, names = Graph(), "i xs x n"
    x = g.input("x", shape=[-1, 2])

    def body(f, i, xs, x, n):
        return [f.Add(i, i32(1)), write(g, f, xs, i, f.Gather(x, i)), x, n]

    loop = g.While(
        *(i32(0), g.EmptyTensorList(ANY, ANY, element_dtype=FLOAT), x),
        g.Gather(g.Shape(x), i32(0)),
        cond=g.function("test", names, lambda f, i, *rest: [f.Less(i, rest[-1])]),
        body=g.function("body", names, body),
    )
    g.TensorListStack(f"{loop}:1", i32([2]), element_dtype=FLOAT, name="y")
    return g


def push(g, f, xs, i, row):
    return f.TensorListPushBack(xs, row)


def set_every_other(g, f, xs, i, row):
    return f.TensorListSetItem(xs, f.Add(i, i), row, resize_if_index_out_of_bounds=True)


def push_two_and_pop(g, f, xs, i, row):
    longer = f.TensorListPushBack(f.TensorListPushBack(xs, row), f.Neg(row))
    return f.TensorListPopBack(longer, ANY, element_dtype=FLOAT)


def push_if_positive(g, f, xs, i, row):
    then = g.function("then", "xs row", lambda f, xs, row: [f.TensorListPushBack(xs, row)])
    otherwise = g.function("otherwise", "xs row", lambda f, xs, row: [xs])
    positive = f.Greater(f.Sum(row, i32(0)), f32(0))
    return f.If(positive, xs, row, then_branch=then, else_branch=otherwise, Tout=[Type("variant")])


WRITES = {
    push: lambda x: x,
    set_every_other: lambda x: np.stack([x, 0 * x], 1).reshape(-1, 2)[:-1],
    push_two_and_pop: lambda x: x,
    push_if_positive: lambda x: x[x.sum(1) > 0],
}


@pytest.mark.parametrize("write", WRITES)
def test_a_list_that_grows(engine, write):
    calls = [{"x": f32(np.random.default_rng(n).normal(size=(n, 2)))} for n in (5, 1, 70, 2)]
    assert compiles_for(collecting(write), engine, calls, WRITES[write]) <= 1
    empty = [{"x": f32(np.zeros((0, 2)))}]
    assert compiles_for(collecting(write), engine, empty, lambda x: x) <= 1


def test_a_tensor_array_grows_to_the_rows_scattered_into_it(engine):
    g = Graph()
    array, places = g.TensorArrayV3(i32(0), dtype=FLOAT, dynamic_size=True), g.input("at", INT32)
    rows = g.ExpandDims(g.Cast(places, DstT=FLOAT), i32(1))
    flow = g.TensorArrayScatterV3(array, places, rows, f"{array}:1")
    g.TensorArrayConcatV3(array, flow, dtype=FLOAT, name="y")

    def expected(at):
        return f32([i * (i in at) for i in range(max(at) + 1)])

    calls = [{"at": i32(at)} for at in ([3, 1], [0], [2, 9, 4])]
    assert compiles_for(g, engine, calls, expected) <= 1


IMAGE = f32(np.random.default_rng(0).random((1, 6, 9, 2)))
BOXES = f32([[0.1, 0.2, 0.8, 1.1]]), i32([0])
SIZES = [i32(size) for size in ([3, 4], [1, 1], [10, 2])]
SETTINGS = {
    "ResizeArea": (lambda g, s: g.ResizeArea(IMAGE, s, align_corners=True, name="y"), SIZES),
    "ResizeBilinear": (
        lambda g, s: g.ResizeBilinear(IMAGE, s, align_corners=True, name="y"),
        SIZES,
    ),
    "CropAndResize": (lambda g, s: g.CropAndResize(IMAGE, *BOXES, s, name="y"), SIZES),
    "LinSpace": (lambda g, s: g.LinSpace(f32(1), f32(4), s, name="y"), i32([5, 1, 2])),
    "Range": (lambda g, s: g.Range(f32(0), f32(4), s, Tidx=FLOAT, name="y"), f32([0.3, 5, 2])),
    "Range of integers": (lambda g, s: g.Range(i32(0), i32(9), s, name="y"), i32([2, 1, 9])),
    "IRFFT": (lambda g, s: g.IRFFT(g.RFFT(IMAGE, s), s, name="y"), i32([[8], [1], [7]])),
}


@pytest.mark.parametrize("name", SETTINGS)
def test_a_setting_from_data_gives_what_a_constant_one_does(engine, name):
    add, values = SETTINGS[name]

    def expected(s):
        add(fixed := Graph(), s)
        return fixed.run("reference", ["y"])[0]

    g = Graph()
    add(g, g.input("s", type_of(values[0])))
    assert compiles_for(g, engine, [{"s": np.array(s)} for s in values], expected) <= 1


def test_float16_rounds_at_casts_bitcasts_states_and_outputs(engine):
    g, half, small = Graph(), Type("half"), np.float16(0.25)
    x = g.input("x", half)
    loop = g.While(
        *(i32(0), x),
        T=[INT32, half],
        cond=g.function("test", "i x", lambda f, i, x: [f.Less(i, i32(8))]),
        body=g.function("body", "i x", lambda f, i, x: [f.Add(i, i32(1)), f.Add(x, small)]),
    )
    cases = {
        g.Sub(g.Add(x, small), x): 0.25,
        g.Div(g.Square(x), x): 1024,
        g.Sub(g.Cast(g.Add(g.Cast(x, DstT=FLOAT), f32(0.25)), DstT=half), x): 0,
        g.Bitcast(g.Add(x, np.float16(0.75)), type=Type("uint16")): np.float16(1025).view("u2"),
        f"{loop}:1": 1024,
        g.Square(x): np.inf,
    }
    assert g.run(engine, list(cases), x=np.array(1024, np.float16)) == list(cases.values())
