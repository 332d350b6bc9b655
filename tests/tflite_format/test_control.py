"""IF and WHILE, and variables inside them, against LiteRT."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import ferrule
from ferrule import FerruleError
from tests.support import compilations
from tests.tflite_format.models import (
    LiteRT,
    Net,
    Op,
    T,
    assert_same,
    call,
    fed,
    options,
    serialize,
    variable,
)

RNG = np.random.default_rng(0)
CORNERS = options("ResizeBilinear", alignCorners=True)


def branch(inputs, outputs, then=1, otherwise=2):
    indices = {"thenSubgraphIndex": then, "elseSubgraphIndex": otherwise}
    return Op("IF", inputs, outputs, options("If", **indices))


def loop(inputs, outputs, test=1, turn=2):
    indices = {"condSubgraphIndex": test, "bodySubgraphIndex": turn}
    return Op("WHILE", inputs, outputs, options("While", **indices))


def add(a, b, out):
    return Op("ADD", [a, b], out, options("Add"))


def like(*tensors):
    return [T(x.dtype, shape=x.shape, fields=x.fields) for x in tensors]


def resource():
    return T(fields={"type": schema.TensorType.RESOURCE})


def declare(handle):
    return Op("VAR_HANDLE", [], handle, options("VarHandle", sharedName="total"))


def counting(*states):
    """A test of whether the first state is less than the second."""
    inputs = like(*states)
    return Net(Op("LESS", inputs[:2], T(bool)), inputs=inputs)


def compare(engine, nets, *calls):
    """Gives how many programs the calls took."""
    data = serialize(*nets)
    model, peer = ferrule.load(data, engine=engine), LiteRT(data)
    with compilations() as compiled:
        for arrays in calls:
            arrays = [fed(x).feed for x in arrays]
            assert_same(call(model, arrays), peer(arrays))
    return len(compiled)


def test_one_program_holds_both_branches(engine):
    x, flag = fed([1.0, 2.0]), T(bool, shape=(1,))
    main = Net(
        Op("SUM", [x, [0]], total := T(shape=(1,)), options("Reducer", keepDims=True)),
        Op("LESS", [total, [0.0]], flag),
        branch([flag, x], like(x)),
    )
    bodies = [Net(Op(kind, [fed([0.0, 0.0])], like(x))) for kind in ("NEG", "SQUARE")]
    assert compare(engine, [main, *bodies], [[1.0, 2.0]], [[-4.0, 3.0]], [[5.0, 6.0]]) <= 1


def test_branches_may_differ_in_shape(engine):
    main = Net(branch([fed(True), fed([1.0, 2.0])], T()))
    twice = Net(Op("TILE", [fed([0.0, 0.0]), [2]], T(shape=(4,))))
    once = Net(Op("NEG", [fed([0.0, 0.0])], T(shape=(2,))))
    compare(engine, [main, twice, once], *([flag, [1.0, 2.0]] for flag in (True, False, True)))


def test_one_program_loops_any_number_of_times(engine):
    states = [fed(0), fed(3), fed(np.zeros((1, 4), np.float32))]
    (i, end, x), (after, y) = like(*states), like(states[0], states[2])
    weights, settings = np.float32(RNG.normal(size=(4, 4))), options("FullyConnected")
    layer = Op("FULLY_CONNECTED", [x, weights, None], y, settings)
    turn = Net(add(i, 1, after), layer, inputs=[i, end, x], outputs=[after, end, y])
    nets = [Net(loop(states, like(*states))), counting(*states), turn]
    assert compare(engine, nets, *([0, n, [[1.0, 2, 3, 4]]] for n in (3, 0, 7, 1))) <= 1


def test_a_loop_may_grow_a_tensor(engine):
    """As converted tensor lists do."""
    states = [fed(0), fed(3), fed([1.0])]
    (i, end, x), after, y = like(*states), T(np.int32), T(shape=(1,))
    x.fields = y.fields = {"shapeSignature": [-1]}
    longer = Op("CONCATENATION", [x, x], y, options("Concatenation"))
    turn = Net(add(i, 1, after), longer, inputs=[i, end, x], outputs=[after, end, y])
    nets = [Net(loop(states, like(*states))), counting(*states), turn]
    compare(engine, nets, *([0, n, [5.0]] for n in (3, 1, 0)))


def test_a_loop_may_fill_a_tensor_by_slicing_around_its_counter(engine):
    """This is how the converter writes an entry of a tensor list."""
    states = [fed(0), fed(3), fed([1.0, 2.0, 3.0, 4.0])]
    (i, end, x), (after, y) = like(*states), like(states[0], states[2])
    (here, rest), (head, entry, changed, tail) = (T(np.int32) for _ in "ab"), (T() for _ in "abcd")
    turn = Net(
        add(i, 1, after),
        Op("RESHAPE", [i, [1]], here),
        Op("RESHAPE", [after, [1]], rest),
        Op("SLICE", [x, [0], here], head),
        Op("SLICE", [x, here, [1]], entry),
        Op("SLICE", [x, rest, [-1]], tail),
        Op("NEG", [entry], changed),
        Op("CONCATENATION", [head, changed, tail], y, options("Concatenation")),
        inputs=[i, end, x],
        outputs=[after, end, y],
    )
    nets = [Net(loop(states, like(*states))), counting(*states), turn]
    compare(engine, nets, *([0, n, states[2].feed] for n in (4, 2)))


def increment(handle, step):
    before, after = T(shape=(2,)), T(shape=(2,))
    return [
        Op("READ_VARIABLE", [handle], before),
        add(before, step, after),
        Op("ASSIGN_VARIABLE", [handle, after], []),
    ]


def with_total(handle, operator, *bodies, inputs):
    """A model that returns its variable, which starts at [10, 20], after `operator`."""
    once = Op("CALL_ONCE", [], [], options("CallOnce", initSubgraphIndex=len(bodies) + 1))
    read = Op("READ_VARIABLE", [handle], T(shape=(2,)))
    setup = Net(declare(first := resource()), Op("ASSIGN_VARIABLE", [first, [10.0, 20.0]], []))
    return [Net(once, declare(handle), operator, read, inputs=inputs), *bodies, setup]


def test_a_branch_assigns_a_variable(engine):
    flag, x, handle = fed(True), fed([1.0, 2.0]), resource()
    (inner, step), (_, unused) = like(handle, x), (others := like(handle, x))
    then = Net(*increment(inner, step), Op("NEG", [step], like(x)), inputs=[inner, step])
    otherwise = Net(Op("ABS", [unused], like(x)), inputs=others)
    operator = branch([flag, handle, x], like(x))
    nets = with_total(handle, operator, then, otherwise, inputs=[flag, x])
    compare(engine, nets, *([flag, [1.0, 2.0]] for flag in (True, False, True, True)))


@pytest.mark.parametrize("passed", [False, True], ids=["by_name", "as_a_state"])
def test_a_loop_and_its_test_assign_a_variable(passed, engine):
    handle = resource()
    states = [fed(0), fed(3), *[handle] * passed]

    def part(step):
        inputs = like(*states)
        inner = inputs[2] if passed else resource()
        return inputs, [*[declare(inner)] * (not passed), *increment(inner, step)]

    inputs, operators = part([100.0, 0.0])
    test = Net(*operators, Op("LESS", inputs[:2], T(bool)), inputs=inputs)
    (inputs, operators), after = part([0.0, 1.0]), T(np.int32)
    turn = Net(*operators, add(inputs[0], 1, after), inputs=inputs, outputs=[after, *inputs[1:]])
    nets = with_total(handle, loop(states, like(*states)), test, turn, inputs=states[:2])
    model = ferrule.load(serialize(*nets), engine=engine)
    totals = [call(model, [np.int32(0), np.int32(n)])[0].tolist() for n in (3, 0, 2)]
    assert totals == [[410, 23], [510, 23], [810, 25]]
    model.reset()
    assert call(model, [np.int32(0), np.int32(0)])[0].tolist() == [110, 20]


def test_a_bodys_variable_tensor_lasts_as_long_as_the_loop(engine):
    states = [fed(0), fed(3), fed([[1.0]])]
    (i, end, x), (after, y) = like(*states), like(states[0], states[2])
    layer = Op("RNN", [x, [[1.0]], [[2.0]], [0.0], variable((1, 1))], y, options("RNN"))
    turn = Net(add(i, 1, after), layer, inputs=[i, end, x], outputs=[after, end, y])
    nets = [Net(loop(states, like(*states))), counting(*states), turn]
    compare(engine, nets, *([0, n, [[1.0]]] for n in (3, 3, 2)))


@pytest.mark.parametrize(
    ("bodies", "message"),
    [
        ([Net(Op(kind, [fed([1.0])], T())) for kind in ("This", "That")], "This .*; That"),
        ([Net(Op("NEG", [fed([1.0])], T()))], "no subgraph 2"),
        ([Net(add(fed([1.0]), fed([1.0]), T()))] * 2, "does not match its subgraphs"),
        ([Net(branch([True, fed([1.0])], T()))] * 2, "nest"),
    ],
)
def test_bad_bodies_are_refused_at_load(bodies, message):
    with pytest.raises(FerruleError, match=message):
        ferrule.load(serialize(Net(branch([fed(True), fed([1.0])], T())), *bodies))


def test_a_range_and_a_resize_from_data_take_one_program(engine):
    step, size = fed(0.5), fed([3, 4])
    ys = T(), T()
    net = Net(
        Op("RANGE", [0.0, 4.0, step], ys[0]),
        Op("RESIZE_BILINEAR", [RNG.random((1, 4, 5, 2), np.float32), size], ys[1], CORNERS),
        outputs=list(ys),
    )
    assert compare(engine, [net], [0.5, [3, 4]], [3.0, [1, 1]], [0.75, [9, 2]]) <= 1


def test_float16_rounds_at_casts_and_states(engine):
    x, count, half = fed([1024.0, 1.0]), fed(8), T(np.float16, shape=(2,))
    firsts = [T(np.int32, data=np.int32(0)), count, half]
    lasts, (i, n, state), y = like(*firsts), like(*firsts), T()
    wide, more, following, j = T(), T(), T(np.float16, shape=(2,)), T(np.int32)
    turn = Net(
        *(Op("CAST", [state], wide), add(wide, 0.25, more), Op("CAST", [more], following)),
        add(i, 1, j),
        inputs=[i, n, state],
        outputs=[j, n, following],
    )
    main = Net(Op("CAST", [x], half), loop(firsts, lasts), Op("CAST", [lasts[2]], y))
    compare(engine, [main, counting(*firsts), turn], [[1024.25, 1.0], 8])
