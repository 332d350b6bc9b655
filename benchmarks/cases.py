"""The models of the race, and the inputs that each gets."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchmarks.models import CORPUS, minilm, resnet

Array = NDArray[Any]
Feeds = dict[str, Array]
Draw = Callable[[np.random.Generator], Array]
SETS = ("float", "int8", "everyday")


@dataclass(frozen=True)
class Case:
    name: str
    group: str  # each of `SETS` has a geometric mean
    path: Callable[[], Path]
    draw: Callable[[np.random.Generator], Feeds]
    varies: bool = False  # whether draws differ in size. All the samples are then timed.
    is_loose: bool = False  # whether sound engines differ by more than float rounding
    compared: Callable[[Feeds], Feeds] = dict  # what of the outputs must agree

    def feeds(self, seed: int) -> Feeds:
        return self.draw(np.random.default_rng(seed))


def each(**inputs: Draw) -> Callable[[np.random.Generator], Feeds]:
    return lambda random: {name: draw(random) for name, draw in inputs.items()}


def floats(*shape: int) -> Draw:
    return lambda random: random.uniform(-1, 1, shape).astype(np.float32)


def int8(*shape: int) -> Draw:
    return lambda random: random.integers(-128, 128, shape, np.int8)


def uint8(*shape: int) -> Draw:
    return lambda random: random.integers(0, 256, shape, np.uint8)


def full(value: int, *shape: int) -> Draw:
    return lambda random: np.full(shape, value, np.int64)


def in_corpus(group: str, filename: str, inputs: dict[str, Draw], **options: object) -> Case:
    name, extension = filename.rsplit(".", 1)
    return Case(name, group, lambda: CORPUS / extension / filename, each(**inputs), **options)


SENTENCE: dict[str, Draw] = {
    "input_ids": lambda random: random.integers(1000, 30000, (1, 128)),
    "attention_mask": full(1, 1, 128),
    "token_type_ids": full(0, 1, 128),
}
SPEECH = {"input": floats(1, 576), "state": floats(2, 1, 128), "sr": full(16000)}

CASES = [
    Case("resnet18", "float", partial(resnet, 18), each(input=floats(1, 3, 224, 224))),
    Case("resnet50", "float", partial(resnet, 50), each(input=floats(1, 3, 224, 224))),
    Case("minilm", "float", minilm, each(**SENTENCE)),
    in_corpus("float", "rapidocr_ch_PP-OCRv4_rec_infer.onnx", {"x": floats(1, 3, 48, 320)}),
    in_corpus("float", "yunet_n_dynamic.onnx", {"input": floats(1, 3, 320, 320)}),
    in_corpus("float", "silero_vad.onnx", SPEECH),
    in_corpus("float", "mlperf_pretrainedResnet.tflite", {"input_1": floats(1, 32, 32, 3)}),
    in_corpus("float", "mediapipe_hand_landmark_lite.tflite", {"input_1": floats(1, 224, 224, 3)}),
    in_corpus(
        "float", "mediapipe_face_detection_short_range.tflite", {"input": floats(1, 128, 128, 3)}
    ),
    in_corpus("float", "support_deeplabv3.tflite", {"sub_7": floats(1, 257, 257, 3)}),
    in_corpus("int8", "coral_mobilenet_v2_1.0_224_quant.tflite", {"input": uint8(1, 224, 224, 3)}),
    in_corpus(
        "int8", "coral_tf2_mobilenet_v2_1.0_224_ptq.tflite", {"input": uint8(1, 224, 224, 3)}
    ),
    in_corpus("int8", "mlperf_vww_96_int8.tflite", {"input_1_int8": int8(1, 96, 96, 3)}),
    in_corpus("int8", "mlperf_kws_ref_model.tflite", {"input_1": int8(1, 49, 10, 1)}),
    in_corpus("int8", "mlperf_pretrainedResnet_quant.tflite", {"input_1_int8": int8(1, 32, 32, 3)}),
    in_corpus("int8", "mlperf_ad01_int8.tflite", {"input_1": int8(1, 640)}),
    Case("minilm_quantized", "int8", partial(minilm, quantized=True), each(**SENTENCE)),
    in_corpus("extra", "mlperf_vww_96_float.tflite", {"input_1": floats(1, 96, 96, 3)}),
]
