"""Flex operators, which LiteRT's Python package cannot run."""

import ml_dtypes
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from flatbuffers import flexbuffers
from numpy.testing import assert_allclose, assert_array_equal

import ferrule
from ferrule import FerruleError
from tests.tensorflow_format.graphs import FLOAT, Graph, Type
from tests.tflite_format.models import Net, Op, T, call, const, fed, options, run, serialize
from tests.tflite_format.test_control import add, counting, like, loop, resource

X = np.float32([[1, -2, 3], [0.5, 4, -6]])


def flex(op, inputs, outputs, **attributes):
    """As the converter writes it: the node is a string, though it is not text."""
    g = Graph()
    getattr(g, op)(*[""] * len(inputs), **attributes)
    builder = flexbuffers.Builder()
    with builder.Vector():
        builder.String(op)
        builder._WriteBlob(g.graph.node[0].SerializeToString(), True, flexbuffers.Type.STRING)
    return Op(f"Flex{op}", inputs, outputs, bytes(builder.Finish()))


def tensor_list():
    return T(fields={"type": schema.TensorType.VARIANT})


def test_attributes_and_several_results(engine):
    a, b = T(), T()
    y = run(
        engine,
        flex("Unpack", [fed(X)], [a, b], num=2, T=FLOAT),
        flex("LeakyRelu", [b], T(), alpha=0.25),
    )
    assert y.tolist() == [0.5, 4, -1.5]


def test_bfloat16_goes_in_and_out(engine):
    x = X.astype(ml_dtypes.bfloat16)
    y = run(engine, flex("Mul", [fed(x), const(x)], T(x.dtype), T=Type("bfloat16")))
    assert y.dtype == x.dtype
    assert_array_equal(y, x * x)


def test_complex_tensors_pass_between_kinds_of_operator(engine):
    z, spectrum = T(np.complex64), T(np.complex64)
    y = run(
        engine,
        flex("Complex", [fed(X), X[::-1].copy()], z),
        flex("FFT2D", [z], spectrum),
        Op("IMAG", [spectrum], T()),
    )
    assert_allclose(y, np.fft.fft2(X + 1j * X[::-1]).imag, atol=1e-5)


def test_a_loop_fills_a_list(engine):
    """As in a recurrent layer of Keras 3, whose list starts without a shape."""
    start, count, x, rows = const(0), fed(0), fed(X), tensor_list()
    states, unknown = [start, count, x, rows], const(-1)
    (i, n, h, before), (j, _, doubled, after) = inner, outer = like(*states), like(*states)
    turn = Net(
        add(i, const(1), j),
        add(h, h, doubled),
        flex("TensorListSetItem", [before, i, doubled], after, element_dtype=FLOAT),
        inputs=inner,
        outputs=[j, n, *outer[2:]],
    )
    lasts = like(*states)
    main = Net(
        flex("TensorListReserve", [unknown, count], rows, element_dtype=FLOAT),
        loop(states, lasts),
        flex("TensorListStack", [lasts[3], unknown], T(), element_dtype=FLOAT),
    )
    model = ferrule.load(serialize(main, counting(*states), turn), engine=engine)
    for turns in (3, 5):
        (y,) = call(model, [np.array(turns, np.int32), X])
        assert_array_equal(y, [X * 2 ** (k + 1) for k in range(turns)])


def test_a_table(engine):
    mine, theirs, other = resource(), resource(), resource()
    main = Net(
        Op("CALL_ONCE", [], [], options("CallOnce", initSubgraphIndex=1)),
        flex("HashTableV2", [], mine, shared_name="b"),
        flex("LookupTableFindV2", [mine, fed([5, 4, 3]), 0], T(np.int32)),
    )
    setup = Net(
        flex("HashTableV2", [], other, shared_name="a"),
        flex("LookupTableImportV2", [other, [4], [9]], []),
        flex("HashTableV2", [], theirs, shared_name="b"),
        flex("LookupTableImportV2", [theirs, [3, 5], [1, 2]], []),
    )
    model = ferrule.load(serialize(main, setup), engine=engine)
    assert call(model, main.arrays)[0].tolist() == [2, 0, 1]


def test_a_random_node_draws_anew():
    net = Net(flex("TruncatedNormal", [[4]], T(), dtype=FLOAT))
    model = ferrule.load(serialize(net), engine="reference")
    assert call(model, [])[0].tolist() != call(model, [])[0].tolist()


def listed(consumer):
    rows = tensor_list()
    return [flex("TensorListFromTensor", [fed(X), -1], rows), *consumer(rows)]


@pytest.mark.parametrize(
    ("operators", "message"),
    [
        ([flex("Svd", [fed(X)], T())], r"unsupported operators: FlexSvd \(node 't1'\)"),
        ([flex("Abs", [fed(X)], T(), unheard_of=1)], "FlexAbs.*'unheard_of' is not supported"),
        ([flex("Abs", [fed(X)], T(), T=Type("string"))], "Abs on string is not supported"),
        ([flex("Abs", [fed(X), X], T())], "it has 2 inputs"),
        ([Op("FlexAbs", [fed(X)], T(), b"\x01\x02\x03")], "damaged or cut short"),
        (listed(lambda rows: [Op("ABS", [rows], T())]), "ABS on a tensor list"),
        (listed(lambda rows: []), "VARIANT, is not supported"),
    ],
)
def test_refusals(operators, message):
    with pytest.raises(FerruleError, match=message):
        run("reference", *operators)
