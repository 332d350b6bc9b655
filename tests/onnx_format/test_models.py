"""Published float models against ONNX Runtime, and one build of them at several sizes."""

import numpy as np
import pytest

import ferrule
from benchmarks import models
from tests.onnx_format.helpers import (
    Variant,
    assert_agree,
    assert_close,
    compiling_nothing,
    f32,
    noise,
    parse,
    peer,
    photo,
    run,
    tokens,
)
from tests.support import hub


def test_voice_detector_at_both_rates(corpus, engine):
    path = corpus / "onnx" / "silero_vad.onnx"
    model = ferrule.load(path, engine=engine)
    for rate, samples in [(16000, 576), (8000, 288)]:
        feeds = {"input": noise(1, samples), "state": noise(2, 1, 128), "sr": np.array(rate)}
        assert_agree(model.run(feeds).values(), peer(path, feeds))


def test_voice_detector_is_one_program_that_keeps_its_state(corpus):
    path = corpus / "onnx" / "silero_vad.onnx"
    model = ferrule.load(path)
    feeds = {"input": noise(1, 576), "state": noise(2, 1, 128), "sr": np.array(16000)}
    model.plan(feeds)
    for seed in range(3):
        with compiling_nothing():
            results = list(model.run(feeds).values())
        assert_agree(results, peer(path, feeds))
        feeds |= {"input": noise(1, 576, seed=seed), "state": results[1]}
    (program,) = (executable.program for executable in model._engine._executables)
    assert program.settings == len(program.stages) - 1  # so a repeated call is one native call


def test_text_reader_takes_new_widths_without_compiling(corpus):
    path = corpus / "onnx" / "rapidocr_ch_PP-OCRv4_rec_infer.onnx"
    model = ferrule.load(path)
    for width in [96, 120]:
        model.run({"x": noise(1, 3, 48, width)})
    for width in [16, 51, 320, 333]:
        feeds = {"x": noise(1, 3, 48, width)}
        with compiling_nothing():
            results = model.run(feeds)
        assert_agree(results.values(), peer(path, feeds))


def test_resnet_with_batch_normalization_sees_a_cat(corpus, engine):
    with hub():
        path = models.resnet(18, folded=False)
    feeds = {"input": photo(corpus / "images" / "chelsea.png")}
    (logits,) = run(path, feeds, engine)
    assert_agree([logits], peer(path, feeds))
    assert 281 <= logits.argmax() <= 285  # ImageNet's cats


def test_minilm(engine):
    with hub():
        path = models.minilm()
    assert_agree(run(path, tokens(2, 9), engine), peer(path, tokens(2, 9)))


def test_one_build_of_minilm_serves_any_batch_and_length():
    with hub():
        path = models.minilm()
    variant = Variant(path, dict.fromkeys(tokens(1, 1), ("b", "n")), b=2, n=7)
    for batch, length in [(1, 1), (3, 12)]:
        feeds = tokens(batch, length)
        assert_agree(variant.run(feeds, b=batch, n=length), peer(path, feeds))


def test_one_build_of_yunet_serves_other_images(corpus):
    path = corpus / "onnx" / "yunet_n_dynamic.onnx"
    variant = Variant(path, {"input": ("b", 3, "h", "w")}, b=2, h=64, w=96)
    for batch, height, width in [(1, 32, 32), (3, 128, 64)]:
        feeds = {"input": noise(batch, 3, height, width)}
        assert_agree(variant.run(feeds, b=batch, h=height, w=width), peer(path, feeds))


SIZED = {
    "resize to sizes": 's = Shape(x) t = Mul(s, grow) y = Resize<mode="linear">(x, , , t)',
    "resize by scales": "y = Resize(x, , scales)",
    "ceil mode": "y = AveragePool<kernel_shape=[3], strides=[2], pads=[1,0], ceil_mode=1>(x)",
    "same padding": 'y = MaxPool<kernel_shape=[3], strides=[2], auto_pad="SAME_UPPER">(x)',
    "range": "s = Size(x) r = Range(zero, s, two) y = Cast<to=1>(r)",
    "float range": "s = Size(x) f = Cast<to=1>(s) y = Range(low, f, step)",
    "expand": "s = Shape(x) c = ConstantOfShape(s) e = Expand(step, s) y = Add(c, e)",
    "tile": "s = Shape(x) y = Tile(x, s)",
    "slice": "y = Slice(x, last, far, last)",
    "pad to a multiple": """s = Shape<start=2>(x) n = Neg(s) m = Mod(n, four)
        p = Concat<axis=0>(m, m) y = Pad(x, p, , last)""",
    "reflect": 'p = Concat<axis=0>(four, four) y = Pad<mode="reflect">(x, p, , last)',
    "split": "y, rest = Split<axis=2, num_outputs=2>(x)",
    "running sum": "y = CumSum(x, two)",
}


@pytest.fixture(params=SIZED.values(), ids=SIZED)
def sized(request):
    weights = {"grow": [1, 1, 3], "scales": f32(1, 1, 1.5), "zero": 0, "two": 2, "four": [4]}
    weights |= {"last": [-1], "far": [2**63 - 1], "low": np.float32(0), "step": np.float32(1)}
    return parse(f"g (float[1,2,n] x) => (float[] y) {{ {request.param} }}", **weights)


def test_sizes_stay_symbolic(sized):
    variant = Variant(sized, {"x": (1, 2, "n")}, n=5)
    for size in [6, 7, 11]:
        feeds = {"x": noise(1, 2, size)}
        assert_close(variant.run(feeds, n=size), peer(sized, feeds))


def test_sizes_vary_in_native_code(sized):
    model = ferrule.load(sized.SerializeToString())
    for size in [5, 6, 7, 11]:
        feeds = {"x": noise(1, 2, size)}
        assert_close(model.run(feeds).values(), peer(sized, feeds))
