"""Each script runs on LiteRT and on its stand-in, and must see the same."""

import numpy as np
import pytest
from ai_edge_litert import interpreter as real
from ai_edge_litert import schema_py_generated as schema
from hypothesis import given, settings
from hypothesis import strategies as st

import ferrule.compat.litert as standin
from ferrule import FerruleError
from tests.compat.alike import assert_alike, assert_refused
from tests.onnx_format.helpers import noise
from tests.tflite_format.models import Net, Op, T, const, fed, options, serialize, variable


def signed(**signatures):
    """Each is a subgraph's number, and its inputs' and outputs' tensor indices by key."""

    def entry(key, index):
        made = schema.TensorMapT()
        made.name, made.tensorIndex = key, index
        return made

    def edit(model):
        model.signatureDefs = []
        for key, (number, inputs, outputs) in signatures.items():
            model.signatureDefs.append(made := schema.SignatureDefT())
            made.signatureKey, made.subgraphIndex = key, number
            made.inputs = [entry(*item) for item in inputs.items()]
            made.outputs = [entry(*item) for item in outputs.items()]

    return edit


def quantized():
    """Tensors 0 to 4: the input, weights, a bias, an inner tensor, the output."""
    x = fed(np.zeros((1, 2, 2, 3), np.int8), 0.5, -3, fields={"shapeSignature": [-1, 2, 2, 3]})
    weights = const(noise(2, 1, 1, 3, dtype=np.int8), [0.01, 0.02], name="")
    bias = const(np.int32([5, -9]), [0.005, 0.01], name="twin")
    y = T(np.int8, 0.7, 4, shape=(1, 2, 2, 2), name="twin")
    conv = Op("CONV_2D", [x, weights, bias], y, options("Conv2D", strideH=1, strideW=1))
    return serialize(Net(conv, Op("DEQUANTIZE", [y], T(shape=y.shape))))


def two_signatures():
    nets = [Net(Op(kind, [fed([1.0]), fed([1.0])], T(shape=(1,)))) for kind in ("SUB", "MUL")]
    inputs = {"b": 0, "a": 1}
    return serialize(*nets, edit=signed(less=(0, inputs, {"y": 2}), by=(1, inputs, {"a": 2})))


def recurrent():
    x = fed(np.zeros((1, 2), np.float32))
    weights = [noise(3, 2), noise(3, 3), noise(3)]
    return serialize(Net(Op("RNN", [x, *weights, variable((1, 3))], T(), options("RNN"))))


def total():
    """Adds its input to a resource variable, which `setup` starts."""

    def declared():
        handle = T(fields={"type": schema.TensorType.RESOURCE})
        return Op("VAR_HANDLE", [], handle, options("VarHandle", sharedName="total")), handle

    (declare, handle), before, after = declared(), T(shape=(1, 2)), T(shape=(1, 2))
    main = Net(
        Op("CALL_ONCE", [], [], options("CallOnce", initSubgraphIndex=1)),
        declare,
        Op("READ_VARIABLE", [handle], before),
        Op("ADD", [before, fed([[1.0, 2.0]])], after),
        Op("ASSIGN_VARIABLE", [handle, after], []),
        outputs=[after],
    )
    declare, handle = declared()
    return main, Net(declare, Op("ASSIGN_VARIABLE", [handle, [[10.0, 20.0]]], []))


QUANTIZED, SIGNED = quantized(), two_signatures()
X = noise(1, 2, 2, 3, dtype=np.int8)


def opened(lite, data=QUANTIZED, **more):
    exact = lite.OpResolverType.BUILTIN_REF
    return lite.Interpreter(model_content=data, experimental_op_resolver_type=exact, **more)


def allocated(lite, data=QUANTIZED, **more):
    interpreter = opened(lite, data, **more)
    interpreter.allocate_tensors()
    return interpreter


def call(interpreter, *arrays):
    for details, x in zip(interpreter.get_input_details(), arrays, strict=True):
        interpreter.set_tensor(details["index"], x)
    interpreter.invoke()
    return [interpreter.get_tensor(y["index"]) for y in interpreter.get_output_details()]


def on_both(script):
    def test():
        assert_alike(script(standin), script(real))

    return test


@on_both
def test_details(lite):
    i = opened(lite)
    seen = i.get_input_details(), i.get_output_details(), i.get_tensor_details()
    return seen, i.get_signature_list(), i.num_subgraphs(), i.get_tensor(1)


@on_both
def test_tensors_are_copied_in_and_out(lite):
    i, x = allocated(lite, num_threads=2), X.copy()
    i.set_tensor(np.int32(0), x)
    x += 1
    i.invoke()
    first = i.get_tensor(4)
    i.get_tensor(4).fill(0)
    return first, i.get_tensor(4), i.get_tensor(0), call(i, x[:, ::-1])


@on_both
def test_tensor_gives_the_current_memory(lite):
    i, seen = allocated(lite), []
    x, y = i.tensor(0), i.tensor(4)
    for row in X[0]:
        x()[0][:, :] = row
        i.invoke()
        seen.append(y().copy())
    return seen


@on_both
def test_inner_tensors_can_be_kept(lite):
    i = allocated(lite, experimental_preserve_all_tensors=True)
    return call(i, X), i.get_tensor(3)


@pytest.fixture(scope="module")
def pair():
    return allocated(standin), allocated(real)


@settings(max_examples=15)
@given(st.tuples(*[st.integers(2, 5)] * 3, st.just(3)))
def test_resizing_works_on_axes_that_the_file_fixes_too(pair, shape):
    def script(i):
        i.resize_tensor_input(0, shape)
        i.allocate_tensors()
        details = i.get_input_details(), i.get_output_details()
        return details, i.get_tensor(4).shape, call(i, noise(*shape, dtype=np.int8))

    assert_alike(*map(script, pair))


@on_both
def test_strict_resizing_and_resizing_to_the_same_shape(lite):
    i = allocated(lite)
    i.resize_tensor_input(0, X.shape)
    first = call(i, X)
    i.resize_tensor_input(0, np.array([2, 2, 2, 3]), strict=True)
    i.allocate_tensors()
    return first, call(i, np.concatenate([X, -X]))


@on_both
def test_an_output_whose_shape_depends_on_contents(lite):
    data = serialize(Net(Op("RESHAPE", [fed(noise(6)), fed([6, 1])], T(shape=(1, 1)))))
    i = allocated(lite, data)
    return [
        (call(i, noise(6), np.int32(shape)), i.get_output_details()) for shape in ([2, 3], [3, 2])
    ]


@on_both
def test_signatures(lite):
    i = opened(lite, SIGNED)
    seen = [i.get_signature_list()]
    for key in ("by", "less"):
        runner = i.get_signature_runner(key)
        seen += [runner.get_input_details(), runner.get_output_details()]
        seen += [runner(a=noise(*shape), b=noise(*shape, seed=1)) for shape in [(1,), (2, 3)]]
        seen += [runner.get_input_details(), runner.get_output_details()]
    return seen, i.get_tensor(2), i.get_tensor(2, 1)


@on_both
def test_the_only_signature_needs_no_key(lite):
    data = serialize(Net(Op("NEG", [fed([1.0])], T())), edit=signed(only=(0, {"x": 0}, {"y": 1})))
    return opened(lite, data).get_signature_runner()(x=noise(4))


def both_kinds():
    main, setup = total()
    weights = [noise(3, 2) / 50, noise(3, 3), noise(3)]
    last = Op("RNN", [*main.outputs, *weights, variable((1, 3))], T(), options("RNN"))
    return serialize(Net(*main.operators, last), setup)


@pytest.mark.parametrize(
    "data", [recurrent(), serialize(*total()), both_kinds()], ids=["tensor", "resource", "both"]
)
def test_state_lasts_as_long_as_in_litert(data):
    def script(lite):
        i, x = allocated(lite, data), noise(1, 2)
        seen = [call(i, x), call(i, x)]
        i.allocate_tensors()
        seen.append(call(i, x))
        i.reset_all_variables()
        seen.append(call(i, x))
        for shape in ([2, 2], [1, 2]):
            i.resize_tensor_input(i.get_input_details()[0]["index"], shape)
        i.allocate_tensors()
        return seen, call(i, x)

    assert_alike(script(standin), script(real))


def test_signatures_that_share_a_variable_are_refused():
    main, setup = total()
    keys = {"x": main.tensors.index(main.inputs[0])}, {"y": main.tensors.index(main.outputs[0])}
    data = serialize(main, setup, main, edit=signed(first=(0, *keys), second=(2, *keys)))
    with pytest.raises(FerruleError, match="cannot share variables, and 'first' sets"):
        opened(standin, data).get_signature_runner("second")(x=noise(1, 2))


def test_a_variable_that_another_signature_sets_in_a_branch_is_refused():
    main, setup = total()
    keys = {"x": main.tensors.index(main.inputs[0])}, {"y": main.tensors.index(main.outputs[0])}
    branches = options("If", thenSubgraphIndex=0, elseSubgraphIndex=0)
    outer = Net(Op("IF", [fed(True), fed([[1.0, 2.0]])], T(), branches))
    edit = signed(first=(0, *keys), second=(2, {"go": 0, "x": 1}, {"y": 2}))
    with pytest.raises(FerruleError, match="cannot share variables, and 'second' sets"):
        allocated(standin, serialize(main, setup, outer, edit=edit))


@on_both
def test_an_output_may_be_resized_with_its_input(lite):
    i = opened(lite, serialize(Net(Op("ABS", [fed([1.0])], T(shape=(1,))))))
    i.resize_tensor_input(0, [5])
    i.resize_tensor_input(1, [7])
    asked = i.get_output_details()
    i.allocate_tensors()
    return asked, i.get_output_details(), call(i, noise(5))


def test_what_is_not_kept_is_refused():
    i = allocated(standin)
    with pytest.raises(ValueError, match="experimental_preserve_all_tensors"):
        i.get_tensor(3)
    with pytest.raises(ValueError, match="not an input"):
        i.set_tensor(2, np.int32([1, 2]))
    with pytest.raises(ValueError, match="read-only"):
        i.tensor(2)()[0] = 1
    for kind in (ValueError, OSError):
        with pytest.raises(kind, match=r"libedgetpu\.so\.1"):
            standin.load_delegate("libedgetpu.so.1")


def resizing(shape, then=None, strict=False):
    def script(lite):
        i = allocated(lite)
        i.resize_tensor_input(0, shape, strict)
        getattr(i, then)()

    return script


def signature(key, **inputs):
    return lambda lite: opened(lite, SIGNED).get_signature_runner(key)(**inputs)


UNKNOWN = serialize(Net(Op("Odd", [fed([1.0])], T())))


@pytest.mark.parametrize(
    ("script", "kind", "message"),
    [
        (lambda lite: lite.Interpreter(), ValueError, "model_path"),
        (lambda lite: lite.Interpreter("missing.tflite"), ValueError, "missing.tflite"),
        (lambda lite: opened(lite, b"not a model at all"), ValueError, "not a TFLite"),
        (lambda lite: opened(lite, QUANTIZED[:200]), ValueError, "truncated"),
        (lambda lite: opened(lite, num_threads=0), ValueError, "num_threads"),
        (lambda lite: allocated(lite, UNKNOWN), RuntimeError, "Odd"),
        (lambda lite: opened(lite).invoke(), RuntimeError, "allocate_tensors"),
        (lambda lite: opened(lite).set_tensor(0, X), ValueError, "allocate_tensors"),
        (lambda lite: opened(lite).get_tensor(4), ValueError, "allocate_tensors"),
        (lambda lite: allocated(lite).get_tensor(99), ValueError, "no tensor 99"),
        (lambda lite: allocated(lite).get_tensor(-1), ValueError, "no tensor -1"),
        (lambda lite: allocated(lite).get_tensor_details(1), ValueError, "no subgraph 1"),
        (lambda lite: allocated(lite).set_tensor(0, X * 1.0), ValueError, "got float64"),
        (lambda lite: allocated(lite).set_tensor(0, X[0]), ValueError, r"got int8 \[2, 2, 3\]"),
        (resizing([2, 2, 2, 3], "invoke"), RuntimeError, "after resizing"),
        (resizing([1, 2, 2, 4], "allocate_tensors"), RuntimeError, "CONV_2D"),
        (resizing([1, 3, 2, 3], strict=True), RuntimeError, r"fixes the axes \[1\]"),
        (resizing([1, 2, 3], strict=True), RuntimeError, "rank is 4"),
        (resizing([-1, 2, 2, 3], "allocate_tensors"), RuntimeError, "negative"),
        (signature(None), ValueError, "signatures are"),
        (signature("nope"), ValueError, "nope"),
        (signature("by", a=noise(1)), ValueError, "expected the inputs"),
        (signature("by", a=noise(1), b=np.ones(1)), ValueError, "got float64"),
    ],
)
def test_failures_have_the_types_that_clients_catch(script, kind, message):
    assert_refused(script, standin, real, lambda lite: kind, message)


@pytest.mark.parametrize("name", ["mlperf_kws_ref_model", "tflm_trained_lstm"])
def test_one_script_on_published_models(name, corpus):
    def script(lite):
        exact = lite.OpResolverType.BUILTIN_REF
        i = lite.Interpreter(corpus / f"tflite/{name}.tflite", experimental_op_resolver_type=exact)
        details = i.get_tensor_details()
        i.allocate_tensors()
        arrays = [noise(*x["shape"], dtype=x["dtype"]) for x in i.get_input_details()]
        return details, i.get_signature_list(), call(i, *arrays), call(i, *arrays)

    assert_alike(script(standin), script(real), 1e-4)


def test_zero_points_may_be_compressed():
    def zero_points(lite):
        it = lite.Interpreter(
            None, quantized(), experimental_compress_quantization_zero_points=True
        )
        return [x["quantization_parameters"]["zero_points"] for x in it.get_tensor_details()[:4]]

    assert_alike(zero_points(standin), zero_points(real))


def test_custom_operators_and_delegates_are_refused():
    assert standin.InterpreterWithCustomOps(model_content=quantized()).get_input_details()
    with pytest.raises(ValueError, match="custom operators"):
        standin.InterpreterWithCustomOps(["Register"], model_content=quantized())
    with pytest.raises(OSError, match="no delegates"):
        standin.Delegate("edgetpu.so")
