"""Compiling each step's kernel, and gathering all that a program is made of."""

from collections.abc import Callable, Sequence

import numpy as np

from ferrule import kernels, progress
from ferrule.codegen import Target
from ferrule.codegen.llvm import compile_object
from ferrule.compiler.entry import Compiled, Entry
from ferrule.compiler.schedule import Branch, Launch, flatten, schedule
from ferrule.compiler.stages import split
from ferrule.compiler.views import View
from ferrule.compiler.weights import WeightStore
from ferrule.graph import Array, Graph, Scope, Sym, Value, placeholder
from ferrule.graph.dims import Guard, formula_of, symbols_of
from ferrule.passes import optimize
from ferrule.runtime import Pattern, PlanStep, Program, Stage

Measured = Sequence[tuple[Value, list[str]]]  # tensors, with the symbols that stand for them
Compiler = Callable[[str, Target], bytes]


class Probe:
    """Given to `link`, it makes a program that times its steps. That one cannot be cached."""

    launches: list[Launch]
    # For each launch: the tick of its first start, its ticks in all, and how often it ran.
    # Zero it between calls.
    records: Array

    def attach(self, compiled: dict[Launch, Compiled]) -> None:
        self.launches, self.records = list(compiled), np.zeros((len(compiled), 3), np.int64)
        for kernel, record in zip(compiled.values(), self.records, strict=True):
            kernel.timer = record.ctypes.data


def link(
    graph: Graph,
    target: Target,
    scope: Scope,
    store: WeightStore,
    measured: Measured = (),
    probe: Probe | None = None,
    compiler: Compiler = compile_object,
) -> Program:
    parts = list(split(graph, [x for x, _ in measured]))
    schedules = [schedule(optimize(part, target), scope) for part, _ in parts]
    everything = [step for steps in schedules for step in flatten(steps)]
    launches = [step for step in everything if isinstance(step, Launch)]
    objects: dict[str, bytes] = {}
    compiled = {
        launch: _compile(launch, target, objects, compiler)
        for launch in progress.track("Compiling", launches)
    }
    if probe:
        probe.attach(compiled)
    callbacks = [callback for kernel in compiled.values() for callback in kernel.callbacks]

    views = [a for c in compiled.values() for a in c.arguments if isinstance(a, View)]
    views += [step.flag for step in everything if isinstance(step, Branch)]
    constants = {view.buffer: view.buffer.data for view in views if view.buffer.data is not None}
    places = dict(zip(constants, store.add(constants.values()), strict=True))
    segments = list(dict.fromkeys(name for name, _ in places.values()))

    shapes = [[d if isinstance(d, int) else str(d) for d in x.shape] for x in graph.inputs]
    symbols = list(dict.fromkeys(d for shape in shapes for d in shape if isinstance(d, str)))
    unchecked = {guard: symbols_of(guard[1]) for guard in sorted(scope.guards)}

    def checkable() -> list[Guard]:
        guards = [guard for guard, needs in unchecked.items() if needs.issubset(symbols)]
        return [guard for guard in guards if unchecked.pop(guard)]

    pattern, stages = Pattern(shapes, [None] * len(shapes), checkable()), []
    measures = [*(names for _, names in measured), []]
    for (part, reads), steps, names in zip(parts, schedules, measures, strict=True):
        entry = Entry(target, len(part.inputs + part.outputs), segments, symbols, places)
        entry.write(steps, {s: compiled[s] for s in flatten(steps) if isinstance(s, Launch)})
        name, text = entry.finish()
        objects[name] = (compile_object if callbacks else compiler)(text, target)
        callbacks += entry.callbacks
        symbols += names
        outputs = [(x.dtype.name, [formula_of(dim) for dim in x.shape]) for x in part.outputs]
        stages.append(
            Stage(
                name,
                reads,
                outputs,
                segments,
                entry.errors,
                entry.workspace_bytes,
                entry.is_parallel,
                names,
                checkable(),
            )
        )
    assert not unchecked

    weight_bytes = sum({places[buffer]: data.nbytes for buffer, data in constants.items()}.values())
    described = [_describe(launch) for launch in launches]
    code = [*objects.values()]
    return Program(pattern, stages, code, str(target), described, weight_bytes, callbacks)


def write_kernel(launch: Launch, target: Target) -> tuple[kernels.Kernel, dict[Value, View]]:
    result = placeholder(*launch.output.type)
    views = dict(zip(launch.op.body.inputs, launch.inputs, strict=True)) | {result: launch.output}
    layouts = {x: view.layout for x, view in views.items()}
    return kernels.emit(launch.op, result, layouts, target), views


def _compile(
    launch: Launch, target: Target, objects: dict[str, bytes], compiler: Compiler
) -> Compiled:
    k, views = write_kernel(launch, target)
    name, text = k.finish()
    if name not in objects:
        objects[name] = (compile_object if k.callbacks else compiler)(text, target)

    def resolve(argument: kernels.kernel.Argument) -> View | Sym:
        if isinstance(argument, np.ndarray):
            return View.new(placeholder(argument.dtype, argument.shape).type, data=argument)
        return argument if isinstance(argument, Sym) else views[argument]

    arguments = [resolve(argument) for argument in k.arguments]
    return Compiled(
        name, arguments, k.task_count, k.work, k.scratch_bytes, k.errors, callbacks=k.callbacks
    )


def _describe(launch: Launch) -> PlanStep:
    anchor = launch.op.anchor
    weights = [x.type for x in (anchor.inputs if anchor else ()) if x.data is not None]
    inputs = [str(tensor) for tensor in (*(view.type for view in launch.inputs), *weights)]
    return PlanStep(launch.op.name or "copy", inputs, str(launch.output.type), [*launch.sources])
