"""Variables that are changed in part, hash tables, and bfloat16 weights."""

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import ferrule
from ferrule.errors import FerruleError
from ferrule.formats.tensorflow.tables import look_up
from ferrule.graph import constant
from tests.tensorflow_format.graphs import FLOAT, Graph, Type, f32, i32, save

START, ROWS = f32([[1, 2], [3, 4], [5, 6]]), f32([[2, 8], [4, 1], [0.5, 3]])
FUNCTIONS = {
    "Add": np.add,
    "Sub": np.subtract,
    "Min": np.minimum,
    "Max": np.maximum,
    "Mul": np.multiply,
    "Div": np.divide,
}


def updated(folder, engine, change):
    """The variable after two calls."""
    g = Graph()
    v = g.VarHandleOp(name="v")
    y = g.ReadVariableOp(v, "^" + change(g, v, g.input("x")))
    save(folder, g, {"serving_default": ({"x": "x"}, {"y": y})}, {"v": START})
    model = ferrule.load(folder, engine=engine)
    model.run({"x": ROWS})
    return model.run({"x": ROWS})["y"]


@pytest.mark.parametrize("how", [*FUNCTIONS, "NdAdd", "NdSub", "NdMin", "NdMax"])
def test_scatters_combine_repeated_rows(tmp_path, how):
    places = i32([[2], [0], [2]] if "Nd" in how else [2, 0, 2])
    expected = START.copy()
    for _ in range(2):
        FUNCTIONS[how[-3:]].at(expected, [2, 0, 2], ROWS)
    y = updated(
        tmp_path, "reference", lambda g, v, x: getattr(g, f"ResourceScatter{how}")(v, places, x)
    )
    assert_allclose(y, expected, 1e-6)


def test_updates_and_gathers(engine, tmp_path):
    def change(g, v, x):
        first = g.ResourceScatterUpdate(v, i32([1]), g.ResourceGatherNd(v, i32([[2]])))
        bounds = i32([0, 0]), i32([0, 1]), i32([-1, 1])
        masks = {"begin_mask": 1, "end_mask": 1, "shrink_axis_mask": 2}
        return g.ResourceStridedSliceAssign(v, *bounds, g.Sum(x, i32(1)), f"^{first}", **masks)

    assert updated(tmp_path, engine, change).tolist() == [[3.5, 2], [5, 6], [10, 6]]


def test_a_row_out_of_range_is_an_error(engine, tmp_path):
    with pytest.raises(FerruleError, match="out of range"):
        updated(tmp_path, engine, lambda g, v, x: g.ResourceScatterAdd(v, i32([0, 1, 3]), x))


def test_bfloat16_weights(engine, tmp_path):
    g, weights = Graph(), f32([1.5, -3e30]).astype(ml_dtypes.bfloat16)
    stored = g.ReadVariableOp(g.VarHandleOp(name="v", dtype=Type("bfloat16")))
    x = g.Cast(g.input("x"), DstT=Type("bfloat16"))
    y = g.Cast(g.Mul(g.Add(stored, weights), x, T=Type("bfloat16")), DstT=FLOAT)
    save(tmp_path, g, {"serving_default": ({"x": "x"}, {"y": y})}, {"v": weights})
    y = ferrule.load(tmp_path, engine=engine).run({"x": f32(1.001)})["y"]
    assert_array_equal(y, weights.astype(np.float32) * 2)


def test_a_table_is_filled_on_loading(engine, tmp_path):
    g = Graph()
    table = g.HashTableV2(key_dtype=Type("int64"), value_dtype=FLOAT)
    fill = g.LookupTableImportV2(table, np.int64([7, -2, 4]), f32([0.5, 1.5, 2.5]))
    y = g.LookupTableFindV2(table, g.Cast(g.input("x"), DstT=Type("int64")), f32(-1))
    signatures = {"serving_default": ({"x": "x"}, {"y": y})}
    with pytest.raises(FerruleError, match="nothing fills the table"):
        ferrule.load(save(tmp_path, g, signatures, {}), engine=engine).run({"x": f32([4])})
    save(tmp_path, g, signatures | {"__saved_model_init_op": ({}, {"op": fill})}, {})
    y = ferrule.load(tmp_path, engine=engine).run({"x": f32([[4, 7, 8], [-3, -2, 5]])})["y"]
    assert y.tolist() == [[2.5, 0.5, -1], [-1, 1.5, -1]]


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.dictionaries(st.integers(-9, 9), st.integers(0, 99)))
def test_a_look_up_is_a_dictionary(table):
    parts = (list(table), list(table.values()), range(-10, 11), -1)
    y = look_up(*(constant(x, np.int64) for x in parts))
    assert y.data.tolist() == [table.get(key, -1) for key in range(-10, 11)]
