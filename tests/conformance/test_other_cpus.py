"""Integer kernels for CPUs other than this one give the reference's bytes."""

import shutil
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from ferrule import ops
from ferrule.codegen import Target, dot
from ferrule.codegen.llvm import assembly
from ferrule.compiler import compile_graph
from ferrule.compiler.link import link, write_kernel
from ferrule.compiler.schedule import Launch, schedule
from ferrule.compiler.weights import WeightStore
from ferrule.graph import Graph, Scope, constant, placeholder
from ferrule.passes import optimize
from tests.support import unavailable

# Runs a program of one input and one output: weights and input on stdin, output on stdout.
MAIN = """
#include <stdio.h>
long ENTRY(long *);
static _Alignas(64) char weights[WEIGHTS], input[INPUT], output[OUTPUT], workspace[1 << 20];
int main(void) {
    if (!fread(weights, WEIGHTS, 1, stdin) || !fread(input, INPUT, 1, stdin)) return 2;
    long frame[] = {(long)workspace, sizeof workspace, 1, 0, 0,
                    (long)input, (long)output, (long)weights};
    return ENTRY(frame) || !fwrite(output, OUTPUT, 1, stdout);
}
"""


def network(dtype):
    """A stem, a depthwise and a pointwise layer, with weights at the ends of their range."""
    rng, limits = np.random.default_rng(0), np.iinfo(dtype)
    y = x = placeholder(dtype, (1, 9, 11, 3), "x")
    for shape, groups in [((3, 3, 3, 21), 1), ((3, 3, 1, 21), 21), ((1, 1, 21, 10), 1)]:
        weights = constant(rng.choice([-128, -127, -3, 0, 60, 127], shape), np.int32)
        window = ops.Window.of(shape[:2]).padded_same(y.shape[1:3])
        sums = ops.conv(ops.cast(y, np.int32) - 3, weights, window, groups)
        scaled = ops.rescale(sums, rng.integers(2**30, 2**31, shape[-1]), 8)
        y = ops.cast(ops.clip(scaled + 3, limits.min, limits.max), dtype)
    image = rng.integers(limits.min, limits.max, x.shape, dtype, endpoint=True)
    graph = Graph([x], [y])
    (expected,) = graph.evaluate([image])
    assert len(np.unique(expected)) > 50
    return graph, image, expected


def instructions(graph, target):
    launches = [s for s in schedule(optimize(graph, target), Scope()) if isinstance(s, Launch)]
    return "".join(assembly(write_kernel(s, target)[0].finish()[1], target) for s in launches)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16"])
@pytest.mark.parametrize(("name", "cpu"), [("aarch64", "cortex-a53"), ("aarch64-dotprod", "max")])
def test_arm_under_emulation(tmp_path, dtype, name, cpu):
    if not (shutil.which("aarch64-linux-gnu-gcc") and shutil.which("qemu-aarch64")):
        unavailable("this needs Debian's qemu-user and gcc-aarch64-linux-gnu")
    (graph, image, expected), store = network(dtype), WeightStore()
    program = link(graph, Target.named(name), Scope(), store)
    (weights,) = store.arrays.values()
    objects = [tmp_path / f"{i}.o" for i in range(len(program.objects))]
    for path, code in zip(objects, program.objects, strict=True):
        path.write_bytes(code)
    sizes = {"WEIGHTS": weights.nbytes, "INPUT": image.nbytes, "OUTPUT": expected.nbytes}
    macros = [f"-D{k}={v}" for k, v in (sizes | {"ENTRY": program.stages[0].entry}).items()]
    build = ["aarch64-linux-gnu-gcc", "-static", "-o", tmp_path / "main", *objects, *macros]
    subprocess.run([*build, "-xc", "-"], input=MAIN.encode(), check=True)
    command, data = (
        ["qemu-aarch64", "-cpu", cpu, tmp_path / "main"],
        weights.tobytes() + image.tobytes(),
    )
    result = subprocess.run(command, input=data, capture_output=True, check=True)
    assert result.stdout == expected.tobytes()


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
    ],
)
def test_each_cpu_gets_its_instruction(name, feature, instruction):
    target = Target.named(name)
    text = instructions(network("int8")[0], replace(target, features=target.features | {feature}))
    assert instruction in text and "maddubs" not in text
