"""Single nodes whose results from TensorFlow are in `recorded.json`.

With TensorFlow installed, running this file records them again.
"""

import json
from pathlib import Path

import ml_dtypes
import numpy as np

PATH = Path(__file__).with_name("recorded.json")
BF16, F16, F32, F64 = map(np.dtype, (ml_dtypes.bfloat16, "f2", "f4", "f8"))


def f32(values):
    return np.array(values, np.float32)


def i32(values):
    return np.array(values, np.int32)


def wave(*shape):
    """Irregular numbers between -1 and 1, the same everywhere."""
    return f32((np.arange(np.prod(shape)) ** 2 * 37 + 5) % 211 / 105.5 - 1).reshape(shape)


SEED, SIZE = np.array([-7, 2**40 + 3]), i32([2, 5])
KEYED = [np.uint64([5]), np.array([2**64 - 2, 9], np.uint64), i32(1)]  # the counter carries
IMAGE = wave(1, 5, 6, 1)
WARP = [IMAGE, f32([[1.5, 0.7, -9, -3.6, 2.2, 3.3, 0.01, -0.02]]), i32([4, 5]), f32(0.5)]
SCALING = [IMAGE, i32([2, 7]), f32([0.43, 1.7]), f32([0.3, 0.8])]
BOXES = [abs(wave(9, 4)), abs(wave(9) + 0.1)]
IDS = i32([[0, 2, 2, 7], [1, 1, 1, 0]])

# fmt: off
CASES = {
    "key and counter": ("StatelessRandomGetKeyCounter", [i32([-3, 4])], {}),
    "uniform": ("StatelessRandomUniformV2", [SIZE, *KEYED], {}),
    **{f"uniform {t}": ("StatelessRandomUniform", [SIZE, SEED], {"dtype": t})
       for t in (BF16, F16, F64)},
    **{f"normal {t}": ("StatelessRandomNormalV2", [SIZE, *KEYED], {"dtype": t})
       for t in (F32, F64)},
    **{f"truncated {t}": ("StatelessTruncatedNormal", [i32([3, 9]), SEED], {"dtype": t})
       for t in (F32, F64)},
    "int32": ("StatelessRandomUniformIntV2", [SIZE, *KEYED, i32(-5), i32(2**31 - 1)], {}),
    "int64": ("StatelessRandomUniformInt", [SIZE, SEED, np.int64(-(2**62)), np.int64(2**62)], {}),
    "bits": ("StatelessRandomUniformFullIntV2", [SIZE, *KEYED], {}),
    "gamma": ("StatelessRandomGammaV3", [i32([9, 4]), *KEYED, f32([0.2, 1, 1.1, 30])], {}),
    "classes": ("StatelessMultinomial", [f32([[0, -np.inf, 1], [np.nan, 1, 1]]), i32(7), SEED], {}),
    "counts by row": ("DenseBincount", [IDS, i32(3), wave(2, 4)], {}),
    "presence": ("DenseBincount", [IDS[0], i32(4), i32([])], {"binary_output": True}),
    "buckets": ("Bucketize", [f32([-2, -1, 0, 0.4, np.nan])], {"boundaries": [-1.0, 0.0, 0.5]}),
    **{name: ("ScaleAndTranslate", SCALING, {"kernel_type": name})
       for name in ("lanczos1", "lanczos5", "gaussian", "box", "triangle", "mitchellcubic")},
    "aliased": ("ScaleAndTranslate", SCALING, {"kernel_type": "keyscubic", "antialias": False}),
    **{f"warp {mode}": ("ImageProjectiveTransformV3", WARP,
                        {"interpolation": "BILINEAR", "fill_mode": mode})
       for mode in ("CONSTANT", "REFLECT", "WRAP")},
    "warp NEAREST": ("ImageProjectiveTransformV3", WARP,
                     {"interpolation": "NEAREST", "fill_mode": "NEAREST"}),
    "round trip": ("QuantizeAndDequantizeV2", [wave(7), f32(0), f32(0)], {"num_bits": 3}),
    "round trip of zeros": ("QuantizeAndDequantizeV2", [f32([0, 0]), f32(0), f32(0)], {}),
    "round trip by channel": (
        "QuantizeAndDequantizeV3", [wave(4, 2), f32([-0.5, -0.1]), f32([0.2, 0.7]), i32(4)],
        {"narrow_range": True, "axis": 1}),
    "round trip, halves up": (
        "QuantizeAndDequantizeV4", [f32([0.5, 2.5, 9, -1]), f32(0), f32(7)],
        {"num_bits": 3, "range_given": True, "signed_input": False, "round_mode": "HALF_UP"}),
    "round trip V3": ("QuantizeAndDequantizeV3", [wave(7), f32(-0.5), f32(0.9), i32(3)], {}),
    "soft": ("NonMaxSuppressionV5", [*BOXES, i32(20), f32(0.1), f32(0.3), f32(0.1)], {}),
    "soft, padded": ("NonMaxSuppressionV5", [*BOXES, i32(11), f32(0.1), f32(0.3), f32(0.1)],
                     {"pad_to_max_output_size": True}),
    "combined": ("CombinedNonMaxSuppression",
                 [wave(2, 6, 1, 4), wave(2, 6, 2), i32(2), i32(5), f32(0.1), f32(0)], {}),
    "combined by class": ("CombinedNonMaxSuppression",
                          [wave(1, 6, 2, 4), wave(1, 6, 2), i32(2), i32(9), f32(0.1), f32(-0.5)],
                          {"pad_per_class": True, "clip_boxes": False}),
    "slice update": ("TensorStridedSliceUpdate",
                     [wave(2, 5), i32([1, 0]), i32([0, 0]), i32([1, -2]), f32([7, 8, 9])],
                     {"begin_mask": 2, "end_mask": 2, "shrink_axis_mask": 1}),
    "to bfloat16": ("Cast", [f32([1.00390625, 1.01171875, -7e20, 3.4e38])], {"DstT": BF16}),
    "bits of bfloat16": ("Bitcast", [wave(2, 2).astype(BF16)], {"type": F32}),
    "bfloat16 of bits": ("Bitcast", [f32([1.2345, -7e20])], {"type": BF16}),
}
# fmt: on


def record():
    import tensorflow as tf
    from tensorflow.python.framework import op_def_registry

    lines = []
    for name, (op, inputs, attributes) in CASES.items():
        names = [x.name for x in op_def_registry.get(op).input_arg]
        given = dict(zip(names, map(tf.constant, inputs), strict=True))
        results = tf.nest.flatten(getattr(tf.raw_ops, op)(**given, **attributes))
        listed = [[y.dtype.name, y.numpy().tolist()] for y in results]
        lines.append(f"{json.dumps(name)}: {json.dumps(listed)}")
    PATH.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    record()
