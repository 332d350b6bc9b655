"""Reading files: names, cuts, signatures, state, varying sizes and bad input."""

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

import ferrule
from ferrule import FerruleError, formats
from ferrule.formats import Quantization, Selection, TensorInfo
from ferrule.graph import Scope, placeholder
from ferrule.graph.formulas import holds
from tests.tflite_format.models import (
    LiteRT,
    Net,
    Op,
    T,
    assert_same,
    call,
    const,
    fed,
    options,
    serialize,
    variable,
)
from tests.tflite_format.quantized import CASES, I8


def read(*operators, **selection):
    return formats.read(formats.fetch(serialize(Net(*operators))), Selection(**selection))


def chain():
    """y = exp(-x), and z, which needs an unknown operator and a second input."""
    x, other, middle, y = fed([1.0, 2.0], name="x"), fed([0.0], name="other"), T(), T(name="y")
    middle.name, middle.shape = "middle", (2,)
    z = T(name="z")
    return Net(
        Op("NEG", [x], middle), Op("EXP", [middle], y), Op("Mystery", [other], z), outputs=[y, z]
    )


def test_describes_inputs_and_outputs():
    x = fed(np.zeros((1, 3), I8), 0.5, -3, name="x", fields={"shapeSignature": [-1, 3]})
    source = read(Op("DEQUANTIZE", [x], T(shape=(1, 3), name="y")))
    assert source.inputs == [TensorInfo("x", np.dtype(I8), ("?", 3), Quantization((0.5,), (-3,)))]
    assert source.outputs == [TensorInfo("y", np.dtype(np.float32), (1, 3))]
    assert source.operators == {"DEQUANTIZE": 1}


def test_cutting_drops_the_operators_and_inputs_that_are_not_needed(engine):
    data = serialize(chain())
    head = ferrule.load(data, engine=engine, outputs=["middle"])
    assert [x.name for x in head.inputs] == ["x"]
    assert head.run({"x": np.float32([1, 2])})["middle"].tolist() == [-1, -2]
    tail = ferrule.load(data, engine=engine, inputs=["middle"], outputs=["y"])
    assert tail.run({"middle": np.float32([0, 0])})["y"].tolist() == [1, 1]


@pytest.mark.parametrize(
    ("selection", "message"),
    [
        (Selection(outputs=("nope",)), "no tensor named 'nope'"),
        (Selection(inputs=("other",), outputs=("y",)), "'x' is needed"),
        (Selection(signature="nope"), "no signature 'nope'"),
    ],
)
def test_bad_selections(selection, message):
    with pytest.raises(FerruleError, match=message):
        formats.read(formats.fetch(serialize(chain())), selection)


def with_a_signature():
    def sign(model):
        signature = schema.SignatureDefT()
        signature.signatureKey, signature.subgraphIndex = "second", 1
        signature.inputs, signature.outputs = [schema.TensorMapT()], [schema.TensorMapT()]
        signature.inputs[0].name = "given"
        signature.outputs[0].name, signature.outputs[0].tensorIndex = "made", 1
        model.signatureDefs = [signature]

    return serialize(*(Net(Op(kind, [fed([1.0])], T())) for kind in ("NEG", "SQUARE")), edit=sign)


def test_signatures_name_their_inputs_and_outputs(engine):
    data = with_a_signature()
    x = np.float32([3])
    assert ferrule.load(data, engine=engine).run({"t0": x}) == {"t1": -3}
    assert ferrule.load(data, engine=engine, signature="second").run({"given": x}) == {"made": 9}


def test_missing_and_repeated_names_become_distinct():
    inputs = [fed([1.0], name=name) for name in ("", "", "a", "a", "a#3")]
    names = [x.name for x in read(Op("ADD_N", inputs, T())).inputs]
    assert names == ["#0", "#1", "a", "a#3#3", "a#3"]


def test_unsupported_operators_and_options_are_listed_at_once():
    a, b, c = T(name="a"), T(name="b"), T(name="c")
    shuffled = options("FullyConnected", weightsFormat=1)
    with pytest.raises(FerruleError) as error:
        read(
            Op("Mystery", [fed([1.0])], a),
            Op("Mystery", [a], b),
            Op("FULLY_CONNECTED", [b, [[1.0]]], c, shuffled),
            Op("SKIP_GRAM", [c], T(name="d")),
        )
    assert str(error.value) == (
        "unsupported operators: Mystery (node 'a', 'b'); "
        "FULLY_CONNECTED with the option weights_format (node 'c'); SKIP_GRAM (node 'd')"
        "; to add one, see `ferrule help custom-operators`"
    )


def test_options_from_a_newer_schema_are_refused():
    newer = options("FullyConnected", quantSpec=[1])
    with pytest.raises(FerruleError, match="FULLY_CONNECTED with the option newer"):
        read(Op("FULLY_CONNECTED", [fed([[1.0]]), [[1.0]]], T(), newer))


def blockwise():
    quantization = schema.QuantizationParametersT()
    quantization.detailsType = schema.QuantizationDetails.BlockwiseQuantization
    quantization.details = schema.BlockwiseQuantizationT()
    return {"quantization": quantization}


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"scale": 0.0}, "positive"),
        ({"scale": [1.0, -1.0]}, "positive"),
        ({"scale": np.nan}, "positive"),
        ({"scale": [1.0, 1.0, 1.0]}, "3 scales do not match axis 0"),
        ({"scale": [1.0, 1.0], "axis": 2}, "2 scales do not match axis 2"),
        ({"scale": [1.0, 1.0], "zero": [0, 0, 0]}, "3 zero points"),
        ({"scale": 1.0, "zero": 128}, "128 does not fit"),
        ({"fields": blockwise()}, "blocks"),
        ({"fields": {"externalBuffer": 1}}, "external buffers"),
        ({"fields": {"type": schema.TensorType.STRING}}, "STRING"),
        ({"fields": {"shape": [2, 4]}}, "too few"),
        ({"fields": {"shape": [2, -3]}}, "shape"),
    ],
)
def test_bad_tensors_are_named_at_load(settings, message):
    weights = const(np.ones((2, 3), I8), name="w", **settings)
    with pytest.raises(FerruleError, match=f"tensor 'w': .*{message}"):
        read(Op("DEQUANTIZE", [weights], T()))


def test_an_enormous_variable_is_refused():
    with pytest.raises(FerruleError, match="the variables take"):
        read(Op("NEG", [variable((2**30, 2**9))], T()))


def test_a_cycle_is_refused():
    a, b = T(name="a"), T(name="b")
    with pytest.raises(FerruleError, match="'b' is needed"):
        read(Op("NEG", [b], a), Op("NEG", [a], b))


def test_a_shape_error_names_the_node():
    source = read(Op("ADD", [fed([1.0, 2.0], name="x"), [1.0, 2.0, 3.0]], T(name="sum")))
    with pytest.raises(FerruleError, match=r"node 'sum' \(ADD\): shapes \[2\] and \[3\]"):
        source.build({"x": placeholder(np.float32, [2], "x")})


def test_too_many_coordinates_are_refused_at_once():
    source = read(Op("GATHER_ND", [[1.0], fed([[0]], name="x")], T()))
    with pytest.raises(FerruleError, match="coordinates for rank 1"):
        source.build({"x": placeholder(np.int32, [1, 2**30], "x")})


def test_weights_are_views_of_the_file():
    weights = const(np.arange(1000, dtype=np.float32))
    data = serialize(Net(outputs=[weights]))
    (value,) = formats.read(formats.fetch(data), Selection()).build({})
    assert np.shares_memory(value.data, np.frombuffer(data, np.uint8))


@pytest.mark.parametrize("name", ["conv-int8", "softmax-int8", "mean-uint8", "lstm-int8"])
def test_damage_gives_no_foreign_exception(name):
    rng = np.random.default_rng(0)
    data = serialize(Net(CASES[name](rng)))
    refused = 0
    for _ in range(150):
        damaged = np.frombuffer(data, np.uint8).copy()
        damaged[rng.integers(len(data), size=3)] = rng.choice([0, 1, 3, 127, 255], 3)
        try:
            source = formats.read(formats.fetch(damaged.tobytes()), Selection())
            types = {x.name: x for x in source.inputs} | source.state
            source.build({n: placeholder(x.dtype, x.shape or (), n) for n, x in types.items()})
        except FerruleError:
            refused += 1
    assert refused
    for length in range(8, len(data) - 16, len(data) // 40):
        with pytest.raises(FerruleError):
            formats.read(formats.fetch(data[:length]), Selection())


def composite(x, out, subgraph):
    settings = schema.StableHLOCompositeOptionsT()
    settings.name, settings.decompositionSubgraphIndex = "example", subgraph
    return Op("STABLEHLO_COMPOSITE", [x], out, settings)


def test_composites_run_their_decomposition(engine):
    x, once = fed([2.0, 3.0]), T()
    main = Net(composite(x, once, 1), composite(once, T(), 1))
    data = serialize(main, Net(Op("SQUARE", [fed([0.0, 0.0])], T())))
    assert call(ferrule.load(data, engine=engine), main.arrays)[0].tolist() == [16, 81]


def test_a_composite_that_calls_itself_is_refused():
    with pytest.raises(FerruleError, match="nest"):
        read(composite(fed([1.0]), T(), 0))


def test_resource_variables_keep_their_values(engine):
    def handle():
        out = T(fields={"type": schema.TensorType.RESOURCE})
        return Op("VAR_HANDLE", [], out, options("VarHandle", sharedName="total")), out

    (declare, total), before, after = handle(), T(shape=(2,)), T(shape=(2,))
    main = Net(
        Op("CALL_ONCE", [], [], options("CallOnce", initSubgraphIndex=1)),
        declare,
        Op("READ_VARIABLE", [total], before),
        Op("ADD", [before, fed([1.0, 2.0])], after),
        Op("ASSIGN_VARIABLE", [total, after], []),
        outputs=[before],
    )
    declare, total = handle()
    setup = Net(declare, Op("ASSIGN_VARIABLE", [total, [10.0, 20.0]], []))
    model = ferrule.load(serialize(main, setup), engine=engine)
    seen = [call(model, main.arrays)[0].tolist() for _ in range(3)]
    assert seen == [[10, 20], [11, 22], [12, 24]]


def test_sparse_weights(engine):
    """Two 1x2 blocks of a 2x4 matrix: the second of row 0 and the first of row 1."""

    def level(size=0, segments=None, indices=None):
        made = schema.DimensionMetadataT()
        made.denseSize = size
        if segments:
            made.format, made.arraySegmentsType, made.arrayIndicesType = 1, 1, 1
            made.arraySegments, made.arrayIndices = schema.Int32VectorT(), schema.Int32VectorT()
            made.arraySegments.values, made.arrayIndices.values = segments, indices
        return made

    layout = schema.SparsityParametersT()
    layout.traversalOrder, layout.blockMap = [0, 1, 2], [1]
    layout.dimMetadata = [level(2), level(0, [0, 1, 2], [1, 0]), level(2)]
    weights = const([1.0, 2.0, 3.0, 4.0], fields={"shape": [2, 4], "sparsity": layout})
    model = ferrule.load(serialize(Net(Op("DENSIFY", [weights], T()))), engine=engine)
    assert call(model, [])[0].tolist() == [[0, 0, 1, 2], [3, 4, 0, 0]]


def any_size_net(dtype):
    """Convolution, a resize to twice the size that the graph reads, a pool and a mean."""
    rng, scale = np.random.default_rng(0), 0.05 if dtype == I8 else None
    x = fed(np.zeros((1, 8, 8, 3), dtype), scale, name="x")
    x.fields["shapeSignature"] = [1, -1, -1, 3]
    weights = const(rng.integers(-9, 9, (4, 3, 3, 3)).astype(dtype), scale)
    bias = const(np.zeros(4, np.int32 if scale else dtype), scale and scale * scale)
    y, large, pooled, mean = (T(dtype, scale) for _ in range(4))
    shape, size, doubled = (T(np.int32) for _ in range(3))
    pool = options("Pool2D", filterHeight=3, filterWidth=3, strideH=2, strideW=2)
    return Net(
        Op("CONV_2D", [x, weights, bias], y, options("Conv2D", strideH=1, strideW=1)),
        Op("SHAPE", [y], shape, options("Shape", outType=2)),
        Op("SLICE", [shape, [1], [2]], size),
        Op("MUL", [size, 2], doubled, options("Mul")),
        Op("RESIZE_BILINEAR", [y, doubled], large, options("ResizeBilinear")),
        Op("AVERAGE_POOL_2D", [large], pooled, pool),
        Op("MEAN", [pooled, [1, 2]], mean, options("Reducer")),
        outputs=[pooled, mean],
    )


@pytest.mark.parametrize("dtype", [np.float32, I8])
def test_sizes_stay_symbolic(dtype):
    scope = Scope()
    x = placeholder(dtype, [1, scope.symbol("h", 8), scope.symbol("w", 12), 3], "x")
    formats.read(formats.fetch(serialize(any_size_net(dtype))), Selection()).build({"x": x})
    assert all(holds(guard, {"h": 21, "w": 9}) for guard in scope.guards)


@pytest.mark.parametrize("dtype", [np.float32, I8])
def test_sizes_may_change_between_calls(dtype, engine):
    data, rng = serialize(any_size_net(dtype)), np.random.default_rng(0)
    model = ferrule.load(data, engine=engine)
    for height, width in [(8, 8), (5, 12), (21, 9), (6, 7)]:
        x = rng.integers(-99, 99, (1, height, width, 3)).astype(dtype)
        assert_same(call(model, [x]), LiteRT(data)([x]))
