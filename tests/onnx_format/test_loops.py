"""Loops over sequences, and loops that grow: one program, whatever the number of turns."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ferrule.errors import FerruleError
from ferrule.ops.control import all_nodes
from tests.onnx_format.helpers import assert_like_peer, compiles_for, imported, noise, parse, run

NUMBERS = {"yes": True, "zero": 0, "one": 1, "last": -1, "first": [0], "nought": np.float32(0)}
TURNS = (5, 1, 70, 2)


def filling(turn, end="y = ConcatFromSequence<axis=1, new_axis=1>(all)", more="Identity(c)"):
    """A loop over the rows of x, whose `turn` makes the sequence t of s."""
    text = f"""g (float[n,2] x) => (float[] y) {{
        rows = SplitToSequence<keepdims=0>(x)
        count = SequenceLength(rows)
        none = SequenceEmpty()
        all = Loop(count, yes, none) <body = b (int64 i, bool c, seq(float[]) s)
            => (bool more, seq(float[]) t) {{
                row = SequenceAt(rows, i)
                total = ReduceSum<keepdims=0>(row)
                {turn}
                more = {more}
        }}>
        {end}
    }}"""
    return parse(text, **NUMBERS)


def rows_of(*counts):
    return [{"x": np.concatenate([np.ones((1, 2), "f4"), noise(n, 2)])[:n]} for n in counts]


APPEND = "t = SequenceInsert(s, row)"
IF_POSITIVE = """keep = Greater(total, nought)
    t = If(keep) <then_branch = p () => (seq(float[]) a) { a = SequenceInsert(s, row) },
                  else_branch = q () => (seq(float[]) b) { b = Identity(s) }>"""
NESTED = """next = Add(i, one)
    t = Loop(COUNT, yes, s) <body = inner (int64 j, bool d, seq(float[]) u)
        => (bool again, seq(float[]) v) {
            again = Identity(d)
            factor = Cast<to=1>(j)
            scaled = Mul(row, factor)
            v = SequenceInsert(u, scaled)
    }>"""
TURN_KINDS = {
    "append": APPEND,
    "twice": "u = SequenceInsert(s, row) z = Neg(row) t = SequenceInsert(u, z)",
    "at the turn": "t = SequenceInsert(s, row, i)",
    "at the front": "t = SequenceInsert(s, row, zero)",
    "reading": """u = SequenceInsert(s, row) a = SequenceAt(u, zero) z = Add(a, row)
        v = SequenceErase(u) t = SequenceInsert(v, z)""",
    "conditional": IF_POSITIVE,
    "nested": "two = Add(one, one)" + NESTED.replace("COUNT", "two"),
}


@pytest.mark.parametrize("turn", TURN_KINDS.values(), ids=TURN_KINDS)
def test_filling_a_sequence(engine, turn):
    turns = TURNS if engine == "native" else TURNS[:2]  # only machine code has a room to outgrow
    assert compiles_for(filling(turn), engine, rows_of(*turns)) <= 1


def test_an_inner_loop_as_long_as_the_outer_ones_turn(engine):
    assert compiles_for(filling(NESTED.replace("COUNT", "next")), engine, rows_of(4, 1, 20)) <= 1


def test_thousands_of_turns():
    model = filling(IF_POSITIVE, "y = ConcatFromSequence<axis=0>(all)")
    calls = rows_of(3, 5000)
    assert compiles_for(model, "native", calls, expected=lambda x: [x[x.sum(1) > 0].ravel()]) == 1


@pytest.mark.parametrize("turn", [APPEND, IF_POSITIVE], ids=["append", "conditional"])
def test_the_length_of_a_sequence_that_may_stay_empty(engine, turn):
    model = filling(turn, "k = SequenceLength(all) y = Cast<to=1>(k)")
    calls = [*rows_of(4, 0, 80), {"x": -np.ones((3, 2), "f4")}]

    def expected(x):
        return [np.array(len(x) if turn == APPEND else (x.sum(1) > 0).sum(), np.float32)]

    assert compiles_for(model, engine, calls, expected=expected) <= 2


def test_a_sequence_whose_loop_stops_early(engine):
    model = filling(APPEND, "y = SequenceAt(all, last)", "Greater(total, nought)")
    calls = [*rows_of(9, 1, 30), {"x": abs(noise(100, 2))}]
    assert compiles_for(model, engine, calls) <= 1


def test_a_counted_loop_that_only_appends_is_a_scan_of_known_size():
    graph = imported(filling(APPEND), x=(3000, 2))
    assert [node.op.name for node in all_nodes(graph)].count("scan") == 1
    assert graph.outputs[0].shape == (2, 3000)


def test_a_ragged_sequence_is_unrolled(engine):
    turn = """k = Add(i, one) end = Unsqueeze(k, first) part = Slice(x, first, end)
        t = SequenceInsert(s, part)"""
    model = filling(turn, "y = ConcatFromSequence<axis=0>(all)")
    assert compiles_for(model, engine, rows_of(3, 4)) <= 3


@pytest.mark.parametrize("source", ["SplitToSequence(x)", "SequenceConstruct(x, x)"])
def test_mapping_a_sequence(engine, source):
    text = f"""g (float[n,2] x) => (float[] y, float[] z) {{
        s = {source}
        a, b = SequenceMap(s, s, x) <body = f (float[] u, float[] v, float[] w)
            => (float[] p, float[] q) {{ p = Mul(u, v) sum = Add(u, w) q = ReduceSum(sum) }}>
        y = ConcatFromSequence<axis=1>(a)
        z = ConcatFromSequence<axis=0>(b)
    }}"""
    assert compiles_for(parse(text), engine, rows_of(5, 1, 70), 1e-4) <= 1


def test_branches_that_give_sequences(engine):
    text = """g (float[2] x, bool c) => (float[] y) {
        s = If(c) <then_branch = t () => (seq(float[]) a) { a = SequenceConstruct(x, x) },
                   else_branch = e () => (seq(float[]) b) { b = SplitToSequence(x) }>
        y = ConcatFromSequence<axis=0>(s)
    }"""
    assert compiles_for(parse(text), engine, [{"x": noise(2), "c": c} for c in (True, False)]) <= 2


def stopping(turn):
    text = f"""g (float[n,2] x, int64 k) => (float[] y, float[] z) {{
        going = Less(zero, k)
        y, z = Loop("", going, x) <body = b (int64 i, bool c, float[] s)
            => (bool more, float[] t, float[2] u) {{
                next = Add(i, one)
                more = Less(next, k)
                u = Gather(s, last)
                {turn}
        }}>
    }}"""
    return parse(text, **NUMBERS)


@pytest.mark.parametrize(
    "turn",
    [
        "t = Cos(s)",
        "v = Cos(u) w = Unsqueeze(v, first) t = Concat<axis=0>(s, w)",
        "e = Unsqueeze(i, first) w = Slice(x, first, e) t = Concat<axis=0>(s, w)",
    ],
    ids=["steady", "growing", "growing after the first turn"],
)
def test_scan_outputs_of_a_loop_that_stops_early(engine, turn):
    calls = [{"x": noise(n, 2), "k": k} for n, k in [(3, 5), (1, 1), (2, 0), (1, 70)]]
    assert compiles_for(stopping(turn), engine, calls) <= 1


def test_a_place_past_the_end_of_a_sequence(engine):
    with pytest.raises(FerruleError, match=r"out of range|no place"):
        run(filling("a = SequenceAt(s, i) t = SequenceInsert(s, a)"), rows_of(3)[0], engine)


@settings(max_examples=25)
@given(st.lists(st.tuples(st.booleans(), st.integers(-2, 1)), max_size=3), st.integers(0, 1))
def test_edits_to_rows_agree_with_the_peer(edits, axis):
    nodes = [f"s0 = SplitToSequence<axis={axis}, keepdims=0>(x) a = SequenceAt(s0, one) b = Neg(a)"]
    for i, (inserts, _) in enumerate(edits):
        edit = f"SequenceInsert(s{i}, b, p{i})" if inserts else f"SequenceErase(s{i}, p{i})"
        nodes.append(f"s{i + 1} = {edit}")
    nodes.append(f"y = ConcatFromSequence<axis=-1, new_axis={axis}>(s{len(edits)})")
    places = {f"p{i}": place for i, (_, place) in enumerate(edits)}
    model = parse(f"g (float[5,6,2] x) => (float[] y) {{ {' '.join(nodes)} }}", one=1, **places)
    assert_like_peer(model, {"x": noise(5, 6, 2)})
