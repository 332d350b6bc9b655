"""What a saved reproducer calls. Each function gives the fault, or None once it is gone."""

from collections.abc import Sequence

import numpy as np

from ferrule import passes
from ferrule.codegen import Target
from ferrule.codegen.llvm import compile_object
from ferrule.codegen.memory import CACHE_LINE
from ferrule.compiler import assemble
from ferrule.compiler.emit import emit
from ferrule.compiler.plan import Planned, PlannedStage
from ferrule.compiler.steps import Launch
from ferrule.compiler.views import Buffer, View
from ferrule.compiler.weights import WeightStore
from ferrule.graph import Array, Graph, Scope, placeholder
from ferrule.kernels import Layout, select
from ferrule.ops import expect
from ferrule.ops.movement import Pad
from ferrule.ops.regions import Fused
from ferrule.runtime import Executable
from ferrule.runtime.native import runtime_functions
from ferrule.validate.blame import fault_of
from ferrule.validate.steps import judge


def replay_pass(name: str, graph: Graph, arrays: Sequence[Array], target: str | None) -> str | None:
    return fault_of(passes.pipeline(Target.named(target))[name], graph, arrays)


def replay_step(
    body: Graph, inputs: Sequence[Array], strides: Sequence[tuple[int, ...]], target: str | None
) -> str | None:
    """`strides` are in elements: the result's, then each input's."""
    cpu, op = Target.named(target), Fused(body)
    expect(cpu.runs_here, f"this CPU cannot run code for the target {target!r}")
    tensors = zip([_unwritten(op, inputs), *inputs], strides, strict=True)
    laid = [_laid_out(slot, *tensor) for slot, tensor in enumerate(tensors)]
    memories, arrays, views = zip(*laid, strict=True)
    # No graph gives a kernel any strides at will, so the one step is scheduled by hand.
    graph = Graph([placeholder(x.dtype, x.shape) for x in memories], [])
    stage = PlannedStage(
        graph, [*range(len(memories))], [Launch(op, select(op, cpu), [*views[1:]], views[0], ())]
    )
    emitted = emit(Planned(graph, cpu, Scope(), [stage]), store := WeightStore())
    texts = (*emitted.functions.values(), *runtime_functions(cpu).values())
    objects = {text: compile_object(text, cpu) for text in texts}
    executable = Executable(assemble(emitted, objects), store.segments)
    executable.run(memories)
    return judge(op, arrays[0], inputs).fault


def _unwritten(op: Fused, inputs: Sequence[Array]) -> Array:
    """A result that is wrong wherever the step should write."""
    (expected,) = op.evaluate(*inputs)
    wrong = np.asarray(~expected.view(f"u{expected.itemsize}")).view(expected.dtype)
    if op.anchor and isinstance(pad := op.anchor.op, Pad):  # it writes only the margins
        axes = zip(pad.pads, expected.shape, strict=True)
        inside = tuple(slice(before, size - after) for (before, after), size in axes)
        wrong[inside] = expected[inside]
    return wrong


def _laid_out(slot: int, x: Array, strides: tuple[int, ...]) -> tuple[Array, Array, View]:
    """Memory that holds `x` with these strides, and both kinds of view of that."""
    reaches = [max(size - 1, 0) * stride for size, stride in zip(x.shape, strides, strict=True)]
    start = -sum(min(reach, 0) for reach in reaches)
    memory = np.zeros(sum(map(abs, reaches)) + CACHE_LINE, x.dtype)  # a kernel may finish a word
    steps = [stride * x.itemsize for stride in strides]
    array = np.lib.stride_tricks.as_strided(memory[start:], x.shape, steps)
    array[...] = x
    return (
        memory,
        array,
        View(Buffer(memory.nbytes, slot), x.dtype, Layout(x.shape, strides), start),
    )
