"""The second stage of compiling: write each step's kernel and each stage's entry point, as text."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ferrule import progress
from ferrule.codegen import Target
from ferrule.codegen.python import Callback
from ferrule.compiler.entry import EmittedKernel, Entry
from ferrule.compiler.plan import Planned, PlannedStage
from ferrule.compiler.steps import Launch, Nested, flatten, views_of
from ferrule.compiler.twins import KernelWriter
from ferrule.compiler.views import Buffer, View
from ferrule.compiler.weights import Place, WeightStore
from ferrule.graph import Array, Constant, Scope, Type
from ferrule.graph.constants import Folded
from ferrule.graph.dims import formula_of
from ferrule.graph.formulas import ROOM, Guard, symbols_of
from ferrule.ops.views import Reshape
from ferrule.ops.weight_formats import stored_bytes
from ferrule.runtime import Pattern, Stage
from ferrule.runtime.program import StepInfo, Tensor

FEW_STEPS, FEW_ELEMENTS = 8, 16  # of a trivial stage

Listener = Callable[[str, Sequence[str]], None]  # hears of each function: its text and its sources


@dataclass(frozen=True)
class Emitted:
    target: Target
    functions: dict[str, str]  # LLVM text by name
    pattern: Pattern
    stages: list[Stage]
    steps: list[StepInfo]
    weight_bytes: int


class Probe:
    """Given to `emit`, it makes a program that times its steps. That one cannot be cached."""

    launches: list[Launch]
    # For each launch: the tick of its first start, its ticks in all, and how often it ran.
    # Zero it between calls.
    records: Array

    def attach(self, launched: dict[Launch, EmittedKernel], scope: Scope) -> None:
        self.launches, self.records = list(launched), np.zeros((len(launched), 3), np.int64)
        for kernel, record in zip(launched.values(), self.records, strict=True):
            kernel.timer = record.ctypes.data


def emit(
    planned: Planned,
    store: WeightStore,
    probe: Probe | None = None,
    listener: Listener = lambda text, sources: None,
) -> Emitted:
    """The weights go into `store`. A `listener` can compile while the rest is written."""
    target, functions = planned.target, dict[str, str]()

    def finish(name: str, text: str, sources: Sequence[str] = ()) -> str:
        if name not in functions:
            functions[name] = text
            listener(text, sources)
        return name

    weights = _Weights(planned, store)
    writer, launched = KernelWriter(target, weights.packed), {}
    for launch in progress.track("Compiling", planned.launches):
        launched[launch], text = writer.write(launch)
        finish(launched[launch].name, text, launch.sources)
    if probe:
        probe.attach(launched, planned.scope)
    places = weights.finish()

    guards = _Guards(planned)
    shapes = [[d if isinstance(d, int) else str(d) for d in x.shape] for x in planned.graph.inputs]
    pattern, stages = Pattern(shapes, {}, guards.now_checkable()), []
    for stage in planned.stages:
        entry = Entry(target, len(stage.graph.inputs + stage.graph.outputs), planned.scope, places)
        entry.write(stage.steps, launched, guards.on_room())
        stages.append(_stage(finish(*entry.finish()), entry, stage, guards))
    weight_bytes = sum({place: int(buffer.bytes) for buffer, place in places.items()}.values())
    return Emitted(target, functions, pattern, stages, [*map(_info, launched)], weight_bytes)


class _Weights:
    """Where in the store each constant buffer lies."""

    def __init__(self, planned: Planned, store: WeightStore) -> None:
        self.planned, self.store, self.places = planned, store, dict[Buffer, Place]()
        operands = {x for launch in planned.launches for x in launch.op.body.readers}
        store.open(sum(stored_bytes(x) for x in operands if x.constant))

    def packed(self, constant: Constant) -> View:
        place = self.store.add(_unshaped(constant))
        view = View.new(Type(np.dtype(np.uint8), (place.size,)))
        self.places[view.buffer] = place
        return view

    def finish(self) -> dict[Buffer, tuple[str, int]]:
        steps = (step for stage in self.planned.stages for step in flatten(stage.steps))
        for buffer in dict.fromkeys(view.buffer for step in steps for view in views_of(step)):
            if buffer.constant:
                self.places[buffer] = self.store.add(_unshaped(buffer.constant))
        self.store.close()
        return {buffer: (place.segment.name, place.offset) for buffer, place in self.places.items()}


def _unshaped(constant: Constant) -> Constant:
    """A reshape has its operand's bytes, so the two are stored as one."""
    if isinstance(constant, Folded) and isinstance(constant.op, Reshape):
        return constant.inputs[0].constant or constant
    return constant


class _Guards:
    """Hands out each guard as soon as its symbols are known. Entry points check the inner ones."""

    def __init__(self, planned: Planned) -> None:
        scope, measured = planned.scope, (stage.measured for stage in planned.stages)
        self.unknown = {ROOM, *scope.inner, *(name for m in measured if m for name in m.symbols)}
        self.waiting = sorted(scope.guards)

    def now_checkable(self, symbols: Sequence[str] = ()) -> list[Guard]:
        self.unknown.difference_update(symbols)
        ready = [guard for guard in self.waiting if self.unknown.isdisjoint(symbols_of(guard[1]))]
        self.waiting = sorted({*self.waiting}.difference(ready))
        return ready

    def on_room(self) -> list[Guard]:
        return [guard for guard in self.waiting if self.unknown & symbols_of(guard[1]) == {ROOM}]


def _stage(name: str, entry: Entry, stage: PlannedStage, guards: _Guards) -> Stage:
    graph, measured, steps = stage.graph, stage.measured, stage.steps
    measures = dict(zip(measured.symbols, measured.signs, strict=True)) if measured else {}
    outputs = [_tensor(y.type) for y in graph.outputs]
    sizes = [x.size for x in graph.inputs + graph.outputs]
    is_trivial = (
        len(steps) <= FEW_STEPS
        and not any(isinstance(step, Nested) for step in steps)
        and not any(isinstance(extra, Callback) for extra in entry.extras)
        and all(isinstance(size, int) and size <= FEW_ELEMENTS for size in sizes)
    )
    has_room = ROOM in entry.extras or any(ROOM in symbols_of(d) for y in outputs for d in y.shape)
    return Stage(
        name,
        stage.reads,
        outputs,
        list(entry.extras),
        entry.errors,
        entry.workspace_bytes,
        entry.is_parallel,
        is_irregular=entry.has_reads or has_room,
        is_trivial=is_trivial and not has_room,
        measures=measures,
        guards=guards.now_checkable(list(measures)),
    )


def _info(launch: Launch) -> StepInfo:
    anchor = launch.op.anchor
    weights = [x.type for x in (anchor.inputs if anchor else ()) if x.constant]
    inputs = [_tensor(tensor) for tensor in (*(view.type for view in launch.inputs), *weights)]
    return StepInfo(
        launch.op.name or "copy", inputs, _tensor(launch.output.type), [*launch.sources]
    )


def _tensor(tensor: Type) -> Tensor:
    return Tensor(tensor.dtype, [formula_of(dim) for dim in tensor.shape])
