"""One matrix of weights in each format that ONNX files have, and the nodes that use it."""

import ml_dtypes
import numpy as np
import onnx
from onnx import helper

from tests.onnx_format.helpers import noise, parse

ROWS, COLUMNS = 1088, 256  # even at 2 bits, the packed words are not a small constant
BLOCK = 32


def codes(*shape, bits, signed=False, seed=0):
    return noise(*shape, dtype=np.int8 if signed else np.uint8, seed=seed) >> 8 - bits


def narrow(*shape, dtype, seed=0):
    """Random integers of a type that may be narrower than a byte."""
    info = ml_dtypes.iinfo(dtype)
    return codes(*shape, bits=info.bits, signed=info.min < 0, seed=seed).astype(dtype)


def packed(numbers, bits):
    """Along the last axis, the lowest bits first. Each row starts on a byte."""
    each = 8 // bits
    whole = np.pad(numbers, [(0, 0)] * (numbers.ndim - 1) + [(0, -numbers.shape[-1] % each)])
    fields = whole.astype(np.uint8).reshape(*numbers.shape[:-1], -1, each) & 2**bits - 1
    return np.bitwise_or.reduce(fields << np.arange(0, 8, bits, np.uint8), -1)


def spread(parameter, like, axis, block):
    return np.float32(parameter).repeat(block, axis).take(range(like.shape[axis]), axis)


def floats(dtype):
    stored = noise(ROWS, COLUMNS).astype(dtype)
    return "w = Cast<to=1>(c)", {"c": stored}, np.float32(stored), stored.nbytes


def by_row():
    stored, scales = narrow(ROWS, COLUMNS, dtype=np.int8), abs(noise(ROWS)) / 64
    text = "w = DequantizeLinear<axis=0>(c, s)"
    return text, {"c": stored, "s": scales}, stored * scales[:, None], stored.nbytes + scales.nbytes


def in_blocks(dtype, axis):
    stored = narrow(ROWS, COLUMNS, dtype=dtype)
    shape = [n // BLOCK if i == axis else n for i, n in enumerate(stored.shape)]
    scales, zeros = noise(*shape) / 8, narrow(*shape, dtype=dtype, seed=1)
    scale, zero = (spread(p, stored, axis, BLOCK) for p in (scales, zeros))
    text = f"w = DequantizeLinear<axis={axis}, block_size={BLOCK}>(c, s, z)"
    size = stored.size * ml_dtypes.iinfo(dtype).bits // 8 + scales.nbytes + zeros.size
    return text, {"c": stored, "s": scales, "z": zeros}, (np.float32(stored) - zero) * scale, size


# Each has the node that gives `w`, its constants, the floats that it gives, and their stored bytes.
FORMATS = {
    "float32": floats(np.float32),
    "float16": floats(np.float16),
    "bfloat16": floats(ml_dtypes.bfloat16),
    "int8 by row": by_row(),
    "uint8 blocks": in_blocks(np.uint8, 1),
    "int4 blocks": in_blocks(ml_dtypes.int4, 1),
    "uint4 blocks down": in_blocks(ml_dtypes.uint4, 0),
    "int2 blocks": in_blocks(ml_dtypes.int2, 1),
}
USES = {
    "product": ["t = Transpose(w) y = MatMul(x, t)"],
    "gather": ["rows = Gather(w, i)"],
    "tied": ["t = Transpose(w) y = MatMul(x, t)", "rows = Gather(w, i)"],
}
FEEDS = {"x": noise(3, COLUMNS), "i": np.array([5, -1, 300, 0])}


def using(format, use):
    """A model that takes `FEEDS`, and its right answers."""
    text, constants, w, _ = FORMATS[format]
    nodes = " ".join([text, *USES[use]])
    model = parse(f"g (float[n, {COLUMNS}] x, int64[k] i) => () {{{nodes}}}", 25, **constants)
    answers = {"y": FEEDS["x"] @ w.T, "rows": w[FEEDS["i"]]}
    answers = {name: y for name, y in answers.items() if f"{name} =" in nodes}
    model.graph.output.extend(
        helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [None, None])
        for name in answers
    )
    return model, list(answers.values())
