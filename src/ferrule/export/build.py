"""Compiling a model for fixed shapes, and wrapping it in the two functions that C calls.

The workspace holds the state, then room for the next state, then the program's own memory.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import accumulate

import numpy as np

from ferrule.codegen import Function, Index, Pointer, Target
from ferrule.codegen.llvm import compile_together
from ferrule.codegen.memory import CACHE_LINE
from ferrule.codegen.standalone import c_function
from ferrule.compiler.emit import emit
from ferrule.compiler.plan import plan
from ferrule.compiler.weights import WeightStore
from ferrule.formats import TensorInfo
from ferrule.formats.source import DRAWS
from ferrule.graph import Array, Graph, Scope, Value, ceil_div
from ferrule.graph.graph import describe
from ferrule.ops import expect
from ferrule.ops.control import all_nodes
from ferrule.ops.custom import Custom
from ferrule.runtime import Slot, Stage
from ferrule.variants.measuring import Policy
from ferrule.variants.network import Network

# C callers allocate for fixed sizes, so none may be measured.
STANDALONE = Policy(is_general=False, has_inner=False, takes_settings=True)


@dataclass(frozen=True)
class Net:
    name: str
    target: Target
    graph: Graph
    inputs: list[tuple[TensorInfo, Array]]  # with an example of each
    outputs: list[tuple[TensorInfo, Array]]  # and the reference kernels' answer to that
    fixed: list[int]  # the inputs whose contents are compiled in
    errors: list[str]
    workspace: int
    seed_offset: int | None  # in the workspace, if the model draws random numbers
    weight_bytes: int
    code: bytes


def build(network: Network, arrays: list[Array], name: str, target: Target) -> Net:
    model, state = network.interface, list(network.interface.state.values())
    traced = network.tracer.trace(arrays + state, STANDALONE)
    graph, fixed = traced.graph, sorted(traced.contents)
    _expect_standalone(graph, [measured.value for measured in traced.measured])
    kept = "random draws" if list(model.state) == [DRAWS] else "the model's state"
    expect(max(fixed, default=-1) < len(arrays), f"a shape depends on {kept}")
    answers = graph.evaluate(arrays + state)

    program = emit(plan(graph, target, Scope()), store := WeightStore())
    (stage,) = program.stages
    wrapper = _Wrapper(target, stage, state)
    fits = wrapper.size + program.weight_bytes < 1 << 31
    expect(fits, "an exported model's weights and workspace may take up to 2 GiB")
    texts = list(program.functions.values())
    weights = [store.segments[segment].data for segment in stage.segments]
    run = wrapper.run(len(arrays), weights, {i: arrays[i] for i in fixed})
    texts += c_function(f"{name}_init", wrapper.init(), has_result=False)
    texts += c_function(f"{name}_run", run, has_result=True)
    code = compile_together(texts, [f"{name}_init", f"{name}_run"], target)

    errors = stage.errors + [
        f"input {model.inputs[i].name!r} must hold {arrays[i].tolist()}, as when it was exported"
        for i in fixed
    ]
    inputs, outputs = _with_shapes(model.inputs, arrays), _with_shapes(model.outputs, answers)
    return Net(
        name,
        target,
        graph,
        inputs,
        outputs,
        fixed,
        errors,
        wrapper.size,
        wrapper.offsets[-1] if DRAWS in model.state else None,
        program.weight_bytes,
        code,
    )


def _expect_standalone(graph: Graph, measured: Sequence[Value]) -> None:
    steps = [n for n in all_nodes(graph) if isinstance(n.op, Custom) and not n.op.kernel]
    names = list(dict.fromkeys(source for node in steps for source in node.sources))
    expect(not steps, f"{describe(names)}: a step in NumPy cannot be exported")
    names = list(dict.fromkeys(source for x in measured if x.node for source in x.node.sources))
    advice = "end the model before it, with --to"
    expect(not measured, f"{describe(names)}: a size depends on data; {advice}")


def _with_shapes(infos: list[TensorInfo], arrays: list[Array]) -> list[tuple[TensorInfo, Array]]:
    return [(replace(info, shape=x.shape), x) for info, x in zip(infos, arrays, strict=False)]


class _Wrapper:
    def __init__(self, target: Target, stage: Stage, state: list[Array]) -> None:
        assert stage.workspace_bytes is not None
        self.target, self.stage, self.state = target, stage, state
        sizes = (ceil_div(x.nbytes, CACHE_LINE) * CACHE_LINE for x in state)
        *self.offsets, self.state_bytes = accumulate(sizes, initial=0)
        self.size: int = 2 * self.state_bytes + stage.workspace_bytes

    def init(self) -> Function:
        f = Function(self.target, 1)
        workspace = Pointer.at(f.parameters[0], np.uint8)
        for offset, first in zip(self.offsets, self.state, strict=True):
            data = np.frombuffer(first.tobytes(), np.uint8)
            _copy(f, f.table(data) if data.any() else None, workspace + offset, data.size)
        return f

    def run(self, count: int, weights: list[Array], fixed: dict[int, Array]) -> Function:
        f, stage, following = Function(self.target, 3), self.stage, self.state_bytes
        workspace = Pointer.at(f.parameters[0], np.uint8)
        given, wanted = (Pointer.at(p, f"u{self.target.address_bytes}") for p in f.parameters[1:])
        inputs = [given[i].to(np.int64) for i in range(count)]
        outputs = [wanted[i].to(np.int64) for i in range(len(stage.outputs) - len(self.state))]
        for status, (i, array) in enumerate(fixed.items(), len(stage.errors) + 1):
            seen, known = Pointer.at(inputs[i], np.uint8), f.table(array).view(np.uint8)
            for j in f.loop(array.nbytes):
                f.return_if(~seen[j].equals(known[j]), status)

        slots: list[Index] = [0] * Slot.TENSORS
        slots[Slot.WORKSPACE] = (workspace + 2 * following).address
        slots[Slot.CAPACITY], slots[Slot.THREADS] = self.size - 2 * following, 1
        slots += [*inputs, *((workspace + offset).address for offset in self.offsets)]
        slots += [*outputs, *((workspace + following + offset).address for offset in self.offsets)]
        slots += [f.table(segment).address for segment in weights]
        frame = f.stack(np.int64, len(slots))
        for i, slot in enumerate(slots):
            frame[i] = f.index(slot)
        failure = f.call(f.address_of(stage.entry, 1), frame.address)
        f.return_if(failure.to(bool), failure)
        _copy(f, workspace + following, workspace, following)
        return f


def _copy(f: Function, source: Pointer | None, destination: Pointer, size: int) -> None:
    """No source means zeros."""
    for start, span in f.vectors(size, f.target.vector_bytes):
        x = (source + start).load(span) if source else f.constant(0, np.uint8)
        (destination + start).store(x, span)
