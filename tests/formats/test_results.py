"""Values that C leaves undefined, and odd names, from each format down to machine code."""

import numpy as np
import pytest
from onnx import helper

import ferrule
from ferrule import FerruleError
from tests.onnx_format.helpers import apply, f32, single
from tests.tensorflow_format.graphs import FLOAT, INT32, Graph, i32, run_op
from tests.tflite_format.models import Net, Op, T, fed, run, serialize

LOWEST = -(2**31)


def tflite(engine, kind, first, *rest):
    return run(engine, Op(kind, [fed(first), *map(fed, rest)], T(first.dtype)))


def tensorflow(engine, op, first, second):
    g = Graph()
    y = getattr(g, op)(g.input("a", "int32"), g.input("b", "int32"), Tparams=INT32)
    return g.run(engine, [y], a=first, b=second)[0]


def onnx(engine, operator, first, second):
    return apply(engine, operator, first, second, fed=2)


DIVISIONS = [(tensorflow, "FloorDiv"), (tensorflow, "Div"), (tflite, "FLOOR_DIV"), (tflite, "DIV")]
REMAINDERS = [(tensorflow, "FloorMod"), (tflite, "FLOOR_MOD")]


@pytest.mark.parametrize("operator", ["Div", "Mod"])
def test_integer_division_by_zero_gives_zero_in_onnx(engine, operator):
    assert onnx(engine, operator, i32([7, -7, 0]), i32([0, 0, 0])).tolist() == [0, 0, 0]


@pytest.mark.parametrize(("call", "operator"), DIVISIONS + REMAINDERS)
def test_integer_division_by_zero_is_an_error_elsewhere(engine, call, operator):
    with pytest.raises(FerruleError, match=r"node .*division by zero"):
        call(engine, operator, i32([7, 7]), i32([1, 0]))


@pytest.mark.parametrize(
    ("call", "operator"), [(onnx, "Div"), (onnx, "Mod"), *DIVISIONS, *REMAINDERS]
)
def test_the_quotient_that_overflows_wraps(engine, call, operator):
    expected = 0 if "mod" in operator.lower() else LOWEST
    assert call(engine, operator, i32([LOWEST]), i32([-1])).tolist() == [expected]


@pytest.mark.parametrize("index", [3, -4, 2**31 - 1, LOWEST])
@pytest.mark.parametrize(
    ("call", "operator"), [(onnx, "Gather"), (tensorflow, "Gather"), (tflite, "GATHER")]
)
def test_an_index_out_of_range_is_an_error(engine, call, operator, index):
    with pytest.raises(FerruleError, match=r"node .*out of range"):
        call(engine, operator, i32([1, 2, 3]), i32([0, index]))


def test_a_place_to_write_out_of_range_is_an_error(engine):
    with pytest.raises(FerruleError, match=r"node 'n'.*out of range"):
        apply(engine, "ScatterND", f32(1, 2), [[2]], f32(5), fed=2)
    with pytest.raises(FerruleError, match="out of range"):
        run_op(engine, "ScatterNd", i32([[2]]), f32(5), i32([2]), T=FLOAT)


def test_floats_that_fit_no_integer(engine):
    y = apply(engine, "Cast", f32(np.nan, np.inf, -np.inf, 3e9), to=6)
    assert y.tolist() == [0, 2**31 - 1, LOWEST, 2**31 - 1]


NAME = "a\0\"'\\\n\r;%0 @f {x} */ \x1b[2J <b>名\U0001f600/../"


def named_onnx():
    model, _ = single("Gather", f32(1, 2), [0], fed=2)
    model.graph.input[1].type.CopyFrom(helper.make_tensor_type_proto(7, [NAME]))
    model.graph.input[1].name = model.graph.node[0].input[1] = f"{NAME}in"
    model.graph.output[0].name = model.graph.node[0].output[0] = model.graph.node[0].name = NAME
    return model.SerializeToString()


def named_tensorflow():
    g = Graph()
    g.Gather(g.input("x0"), g.input(f"{NAME}in", "int64"), name=NAME, Tparams=FLOAT)
    return g.data


def named_tflite():
    indices = fed(np.int64([0]), name=f"{NAME}in", fields={"shapeSignature": [-1]})
    return serialize(Net(Op("GATHER", [fed([1.0, 2.0], name="x0"), indices], T(name=NAME))))


@pytest.mark.parametrize("make", [named_onnx, named_tensorflow, named_tflite])
def test_names_stay_text(make):
    for _ in ("compiled", "from the cache"):
        model = ferrule.load(make())
        for indices in ([1], [1, 0]):
            results = model.run({"x0": f32(5, 6), f"{NAME}in": np.int64(indices)})
            assert results[NAME].tolist() == [5 + i for i in indices]
        with pytest.raises(FerruleError) as raised:
            model.run({"x0": f32(5, 6), f"{NAME}in": np.int64([2])})
        assert f"node {NAME!r}" in str(raised.value)


def test_response_normalization_at_the_extremes(engine):
    x = f32([[3e38], [1]])
    assert apply(engine, "LRN", x, size=3).tolist() == [[[0], [0]]]  # the square overflows
    with pytest.raises(FerruleError, match="must be finite"):
        apply(engine, "LRN", x, size=3, bias=-np.inf)
    assert apply(engine, "LRN", np.zeros((0, 1 << 30, 1), np.float32), size=3).size == 0
