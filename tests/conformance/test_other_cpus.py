"""Integer kernels for CPUs other than this one give the reference's bytes."""

from dataclasses import replace

import numpy as np
import pytest

import ferrule
from ferrule import ops
from ferrule.codegen import Target, dot
from ferrule.codegen.llvm import assembly
from ferrule.compiler import compile_graph
from ferrule.compiler.schedule import schedule
from ferrule.compiler.steps import Launch
from ferrule.compiler.twins import write_kernel
from ferrule.formats.custom import REGISTERED
from ferrule.graph import Graph, Scope, constant, placeholder
from ferrule.ops.block_products import matmul_in_bytes
from ferrule.passes import optimize
from tests.export.machines import MACHINES
from tests.onnx_format.helpers import noise, parse


def layers(y):
    """A stem, a depthwise and a pointwise layer, with weights at the ends of their range."""
    rng, dtype, limits = np.random.default_rng(0), y.dtype, np.iinfo(y.dtype)
    for shape, groups in [((3, 3, 3, 21), 1), ((3, 3, 1, 21), 21), ((1, 1, 21, 10), 1)]:
        weights = constant(rng.choice([-128, -127, -3, 0, 60, 127], shape), np.int32)
        window = ops.Window.of(shape[:2]).padded_same(y.shape[1:3])
        sums = ops.conv(ops.cast(y, np.int32) - 3, weights, window, groups)
        scaled = ops.rescale(sums, rng.integers(2**30, 2**31, shape[-1]), 8)
        y = ops.cast(ops.clip(scaled + 3, limits.min, limits.max), dtype)
    return y


def network(dtype):
    image, x = noise(1, 9, 11, 3, dtype=dtype), placeholder(dtype, (1, 9, 11, 3), "x")
    graph = Graph([x], [layers(x)])
    (expected,) = graph.evaluate([image])
    assert len(np.unique(expected)) > 50
    return graph, image, expected


def instructions(graph, target):
    launches = [
        s for s in schedule(optimize(graph, target), target, Scope()) if isinstance(s, Launch)
    ]
    return "".join(assembly(write_kernel(s, target)[0].finish()[1], target) for s in launches)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
@pytest.mark.parametrize("machine", ["neon", "dotprod", "cortex-m4"])
def test_arm_under_emulation(tmp_path, monkeypatch, dtype, machine):
    monkeypatch.setitem(REGISTERED, "Neg", None)  # to be removed afterwards
    ferrule.operator("Neg")(layers)
    text = f"g ({dtype}[1, 9, 11, 3] x) => ({dtype}[1, 9, 11, 10] y) {{y = Neg(x)}}"
    (_, image, expected), model = network(dtype), ferrule.load(parse(text).SerializeToString())
    MACHINES[machine].export(tmp_path, model, {"x": image})
    assert np.array_equal(
        MACHINES[machine].answers(tmp_path, [[image]], [expected])[0][0], expected
    )


def test_the_portable_form(monkeypatch):
    form = dot.Dot(dot.INT16, dot.INT16, dot.INT32, dot.portable_pairs)
    monkeypatch.setattr(dot, "pair_dot", lambda target: form)
    graph, image, expected = network("int16")
    assert compile_graph(graph, Target.host()).run([image])[0].tobytes() == expected.tobytes()


@pytest.mark.parametrize(
    ("name", "feature", "instruction"),
    [
        ("x86-64-v3", "avx2", "vpmaddwd"),
        ("x86-64-v3", "avxvnni", "vpdpbusd"),
        ("x86-64-v4", "avx512vnni", "vpdpbusd"),
        ("aarch64", "neon", "smlal"),
        ("aarch64", "dotprod", "sdot"),
        ("cortex-m4", "dsp", "smlad"),
    ],
)
def test_each_cpu_gets_its_instruction(name, feature, instruction):
    target = Target.named(name)
    text = instructions(network("int8")[0], replace(target, features=target.features | {feature}))
    assert instruction in text and "maddubs" not in text


def decoding(x, bits):
    """A block-quantized layer, and then attention for all its tokens and for the last alone."""
    codes, scale = noise(64, 48, dtype=np.uint8) >> 8 - bits, abs(noise(2, 48)) / 2**bits / 8
    zero = constant(2 ** (bits - 1), np.uint8)
    y = matmul_in_bytes(
        x, ops.dequantize(constant(codes), constant(scale), zero, bits=bits, block=32)
    )
    q, k, v = ops.split(ops.move_axis(ops.reshape(y, [1, 11, 4, 12]), 2, 1), 1, [2, 1, 1])
    return ops.concat(
        [ops.attention(each, k, v, scale=0.5) for each in (q, ops.narrow(q, 2, 10, 1))], 2
    )


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("machine", ["neon", "dotprod", "cortex-m4"])
def test_decoding_under_emulation(tmp_path, monkeypatch, bits, machine):
    monkeypatch.setitem(REGISTERED, "Neg", None)
    ferrule.operator("Neg")(lambda x: decoding(x, bits))
    data = parse("g (float[11, 64] x) => (float[1, 2, 12, 12] y) {y = Neg(x)}").SerializeToString()
    feeds = {"x": noise(11, 64)}
    expected = ferrule.load(data, engine="reference").run(feeds)["y"]
    MACHINES[machine].export(tmp_path, ferrule.load(data), feeds)
    actual = MACHINES[machine].answers(tmp_path, [[feeds["x"]]], [expected])[0][0]
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize(
    ("name", "feature", "instruction"),
    [
        ("x86-64-v3", "avx2", "vpmaddubsw"),
        ("x86-64-v3", "avxvnni", "vpdpbusd"),
        ("x86-64-v4", "avx512bw", "vpmaddubsw"),
        ("x86-64-v4", "avx512vnni", "vpdpbusd"),
        ("aarch64", "neon", "mlal"),
        ("aarch64", "dotprod", "sdot"),
    ],
)
def test_each_cpu_multiplies_blocks_with_its_instruction(name, feature, instruction, bits):
    target, x = Target.named(name), placeholder("f4", (11, 64))
    graph = Graph([x], [decoding(x, bits)])
    assert instruction in instructions(graph, replace(target, features=target.features | {feature}))
