"""Cases that other engines get wrong, with the right values. More are in `test_operators`."""

import numpy as np
import pytest
from numpy import inf, nan
from numpy.testing import assert_allclose

import ferrule
from ferrule import formats
from tests.tensorflow_format.graphs import FLOAT, Graph, f32, i32, run_op, save


@pytest.mark.parametrize(
    ("logits", "beta", "expected"),
    [([0, 1, 2], 2, [0.0158762, 0.11731, 0.866813]), ([0, 100], -1, [1, 0])],
)
def test_a_factor_scales_the_logits(engine, logits, beta, expected):
    g = Graph()
    (y,) = g.run(engine, [g.Softmax(g.Mul(g.input("x"), f32(beta)))], x=f32([logits]))
    assert_allclose(y, [expected], 1e-5, 1e-37)


def test_folded_rsqrt_of_a_subnormal(engine):
    g = Graph()
    assert_allclose(g.run(engine, [g.Rsqrt(f32([1e-40]))])[0], [1e20], 1e-5)


def test_colors_below_zero(engine):
    """The values are TensorFlow 2.22's."""
    x = f32([[[-0.2, -0.5, -0.9], [0.5, -0.5, 0.1], [0, -1, -0.5], [-1, -1, -1]]])
    turned = [[-0.9, -0.2, -0.85], [0.5, 0.4, -0.5], [0, 0, -1], [-1, -1, -1]]
    assert_allclose(run_op(engine, "AdjustHue", x, f32(0.25)), [turned], atol=1e-6)
    paler = [[-0.2] * 3, [0.5, 0, 0.3], [0] * 3, [-1] * 3]
    assert_allclose(run_op(engine, "AdjustSaturation", x, f32(0.5)), [paler], atol=1e-6)


def test_shrinking_overrides_the_begin_mask(engine):
    inputs = f32([1, 2, 3]), i32([-1]), i32([0]), i32([1])
    assert run_op(engine, "StridedSlice", *inputs, begin_mask=1, shrink_axis_mask=1) == 3


@pytest.mark.parametrize(("op", "expected"), [("ArgMax", [2, 2, 0, 0]), ("ArgMin", [3, 3, 0, 0])])
def test_nan_is_passed_over(engine, op, expected):
    x = f32([[1, nan, 3, -2], [nan, 1, 3, -2], [nan] * 4, [-inf, nan, -inf, -inf]])
    assert run_op(engine, op, x, i32(1)).tolist() == expected


def test_an_area_resize_repeats_a_single_row(engine):
    y = run_op(engine, "ResizeArea", f32([[[[1], [2]]]]), i32([3, 2]), align_corners=True)
    assert_allclose(y[0, ..., 0], [[1, 2]] * 3, 1e-6)


def test_an_index_with_no_coordinates_picks_everything(engine):
    x, indices = f32([1, 2]), np.zeros((3, 0), np.int32)
    assert run_op(engine, "GatherNd", x, indices, Tparams=FLOAT).tolist() == [[1, 2]] * 3


def test_only_variables_that_reach_a_result_are_state(engine, tmp_path):
    """Each call advances `seed`, which nothing uses, and `count`, which the next call shows."""

    def body(f, x, seed, count, shown):
        y = f.Add(x, before := f.ReadVariableOp(shown))
        steps = [
            f.AssignVariableOp(shown, f.ReadVariableOp(count), f"^{before}"),
            f.AssignVariableOp(seed, f.Add(f.ReadVariableOp(seed), f32(1))),
        ]
        steps.append(f.AssignAddVariableOp(count, f32(1), f"^{steps[0]}"))
        return [y, *(f"^{step}" for step in steps)]

    g, firsts = Graph(), dict.fromkeys(["seed", "count", "shown"], f32(0))
    inputs = g.input("in"), *(g.VarHandleOp(name=name) for name in firsts)
    y = g.StatefulPartitionedCall(*inputs, f=g.function("f", "x a b c", body), Tout=[FLOAT])
    save(tmp_path, g, {"serving_default": ({"x": "in:0"}, {"y": f"{y}:0"})}, firsts)
    source = formats.read(formats.fetch(tmp_path), formats.Selection())
    assert list(source.state) == ["count", "shown"]
    model = ferrule.load(tmp_path, engine=engine)
    assert [model.run({"x": f32(10)})["y"] for _ in range(4)] == [10, 10, 11, 12]
