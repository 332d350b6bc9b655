"""Whole models, judged on inputs that the quantizer has not seen, in two engines."""

import subprocess
import sys

import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ferrule
from ferrule import FerruleError
from ferrule.quantizer.calibration import Watcher
from ferrule.quantizer.draft import Draft, float_info
from ferrule.quantizer.layers import find_layers
from tests.generation import folders
from tests.quantize.nets import (
    cnn,
    convolution,
    error,
    in_ferrule,
    in_onnxruntime,
    judged,
    mlp,
    modes,
    net,
    noise,
)

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
ROWS, UNSEEN = noise(200, 128), {"x": noise(50, 128, seed=1)}
MATRIX = "(float[batch, 128] x) => (float[batch, 128] y)"


@pytest.mark.parametrize("opset", [9, 18])
def test_a_perceptron(opset):
    result = ferrule.quantize(source := mlp(opset), {"x": ROWS})
    assert set(modes(result)) <= {"static 8-bit", "dynamic 8-bit"}
    assert result.sizes == (len(source), len(result.data))
    assert len(result.data) < 0.3 * len(source)
    assert result.samples == (160, 40)
    assert judged(source, result, UNSEEN) == pytest.approx(result.error, rel=0.3)
    assert result.error < 0.025


def test_a_convolutional_network_keeps_its_open_sizes():
    result = ferrule.quantize(cnn(), [noise(3, 8, 8 + n % 10, seed=n) for n in range(40)])
    assert modes(result) == ["static 8-bit", "8-bit weights", "static 8-bit"]
    assert b"BatchNormalization" not in result.data
    assert judged(cnn(), result, {"x": noise(2, 3, 13, 7)}) < 0.03


def test_the_same_samples_give_the_same_file():
    first, second = (ferrule.quantize(mlp(), ROWS[:20], threads=n) for n in (1, 2))
    assert first.data == second.data


def test_with_no_samples_each_row_has_its_own_range():
    result = ferrule.quantize(mlp(), None)
    assert modes(result) == ["dynamic 8-bit"] * 2
    assert result.samples == (0, 0)
    x = UNSEEN["x"] * np.logspace(-3, 6, 50, dtype="f4")[:, None]
    x[0] = 0
    assert judged(mlp(), result, {"x": x}) < 0.03
    rows = zip(*(in_onnxruntime(data, {"x": x}) for data in (result.data, mlp())), strict=True)
    assert max(error(*pair) for pair in rows) < 0.04


def test_convolutions_with_no_samples():
    result = ferrule.quantize(cnn(), example=(feeds := {"x": noise(1, 3, 9, 9)}))
    assert "dynamic 8-bit" in modes(result)
    assert judged(cnn(), result, feeds) == pytest.approx(result.error, rel=0.1)
    assert result.error < 0.04


def test_outlier_channels_are_rescaled():
    sizes = np.where(np.arange(128) % 50, 1, np.float32(100))
    source = mlp(first=noise(192, 128, scale=0.1) / sizes)
    result = ferrule.quantize(source, (ROWS + 3) * sizes, max_error=1)
    assert "8-bit weights" not in modes(result)
    assert judged(source, result, {"x": (UNSEEN["x"] + 3) * sizes}) < 0.02


@pytest.mark.parametrize("depth", [3, 6, 32])
def test_weights_of_one_sign_do_not_saturate(depth):
    source = convolution(1 + noise(64, depth, 3, 3, scale=0.05))
    x = np.float32(noise(11, depth, 8, 8) > -1)
    result = ferrule.quantize(source, list(x[:10, None]))
    assert modes(result) == ["static 8-bit"]
    [codes] = (t for t in onnx.load_from_string(result.data).graph.initializer if len(t.dims) == 4)
    codes = onnx.numpy_helper.to_array(codes).astype(int).transpose(0, 2, 3, 1).reshape(64, -1)
    assert 60 < (codes[:, :-1:2] + codes[:, 1::2]).max() <= 128
    assert judged(source, result, {"x": x[10:]}) < 0.01


@settings(max_examples=30)
@given(st.data())
def test_rows_times_the_matrix_are_a_convolution_s_outputs(data):
    rank, groups = data.draw(st.integers(1, 3)), data.draw(st.sampled_from([1, 2, 4]))

    def sizes(least, count=rank):
        return data.draw(st.lists(st.integers(least, 3), min_size=count, max_size=count))

    w = noise(64, 4, *sizes(1))
    options = {"strides": sizes(1), "dilations": sizes(1), "pads": sizes(0, 2 * rank)}
    source = convolution(w, group=groups, **options)
    [layer] = find_layers(Draft.read(ferrule.formats.fetch(source), 13))
    watcher, x = Watcher(layer), noise(2, 4 * groups, *[7] * rank)
    watcher.see(x, 0, 10**6, random := np.random.default_rng(0))
    ours = layer.grouped(watcher.seen(1, random).rows) @ layer.matrix()
    theirs = np.moveaxis(in_onnxruntime(source, {"x": x}), 1, -1).reshape(-1, 64)
    ours = ours.swapaxes(0, 1).reshape(-1, 64)
    np.testing.assert_allclose(np.sort(ours, 0), np.sort(theirs, 0), atol=1e-4)
    np.testing.assert_array_equal(layer.tensor(layer.matrix()), w)


def fragile():
    """The output magnifies the first layer's error, since its two halves nearly cancel."""
    half = noise(128, 128)
    return net(
        MATRIX,
        """a = MatMul(x, u)  p, q = Split<axis = 1>(a)  d = Sub(p, q)
        e = MatMul(d, v)  y = MatMul(e, w)""",
        u=np.hstack([half, half + noise(128, 128, seed=1, scale=0.03)]),
        v=noise(128, 128, seed=2),
        w=noise(128, 128, seed=3),
    )


def test_the_harmful_layer_goes_back_to_float():
    loose, tight = (ferrule.quantize(fragile(), ROWS[:60], max_error=e) for e in (5, None))
    assert loose.error > 0.2 and "float" not in modes(loose)
    assert [mode == "float" for mode in modes(tight)] == [True, False, False]
    assert tight.error <= tight.max_error == 0.05
    assert judged(fragile(), tight, UNSEEN) < 0.05
    assert tight.layers[1].harm > 0


def test_with_no_samples_made_up_inputs_find_the_harmful_layer():
    result = ferrule.quantize(fragile())
    assert modes(result)[0] == "float" and result.error <= result.max_error == 0.05
    assert judged(fragile(), result, UNSEEN) < 0.05


def lopsided():
    """Small channels meet large weights, as after a depthwise layer with its norm folded in."""
    sizes = np.logspace(-3, 0, 32, dtype="f4")[:, None, None]
    return net(
        "(float[1, 32, 8, 8] x) => (float[1, 32, 8, 8] y)",
        "a = Conv(x, u)  b = Conv(a, v)  y = Conv(b, w)",
        u=noise(32, 32, 1, 1) * sizes[..., None],
        v=noise(32, 32, 1, 1, seed=1) / sizes,
        w=noise(32, 32, 1, 1, seed=2),
    )


@pytest.mark.parametrize(("weights", "bound"), [(None, 0.05), (8, 0.05), (4, 0.25)])
def test_with_no_samples_convolutions_are_not_ruined(weights, bound):
    result = ferrule.quantize(lopsided(), weights=weights)
    assert judged(lopsided(), result, {"x": noise(1, 32, 8, 8)}) < bound


def test_a_bound_that_cannot_hold_says_what_was_reached():
    with pytest.raises(FerruleError, match=r"cannot be held to 1e-05: .* was 0\.00\d"):
        ferrule.quantize(mlp(), ROWS[:20], max_error=1e-5)


@pytest.mark.parametrize(("bits", "bound", "size"), [(4, 0.12, 0.18), (8, 0.008, 0.31)])
def test_block_weights(bits, bound, size):
    result = ferrule.quantize(mlp(), weights=bits)
    assert modes(result) == [f"{bits}-bit blocks"] * 2
    assert len(result.data) < size * len(mlp())
    assert judged(mlp(), result, UNSEEN) < bound * 1.5


def test_block_weights_climb_to_meet_a_bound():
    result = ferrule.quantize(cnn(), noise(5, 3, 8, 8), weights=4, max_error=0.02)
    assert modes(result) == ["8-bit weights", "8-bit weights", "8-bit blocks"]
    assert judged(cnn(), result, {"x": noise(1, 3, 8, 8, seed=1)}) < 0.02


def test_a_convolution_gets_four_bits_only_with_samples():
    source, x = convolution(noise(64, 32, 1, 1)), noise(5, 32, 8, 8)
    assert modes(ferrule.quantize(source, x, weights=4)) == ["4-bit blocks"]
    assert modes(ferrule.quantize(source, weights=4, example={"x": x})) == ["8-bit blocks"]


def test_a_copy_of_the_table_of_tokens_is_stored_once():
    table = noise(300, 72)
    source = net(
        "(int64[n] ids) => (float[n, 300] y)",
        "e = Gather(table, ids)  y = MatMul(e, head)",
        table=table,
        head=table.T.copy(),
    )
    result = ferrule.quantize(source, weights=4)
    assert len(result.data) < 0.2 * table.nbytes
    assert judged(source, result, {"ids": np.arange(9)}) < 0.12


@pytest.mark.parametrize("make", [folders.optimum, folders.genai])
def test_a_language_model_still_decodes(make, tmp_path):
    make(folder := tmp_path / "model")
    expected = ferrule.Decoder(folder).logits(prompt := folders.prompt(9))
    [path] = folder.glob("*.onnx")
    path.write_bytes(ferrule.quantize(path, weights=8).data)
    assert 0 < error(ferrule.Decoder(folder).logits(prompt), expected) < 0.05


@pytest.mark.parametrize("weights", [None, 4])
def test_samples_may_have_empty_inputs(weights):
    source = net(
        "(float[n, 128] x, float[m, 128] past) => (float[?, 128] y)",
        "a = MatMul(x, u)  b = MatMul(past, v)  y = Concat<axis = 0>(b, a)",
        u=noise(128, 128),
        v=noise(128, 128, seed=1),
    )
    samples = [{"x": x, "past": x[:0]} for x in ROWS.reshape(10, 20, 128)]
    result = ferrule.quantize(source, samples, weights=weights)
    assert judged(source, result, UNSEEN | {"past": ROWS}) < (0.12 if weights else 0.025)


def test_a_state_that_is_zero_in_all_samples_gets_no_range_from_them():
    source = net(
        "(float[n, 128] x, float[n, 128] state) => (float[n, 128] y)",
        "a = MatMul(x, u)  b = MatMul(state, v)  y = Add(a, b)",
        u=noise(128, 128),
        v=noise(128, 128, seed=1),
    )
    result = ferrule.quantize(source, {"x": ROWS, "state": 0 * ROWS})
    assert judged(source, result, UNSEEN | {"state": noise(50, 128, seed=2)}) < 0.025


def test_weights_that_are_shared_or_read_in_a_branch():
    source = net(
        MATRIX,
        """a = MatMul(x, u)  b = MatMul(a, u)  c = Constant<value = bool {1}>()
        y = If(c) <then_branch = g () => (float[batch, 128] t) { t = MatMul(b, v) },
                   else_branch = h () => (float[batch, 128] e) { e = Neg(b) }>""",
        u=noise(128, 128),
        v=noise(128, 128, seed=1),
    )
    result = ferrule.quantize(source, ROWS[:10])
    assert modes(result) == ["8-bit weights"] * 2
    assert judged(source, result, UNSEEN) < 0.02


def test_weights_that_a_branch_holds():
    branch = "{0} () => (float[batch, 128] {0}) {{ {0} = MatMul(x, w) }}".format
    body = f"""s = ReduceSum<keepdims = 0>(x)  c = Greater(s, zero)
    y = If(c) <then_branch = {branch("t")}, else_branch = {branch("e")}>"""
    model = onnx.load_from_string(net(MATRIX, body, zero=np.float32(0)))
    for seed, side in enumerate(model.graph.node[-1].attribute):
        side.g.initializer.append(onnx.numpy_helper.from_array(noise(128, 128, seed=seed), "w"))
    result = ferrule.quantize(source := model.SerializeToString())
    assert len(result.data) < 0.3 * len(source)
    assert max(judged(source, result, {"x": sign * ROWS}) for sign in (1, -1)) < 0.02


def test_float16_weights_behind_a_cast_in_a_function():
    model = onnx.parser.parse_model(
        f"""<ir_version: 8, opset_import: ["": 17, "my": 1]>
        net {MATRIX} {{ w = Cast<to = 1>(half)  y = my.Dense(x, w) }}
        <domain: "my", opset_import: ["": 17]> Dense (a, b) => (c) {{ c = MatMul(a, b) }}"""
    )
    half = noise(128, 128).astype("f2")
    model.graph.initializer.append(onnx.numpy_helper.from_array(half, "half"))
    result = ferrule.quantize(source := model.SerializeToString(), ROWS)
    assert len(result.data) < 0.6 * len(source)
    assert judged(source, result, UNSEEN) < 0.03


def test_a_file_that_lists_its_weights_as_inputs():
    model = onnx.load_from_string(mlp(8))
    model.ir_version = 3
    model.graph.input.extend(float_info(x.name, x.dims) for x in model.graph.initializer)
    assert judged(mlp(), ferrule.quantize(model.SerializeToString()), UNSEEN) < 0.03


def test_labels_are_right_or_wrong():
    signature = "(float[batch, 128] x) => (int64[batch, 1] y)"
    source = net(signature, "s = MatMul(x, w)  y = ArgMax<axis = 1>(s)", w=noise(128, 128))
    result = ferrule.quantize(source, weights=4, example=UNSEEN)
    wrong = np.mean(in_ferrule(source, UNSEEN) != in_ferrule(result.data, UNSEEN))
    assert 0 < result.error == pytest.approx(wrong**0.5)


def test_names_like_ours_and_weights_in_a_side_file(tmp_path):
    source = net(MATRIX, "q0 = Relu(x)  q2 = Transpose(q1)  y = MatMul(q0, q2)", q1=noise(128, 128))
    path = tmp_path / "model.onnx"
    onnx.save(onnx.load_from_string(source), path, save_as_external_data=True)
    result = ferrule.quantize(path, ROWS[:50])
    assert result.sizes[0] == sum(file.stat().st_size for file in tmp_path.iterdir())
    assert judged(source, result, UNSEEN) < 0.03


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (net(MATRIX, "y = Neg(x)"), {}, "no float32 layer"),
        (mlp(), {"weights": 5}, "4 or 8 bits, not 5"),
        (mlp(), {"max_error": 0.1}, "needs samples"),
        (mlp(), {"samples": ROWS, "max_error": np.nan}, "positive number, not nan"),
        (cnn(), {}, "judging its convolutions needs samples"),
        (b"nonsense", {}, "not an ONNX"),
        (
            net(MATRIX, "r = Log(x)  y = MatMul(r, w)", w=noise(128, 128)),
            {"samples": ROWS},
            "makes 'r' not finite",
        ),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_refusals(source, options, message):
    with pytest.raises(FerruleError, match=message):
        ferrule.quantize(source, **options)


def test_importing_ferrule_does_not_import_the_quantizer():
    code = "import sys, ferrule.cli; assert not {'onnx', 'ferrule.quantizer'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", code], check=True)
