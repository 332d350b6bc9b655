"""Branches, loops and sequences."""

import numpy as np
import pytest

import ferrule
from ferrule.errors import FerruleError
from tests.onnx_format.helpers import (
    assert_close,
    assert_like_peer,
    compiling_nothing,
    f32,
    noise,
    parse,
    peer,
    run,
)

NUMBERS = {"yes": True, "no": False, "three": 3, "forever": 2**63 - 1, "limit": np.float32(100)}


def assert_one_program_serves(model, engine, *inputs):
    loaded = ferrule.load(model.SerializeToString(), engine=engine)
    loaded.run({"x": inputs[0]})
    for x in inputs:
        with compiling_nothing():
            results = loaded.run({"x": x})
        assert_close(results.values(), peer(model, {"x": x}))


def test_a_branch_on_data_is_native(engine):
    text = """g (float[2] x) => (float[2] y) {
        s = ReduceSum<keepdims=0>(x)
        c = Less(s, limit)
        y = If(c) <then_branch = t () => (float[2] a) { a = Neg(x) },
                   else_branch = e () => (float[2] b) { b = Mul(x, s) }>
    }"""
    assert_one_program_serves(parse(text, **NUMBERS), engine, f32(1, 2), f32(90, 20))


def test_a_faulty_branch_matters_only_when_taken(engine):
    text = """g (float[2] x, bool c) => (float[?] y) {
        y = If(c) <then_branch = t () => (float[4] a) { a = Concat<axis=0>(x, x) },
                   else_branch = e () => (float[2] b) { b = Softmax<axis=7>(x) }>
    }"""
    model = ferrule.load(parse(text).SerializeToString(), engine=engine)
    assert model.run({"x": f32(1, 2), "c": np.array(True)})["y"].tolist() == [1, 2, 1, 2]
    with pytest.raises(FerruleError, match="axis 7"):
        model.run({"x": f32(1, 2), "c": np.array(False)})


def powers(trips, going, more, stacked=True, turn="Mul(s, x)"):
    """A loop that multiplies by x, and may stack what it sees."""
    outer, inner = (", float[] ys", ", float[2] u") if stacked else ("", "")
    text = f"""g (float[2] x) => (float[] y {outer}) {{
        y {", ys" * stacked} = Loop({trips}, {going}, x) <body = b (int64 i, bool c, float[] s)
            => (bool more, float[] t {inner}) {{
                t = {turn}
                total = ReduceSum<keepdims=0>(t)
                more = {more}
                u = Mul(x, total)
        }}>
    }}"""
    return parse(text, **NUMBERS)


@pytest.mark.parametrize("stacked", [False, True])
@pytest.mark.parametrize(
    ("trips", "more"),
    [
        ("three", "Identity(c)"),
        ("three", "Less(total, limit)"),
        ("forever", "Less(total, limit)"),
        ('""', "Less(total, limit)"),
    ],
)
def test_one_program_serves_any_count_of_turns(engine, trips, more, stacked):
    model = powers(trips, "yes", more, stacked)
    assert_one_program_serves(model, engine, f32(2, 3), f32(1.1, 1), f32(5, 3))


def test_a_loop_that_never_starts(engine):
    assert_like_peer(powers("three", "no", "Identity(c)"), {"x": f32(2, 3)}, engine)


def test_a_loop_without_a_condition_ignores_its_bodys(engine):
    y, _ = run(powers("three", '""', "Not(c)"), {"x": f32(2, 3)}, engine)
    assert y.tolist() == [16, 81]


def test_a_loop_that_cannot_end_is_refused():
    with pytest.raises(FerruleError, match="no trip count and no condition"):
        run(powers('""', '""', "Identity(c)"), {"x": f32(2, 3)})


@pytest.mark.parametrize("stacked", [False, True])
def test_a_state_that_grows(engine, stacked):
    model = powers("forever", "yes", "Less(total, limit)", stacked, "Concat<axis=0>(s, x)")
    loaded = ferrule.load(model.SerializeToString(), engine=engine)
    for x in [f32(10, 20), f32(30, 10), f32(200, 0)]:
        assert_close(loaded.run({"x": x}).values(), peer(model, {"x": x}))


def test_a_loop_that_collects_a_sequence(engine):
    text = """g (float[3,2] x) => (float[] y) {
        rows = SplitToSequence<keepdims=0>(x)
        count = SequenceLength(rows)
        none = SequenceEmpty()
        all = Loop(count, yes, none) <body = b (int64 i, bool c, seq(float[2]) s)
            => (bool more, seq(float[2]) t) {
                more = Identity(c)
                row = SequenceAt(rows, i)
                negated = Neg(row)
                t = SequenceInsert(s, negated, first)
        }>
        fewer = SequenceErase(all)
        y = ConcatFromSequence<axis=1, new_axis=1>(fewer)
    }"""
    assert_like_peer(parse(text, yes=True, first=0), {"x": noise(3, 2)}, engine)


@pytest.mark.parametrize("sizes", [2, 5, [1, 4]])
def test_split_to_sequence(sizes):
    text = (
        "g (float[2,5] x) => (float[] y) { s = SplitToSequence<axis=1>(x, n) y = SequenceAt(s, i) }"
    )
    assert_like_peer(parse(text, n=sizes, i=-1), {"x": noise(2, 5)})


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ("s = SequenceConstruct(x) y = Neg(s)", "expected a tensor, not a sequence"),
        ("y = SequenceAt(x, three)", "expected a sequence, not a tensor"),
        ("s = SequenceConstruct(x) y = SequenceAt(s, three)", "no place 3 among 1"),
    ],
)
def test_misused_sequences(nodes, message):
    with pytest.raises(FerruleError, match=message):
        run(parse(f"g (float[2] x) => (float[2] y) {{ {nodes} }}", three=3), {"x": f32(1, 2)})
