"""Spelled-out attention becomes the primitive, and one token's bits do not depend on the others."""

import numpy as np
import pytest

from ferrule import ops
from ferrule.codegen import Target
from ferrule.compiler import compile_graph
from ferrule.graph import Graph, constant, placeholder
from ferrule.ops.attend import Attention
from ferrule.ops.block_products import matmul_in_bytes
from ferrule.passes.attend import find_attention
from tests.onnx_format.helpers import noise

HEADS, TOKENS, KEYS, WIDTH = 4, 3, 7, 8
LOWEST = float(np.finfo("f4").min)
SEEN = constant(np.tri(TOKENS, KEYS, KEYS - TOKENS, bool))


def repeated(x):
    copies = ops.broadcast_to(ops.unsqueeze(x, 2), [1, 2, 2, KEYS, WIDTH])
    return ops.reshape(copies, [1, HEADS, KEYS, WIDTH])


def product(q, k):
    return ops.matmul(q, ops.move_axis(k, -1, -2))


def without_nan(x):
    return ops.where(~ops.equal(x, x), 0, x)


def flat(x):
    return ops.reshape(x, [HEADS, *x.shape[2:]])


def through_matrices(q, k, v, bias):
    scores = ops.reshape(product(flat(q), flat(k)), [1, HEADS, TOKENS, KEYS]) + bias
    return ops.matmul(ops.softmax(flat(scores)), flat(v))


SPELLINGS = {
    "scaled operands": lambda q, k, v, b: ops.matmul(
        without_nan(ops.softmax(ops.matmul(q * 0.5, ops.move_axis(k, 3, 2) * 0.5) + b)), v
    ),
    "selected": lambda q, k, v, b: ops.matmul(
        ops.softmax(b + ops.where(SEEN, product(q, k) / 3, LOWEST)), v
    ),
    "filled": lambda q, k, v, b: ops.matmul(
        ops.softmax(ops.where(~SEEN, -np.inf, product(q, k))), v
    ),
    "capped": lambda q, k, v, b: ops.matmul(
        ops.softmax(ops.tanh(product(q, k) * 0.3 / 2) * 2 + b), v
    ),
    "through matrices": through_matrices,
}
OTHERS = {
    "a mild fill": lambda q, k, v, b: ops.matmul(
        ops.softmax(ops.where(SEEN, product(q, k), -2)), v
    ),
    "a scaled bias": lambda q, k, v, b: ops.matmul(ops.softmax((product(q, k) + b) * 2), v),
    "another axis": lambda q, k, v, b: ops.matmul(ops.softmax(product(q, k), 2), v),
}


@pytest.mark.parametrize("name", [*SPELLINGS, *OTHERS])
def test_spellings(name):
    shapes = (1, HEADS, TOKENS, WIDTH), *[(1, 2, KEYS, WIDTH)] * 2, (1, 1, TOKENS, KEYS)
    q, k, v, bias = inputs = [placeholder("f4", shape) for shape in shapes]
    graph = Graph(inputs, [(SPELLINGS | OTHERS)[name](q, repeated(k), repeated(v), bias)])
    found = [node for node in find_attention(graph).nodes if isinstance(node.op, Attention)]
    assert [node.inputs[1].shape for node in found] == [k.shape] * (name in SPELLINGS)
    arrays = [noise(*shape, seed=i) for i, shape in enumerate(shapes)]
    actual = compile_graph(graph, Target.host()).run(arrays)
    np.testing.assert_allclose(actual, graph.evaluate(arrays), atol=1e-5)


def run(build, *arrays):
    inputs = [placeholder(x.dtype, x.shape) for x in arrays]
    return compile_graph(Graph(inputs, [build(*inputs)]), Target.host()).run(arrays)[0]


@pytest.mark.parametrize("by_bias", [False, True])
def test_a_token_attends_alike_alone_and_in_a_prompt(by_bias):
    def attend(q, k, v):
        ends = ops.unsqueeze(ops.iota(q.shape[2]) + (k.shape[2] - q.shape[2] + 1), 1)
        seen = (ops.iota(k.shape[2]) < ends) & (ops.iota(k.shape[2]) >= ends - 100)
        bias = ops.where(seen, constant(0, "f4"), LOWEST)
        limits = {"bias": bias} if by_bias else {"firsts": ends - 100, "ends": ends}
        return ops.attention(q, k, v, scale=0.3, **limits)

    q, k, v = (noise(1, heads, 250, 16, seed=i) for i, heads in enumerate((6, 2, 2)))
    whole = run(attend, q, k, v)
    for end in (1, 96, 97, 230):
        alone = run(attend, q[:, :, end - 1 : end], k[:, :, :end], v[:, :, :end])
        assert alone.tobytes() == whole[:, :, end - 1].tobytes()


def test_a_row_multiplies_alike_alone_and_among_others():
    codes, scale = constant(noise(96, 40, dtype=np.uint8) % 16), constant(noise(3, 40))
    weights = ops.dequantize(codes, scale, constant(8, "u1"), bits=4, block=32)
    x = noise(9, 96)
    x[3, 40], x[4, 0] = np.nan, np.inf
    whole = run(lambda x: matmul_in_bytes(x, weights), x)
    assert np.isnan(whole).any(1).tolist() == [i in (3, 4) for i in range(9)]
    assert run(lambda x: matmul_in_bytes(x, weights), x[2:3]).tobytes() == whole[2].tobytes()
