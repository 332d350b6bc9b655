"""The innermost loops that other CPUs get, and their share of peak by `llvm-mca`.

The share is the cycles that the loop's multiplies need of their ports, over the whole loop's.
It comes from LLVM's model of each CPU, with every load in the cache. Nothing is timed.
"""

import argparse
import re
import subprocess
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from benchmarks import report
from ferrule import ops
from ferrule.codegen import Target, llvm
from ferrule.compiler.plan import plan
from ferrule.compiler.twins import write_kernel
from ferrule.graph import Graph, Scope, Value, constant, placeholder
from ferrule.ops.block_products import matmul_in_bytes

MULTIPLY = re.compile(r"\s(vfmadd\w+ps|vpdp\w+|vpmadd\w+|fmla|[su]dot|smlal2?)\s")
FEWEST_MULTIPLIES, ITERATIONS = 8, 200
RANDOM = np.random.default_rng(0)


def cpu(level: str, name: str, *features: str) -> Target:
    target = Target.named(level)
    return replace(target, cpu=name, features=target.features | set(features))


CPUS = {
    "Ice Lake (AVX-512, VNNI)": cpu("x86-64-v4", "icelake-server", "avx512vnni"),
    "Zen 4 (AVX-512, VNNI)": cpu("x86-64-v4", "znver4", "avx512vnni"),
    "Neoverse N1 (dotprod)": cpu("aarch64-dotprod", "neoverse-n1"),
    "Neoverse V2 (dotprod)": cpu("aarch64-dotprod", "neoverse-v2"),
}


def weights(x: Value, *shape: int) -> Value:
    return constant(RANDOM.normal(0, 30, shape).clip(-127, 127), x.dtype)


def convolution(x: Value, groups: int = 1, size: int = 3) -> Value:
    window = ops.Window.of([size, size]).padded_same(x.shape[1:3])
    return ops.conv(x, weights(x, size, size, 256 // groups, 256), window, groups)


def in_bytes(layer: Callable[[Value], Value]) -> Callable[[Value], Value]:
    def quantized(x: Value) -> Value:
        sums = layer(ops.cast(ops.cast(x, np.int8), np.int32) - 3)
        return ops.cast(ops.clip(ops.rescale(sums, 2**30 + 12345, 8) + 3, 3, 127), np.int8)

    return quantized


def blocks(x: Value) -> Value:
    codes = constant(RANDOM.integers(16, size=(256, 256)), np.uint8)
    scales, zero = constant(RANDOM.random((8, 256)), np.float32), constant(8, np.uint8)
    return matmul_in_bytes(x, ops.dequantize(codes, scales, zero, bits=4, block=32))


LAYERS: dict[str, Callable[[Value], Value]] = {
    "Float product": lambda x: convolution(x, size=1),
    "Float product that skips zeros": lambda x: convolution(ops.maximum(x, 0), size=1),
    "Float 3x3 convolution": convolution,
    "Float depthwise": lambda x: convolution(x, 256),
    "Attention": lambda x: ops.attention(x, x, x, scale=0.1),
    "8-bit product": in_bytes(lambda x: convolution(x, size=1)),
    "8-bit 3x3 convolution": in_bytes(convolution),
    "8-bit depthwise": in_bytes(lambda x: convolution(x, 256)),
    "4-bit blocks": blocks,
}


def _innermost(assembly: str) -> Iterator[list[str]]:
    """The blocks that branch back to their own label."""
    for block in re.split(r"\n(?=\.LBB)", assembly):
        label, *lines = block.splitlines()
        ends = [i for i, line in enumerate(lines) if line.endswith(label.partition(":")[0])]
        if ends:
            yield [line for line in lines[: ends[0] + 1] if re.match(r"\t\w", line)]


def listings(layer: Callable[[Value], Value], target: Target) -> list[str]:
    """The assembly of each of the layer's kernels."""
    x = placeholder(np.float32, (1, 24, 24, 256))
    launches = plan(Graph([x], [layer(x)]), target, Scope()).launches
    texts = (write_kernel(launch, target)[0].finish()[1] for launch in launches)
    return [llvm.assembly(text, target) for text in texts]


def hot_loop(layer: Callable[[Value], Value], target: Target) -> list[str]:
    """The innermost loop that is densest in multiplies."""
    loops = [loop for listing in listings(layer, target) for loop in _innermost(listing)]
    loops = [loop for loop in loops if len(multiplies(loop)) >= FEWEST_MULTIPLIES]
    return max(loops, key=lambda loop: len(multiplies(loop)) / len(loop))


def multiplies(loop: list[str]) -> list[str]:
    return list(filter(MULTIPLY.search, loop))


def spills(loop: list[str]) -> list[str]:
    """The lines that touch the stack."""
    return [line for line in loop if re.search(r"\(%r[sb]p\)|\[sp\b", line)]


def share_of_peak(loop: list[str], target: Target, program: str) -> float:
    def figure(lines: list[str], name: str) -> float:
        options = f"-mtriple={target.triple}", f"-mcpu={target.cpu}", f"-iterations={ITERATIONS}"
        text = subprocess.check_output([program, *options], input="\n".join(lines), text=True)
        return float(re.findall(rf"{name}: +(\S+)", text)[0])

    return figure(multiplies(loop), "RThroughput") * ITERATIONS / figure(loop, "Total Cycles")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.hot_loops", description=__doc__)
    parser.add_argument("program", nargs="?", default="llvm-mca", help="of LLVM 19 or later")
    program = parser.parse_args().program
    print(report.row("Loop", *CPUS), "|---|" + "---:|" * len(CPUS), sep="\n")
    for name, layer in LAYERS.items():
        shares = (share_of_peak(hot_loop(layer, each), each, program) for each in CPUS.values())
        print(report.row(name, *(f"{share:.0%}" for share in shares)), flush=True)


if __name__ == "__main__":
    main()
