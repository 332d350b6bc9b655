"""Random operators: their distributions, and what their draws may and may not depend on."""

import numpy as np

import ferrule
from tests.tflite_format.models import Net, Op, T, call, const, fed, options, serialize
from tests.tflite_format.test_control import add, counting, like, loop

COUNT = 40_000


def noise(out, **seeds):
    return Op("RANDOM_UNIFORM", [[4]], out, options("Random", **seeds))


def load(*operators, **settings):
    net = Net(*operators, outputs=[op.outputs[0] for op in operators])
    return ferrule.load(serialize(net), **settings)


def test_distributions(engine):
    size, logits = fed([0]), np.log(np.float32([[1, 3]]))
    model = load(
        Op("RANDOM_UNIFORM", [size], T(), options("Random")),
        Op("RANDOM_STANDARD_NORMAL", [size], T(), options("Random")),
        Op("MULTINOMIAL", [logits, COUNT], T(np.int64), options("Random")),
        engine=engine,
        seed=1,
    )
    u, z, classes = call(model, [np.int32([COUNT])])
    assert u.min() >= 0 and u.max() < 1 and classes.shape == (1, COUNT)
    moments = [u.mean(), u.var(), z.mean(), z.std(), classes.mean()]
    np.testing.assert_allclose(moments, [1 / 2, 1 / 12, 0, 1, 3 / 4], atol=0.015)


def test_seeds():
    operators = noise(T()), noise(T()), noise(T(), seed2=7)
    one, two = (load(*operators, engine="reference", seed=seed) for seed in (1, 2))
    first, second, other = call(one, []), call(one, []), call(two, [])
    assert len({x.tobytes() for x in (*first, *second, *other[:2])}) == 8
    np.testing.assert_array_equal(first[2], other[2])


def test_each_turn_draws_anew(engine):
    states = [const(0), const(3), const(np.float32([0.5]))]
    (i, n, before), (j, _, after), drawn = inner, _, _ = like(*states), like(*states), T()
    join = Op("CONCATENATION", [before, drawn], after, options("Concatenation"))
    turn = Net(add(i, const(1), j), noise(drawn), join, inputs=inner, outputs=[j, n, after])
    data = serialize(Net(loop(states, like(*states))), counting(*states), turn)
    assert len(set(call(ferrule.load(data, engine=engine, seed=1), [])[2])) == 13
