import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ferrule import FerruleError, ops
from ferrule.graph import constant
from tests.control.traced import Traced


def floats(*numbers):
    return np.array(numbers, np.float32)


def test_one_program_takes_either_branch():
    def function(x):
        return ops.cond(ops.reduce("add", x) > 0, lambda: [x * 2], lambda: [x - 1])

    model = Traced(function, "native")
    assert_array_equal(model(floats(1, 2)), [2, 4])
    assert_array_equal(model(floats(1, -2)), [0, -3])
    assert model.builds == 1


def test_the_branch_not_taken_does_not_run(engine):
    def function(x, i):
        return ops.cond(i < 3, lambda: [ops.gather(x, i)], lambda: [ops.reduce("max", x)])

    model = Traced(function, engine)
    assert model(floats(4, 6, 5), 2) == 5
    assert model(floats(4, 6, 5), 99) == 6
    with pytest.raises(FerruleError, match="out of range"):
        model(floats(4, 6, 5), -9)


def test_branches_may_differ_in_shape(engine):
    def function(x):
        return ops.cond(ops.reduce("add", x) > 0, lambda: [ops.concat([x, x], 0)], lambda: [-x])

    model = Traced(function, engine)
    for _ in range(2):
        assert_array_equal(model(floats(1, 2)), [1, 2, 1, 2])
        assert_array_equal(model(floats(1, -2)), [-1, 2])
    assert engine == "reference" or model.builds == 2


def test_a_loop_runs_as_often_as_its_data_says(engine):
    def collatz(n):
        def turn(states):
            n, count = states
            return [ops.where(ops.equal(n & 1, 0), n / 2, n * 3 + 1), count + 1]

        return ops.while_loop(lambda states: states[0] > 1, turn, [n, constant(0)])[1]

    model = Traced(collatz, engine)
    assert [model(n) for n in (1, 6, 27)] == [0, 8, 111]
    assert engine == "reference" or model.builds == 1


def test_states_may_swap_and_constants_pass_through(engine):
    def fibonacci(count):
        def turn(states):
            i, a, b, shape = states
            return [i + 1, b, ops.reshape(a + b, ops.dims(shape)), shape]

        firsts = [constant(0), constant([0]), constant([1]), constant([1])]
        return ops.while_loop(lambda states: states[0] < count, turn, firsts)[1]

    assert_array_equal(Traced(fibonacci, engine)(10), [55])


def test_a_loop_whose_state_grows_is_unrolled(engine):
    def function(x):
        def turn(states):
            return [ops.concat([states[0], states[0] + 1], 0)]

        return ops.while_loop(lambda states: ops.reduce("max", states[0]) < 2, turn, [x])

    model = Traced(function, engine)
    assert_array_equal(model(floats(0)), [0, 1, 1, 2])
    assert_array_equal(model(floats(1)), [1, 2])
    assert_array_equal(model(floats(5)), [5])


def test_a_new_count_compiles_nothing():
    def function(x):
        kept = ops.compress(x, x > 0)
        return [kept * 2, ops.reduce("add", ops.compress(kept, kept > 1))]

    model, rng = Traced(function, "native"), np.random.default_rng(0)
    for _ in range(20):
        x = rng.integers(-4, 5, 100).astype(np.float32)
        doubled, total = model(x)
        assert_array_equal(doubled, x[x > 0] * 2)
        assert total == x[x > 1].sum()
    assert model.builds == 1
    doubled, total = model(np.zeros(100, np.float32))
    assert doubled.shape == (0,) and total == 0


def test_a_shape_computed_from_data_may_be_negative(engine):
    def function(x, sizes):
        return ops.reshape(x, ops.dims(ops.cast(sizes, np.int64)))

    model = Traced(function, engine)
    for sizes, shape in [((2, -1), (2, 6)), ((3, -1), (3, 4)), ((-1, 2), (6, 2)), ((4, 3), (4, 3))]:
        assert_array_equal(model(np.arange(12), floats(*sizes)), np.arange(12).reshape(shape))
    with pytest.raises(FerruleError, match="cannot reshape"):
        model(np.arange(12), floats(5, 5))
