"""Writes a GPT-2 as ONNX from its PyTorch weights, with no need for PyTorch."""

from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import numpy_helper

HEAD = 64  # channels

MODEL = """<ir_version: 9, opset_import: ["": 20]>
gpt2 (int64[batch, length] input_ids) => (float[batch, length, words] logits) {{
    shape = Shape(input_ids)
    length = Gather(shape, one)
    places = Range(zero, length, one)
    keys = Unsqueeze(places, last)
    is_later = Greater(places, keys)
    words = Gather(wte_weight, input_ids)
    positions = Gather(wpe_weight, places)
    h_0 = Add(words, positions)
    {layers}
    normal = LayerNormalization(h_{count}, ln_f_weight, ln_f_bias)
    tied = Transpose(wte_weight)
    logits = MatMul(normal, tied)
}}"""
LAYER = """
    @a = LayerNormalization(h_{i}, @ln_1_weight, @ln_1_bias)
    @b = MatMul(@a, @attn_c_attn_weight)
    @c = Add(@b, @attn_c_attn_bias)
    @d = Reshape(@c, by_head)
    @e = Transpose<perm=[0, 2, 1, 3]>(@d)
    @q, @k, @v = Split<axis=1, num_outputs=3>(@e)
    @f = Transpose<perm=[0, 1, 3, 2]>(@k)
    @g = MatMul(@q, @f)
    @h = Mul(@g, factor)
    @i = Where(is_later, lowest, @h)
    @j = Softmax(@i)
    @l = MatMul(@j, @v)
    @m = Transpose<perm=[0, 2, 1, 3]>(@l)
    @n = Reshape(@m, joined)
    @o = MatMul(@n, @attn_c_proj_weight)
    @p = Add(@o, @attn_c_proj_bias)
    @r = Add(@p, h_{i})
    @s = LayerNormalization(@r, @ln_2_weight, @ln_2_bias)
    @t = MatMul(@s, @mlp_c_fc_weight)
    @u = Add(@t, @mlp_c_fc_bias)
    @w = Gelu<approximate="tanh">(@u)
    @x = MatMul(@w, @mlp_c_proj_weight)
    @y = Add(@x, @mlp_c_proj_bias)
    h_{next} = Add(@y, @r)
"""


def gpt2(stored: dict[str, NDArray[Any]]) -> onnx.ModelProto:
    """From token ids to logits. The embeddings are stored once, for both their uses."""
    weights = {
        name.removeprefix("transformer.").replace(".", "_"): array
        for name, array in stored.items()
        if not name.endswith(".attn.bias")  # a causal mask
    }
    count = sum(name.endswith("ln_1_weight") for name in weights)
    layers = "".join(LAYER.format(i=i, next=i + 1).replace("@", f"h_{i}_") for i in range(count))
    model = onnx.parser.parse_model(MODEL.format(layers=layers, count=count))
    integers = {
        "zero": 0,
        "one": 1,
        "last": [-1],
        "by_head": [0, 0, -1, HEAD],
        "joined": [0, 0, -1],
    }
    floats = {"factor": HEAD**-0.5, "lowest": np.finfo(np.float32).min}
    weights |= {name: np.array(x, np.int64) for name, x in integers.items()}
    weights |= {name: np.array(x, np.float32) for name, x in floats.items()}
    model.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in weights.items())
    return model
