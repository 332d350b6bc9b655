"""Random operators: their distributions, and what their draws may and may not depend on."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ferrule.errors import FerruleError
from ferrule.formats import Selection, fetch, read
from ferrule.formats.tensorflow.philox import WIDE, Philox
from ferrule.graph import constant
from tests.tensorflow_format.graphs import FLOAT, INT32, Graph, Type, f32, i32, run_op

COUNT = 40_000


def noise(nodes, **seeds):
    return nodes.RandomUniform(i32([4]), dtype=FLOAT, **seeds)


def distinct(*arrays):
    return len({x.tobytes() for x in arrays}) == len(arrays)


def test_philox_gives_its_authors_known_answer():
    generator = Philox(*[constant(2**64 - 1, WIDE)] * 3)
    words = [x.data.item() for x in generator.block(constant(0, WIDE))]
    assert words == [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]


@settings(max_examples=5, deadline=None, derandomize=True)
@given(st.integers(-(2**63), 2**63 - 1), st.integers(0, 9), st.integers(0, 9))
def test_a_longer_stateless_draw_extends_a_shorter(seed, count, more):
    def draw(size):
        return Philox.seeded(constant([seed, 1], np.int64)).truncated_normal([size], 23).data

    np.testing.assert_array_equal(draw(count + more)[:count], draw(count))


def test_distributions(engine):
    g = Graph()
    size = g.input("size", INT32, [1])
    outputs = [
        g.RandomUniform(size, dtype=Type("bfloat16")),
        g.RandomStandardNormal(size, dtype=FLOAT),
        g.TruncatedNormal(size, dtype=FLOAT),
        g.RandomUniformInt(size, i32(-2), i32(3), Tout=INT32),
        g.Multinomial(np.log(f32([[1, 3]])), i32(COUNT)),
        g.RandomShuffle(np.arange(100), T=Type("int64")),
    ]
    model = g.load(engine, outputs=outputs, seed=1)
    u, z, t, n, classes, order = model.run({"size": i32([COUNT])}).values()
    assert set(u.astype(float) * 128) == set(range(128))
    np.testing.assert_allclose([z.mean(), z.std(), t.mean(), t.std()], [0, 1, 0, 0.88], atol=0.02)
    assert 1.99 < abs(t).max() < 2
    np.testing.assert_allclose(np.bincount(n + 2) / COUNT, [0.2] * 5, atol=0.01)
    assert classes.shape == (1, COUNT) and abs(classes.mean() - 0.75) < 0.01
    assert sorted(order) == list(range(100)) != list(order)


def test_gamma_has_its_mean_and_variance():
    g, alphas = Graph(), f32([0.5, 1, 4])
    y = g.RandomGamma(i32([COUNT]), alphas, T=FLOAT)
    x = g.load(seed=1).run({})[y]
    np.testing.assert_allclose([x.mean(0), x.var(0)], [alphas] * 2, rtol=0.06)


def test_calls_nodes_and_call_sites_draw_anew(engine):
    g = Graph()
    f = g.function("f", "", lambda f: [noise(f), noise(f, seed=3)])
    calls = [g.StatefulPartitionedCall(f=f, Tout=[FLOAT] * 2) for _ in range(2)]
    outputs = [noise(g), noise(g), *(f"{call}:{i}" for call in calls for i in (0, 1))]
    model = g.load(engine, outputs=outputs, seed=5)
    first, second = (list(model.run({}).values()) for _ in range(2))
    assert distinct(*first, *second) and model.outputs[0].shape == (4,)
    model.reset()
    np.testing.assert_array_equal(list(model.run({}).values()), first)


def test_a_node_seed_overrides_the_model_seed():
    g = Graph()
    noise(g, seed2=7), noise(g, seed2=7), noise(g, seed=0, seed2=0)
    (a, b, c), (d, _, e) = (g.load(seed=seed).run({}).values() for seed in (1, 2))
    assert not distinct(a, b) and not distinct(a, d) and distinct(a, c, e)


@pytest.mark.parametrize("is_unrolled", [False, True])
def test_each_turn_draws_anew(engine, is_unrolled):
    def turn(f, i, rows):
        if is_unrolled:  # a state that changes its rank cannot be carried natively
            longer = f.ConcatV2(f.Reshape(rows, i32([-1])), noise(f), i32(0))
            return [f.Add(i, i32(1)), longer]
        return [f.Add(i, i32(1)), f.ConcatV2(rows, f.ExpandDims(noise(f), i32(0)), i32(0))]

    g = Graph()
    test = g.function("test", "i rows", lambda f, i, _: [f.Less(i, i32(3))])
    body = g.function("turn", "i rows", turn)
    loop = g.While(i32(0), np.zeros((0, 4), np.float32), cond=test, body=body, T=[INT32, FLOAT])
    (rows,) = g.run(engine, [f"{loop}:1"])
    assert rows.size == 12 and distinct(*rows.reshape(3, 4))


def test_a_branch_that_is_turned_off_needs_no_state():
    g = Graph()
    noisy, plain = (
        g.function("a", "x", lambda f, x: [noise(f)]),
        g.function("b", "x", lambda f, x: [x]),
    )
    training = g.PlaceholderWithDefault(np.array(False), name="training", dtype=Type("bool"))
    y = g.If(training, g.input("x", shape=[4]), then_branch=noisy, else_branch=plain, Tout=[FLOAT])
    assert not read(fetch(g.data), Selection()).state
    (drawn,) = g.run("reference", [y], x=f32([2] * 4), training=np.array(True))
    assert drawn.max() < 1


@pytest.mark.parametrize(
    ("op", "inputs", "message"),
    [
        ("StatelessRandomUniform", [i32([-1]), i32([1, 2])], "cannot draw a tensor of shape"),
        ("StatelessRandomUniform", [i32([1]), i32([1])], r"a seed has the shape \[2\]"),
        ("RandomUniformInt", [i32([1]), i32(2), i32(2)], "its range is empty"),
        ("RandomGamma", [i32([1]), f32(-5)], "an alpha is not positive"),
        (
            "StatelessRandomNormalV2",
            [i32([1]), np.uint64([1]), np.uint64([1, 2]), i32(2)],
            "Philox",
        ),
    ],
)
def test_refusals(engine, op, inputs, message):
    with pytest.raises(FerruleError, match=message):
        run_op(engine, op, *inputs, Tout=INT32, **{"T": FLOAT} if op == "RandomGamma" else {})
