"""Compiling each step's kernel, and gathering all that a program is made of."""

from collections.abc import Iterator, Sequence

import numpy as np

from ferrule import kernels, progress
from ferrule.codegen import Target
from ferrule.codegen.llvm import compile_object
from ferrule.compiler.entry import Compiled, Entry
from ferrule.compiler.schedule import Launch, Loop, Step, schedule
from ferrule.compiler.views import View
from ferrule.compiler.weights import WeightStore
from ferrule.graph import Graph, Scope, Sym, Value, placeholder
from ferrule.graph.dims import formula_of
from ferrule.passes import optimize
from ferrule.runtime import Pattern, PlanStep, Program


def link(graph: Graph, target: Target, scope: Scope, store: WeightStore) -> Program:
    steps = schedule(optimize(graph, target), scope)
    launches = list(_launches(steps))
    objects: dict[str, bytes] = {}
    compiled = {
        launch: _compile(launch, target, objects)
        for launch in progress.track("Compiling", launches)
    }

    views = [a for c in compiled.values() for a in c.arguments if isinstance(a, View)]
    constants = {view.buffer: view.buffer.data for view in views if view.buffer.data is not None}
    places = dict(zip(constants, store.add(constants.values()), strict=True))
    segments = list(dict.fromkeys(name for name, _ in places.values()))

    shapes = [[d if isinstance(d, int) else str(d) for d in x.shape] for x in graph.inputs]
    symbols = list(dict.fromkeys(d for shape in shapes for d in shape if isinstance(d, str)))
    entry = Entry(target, len(graph.inputs + graph.outputs), segments, symbols)
    for buffer, (name, offset) in places.items():
        entry.starts[buffer] = entry.segments[name], offset
    entry.write(steps, compiled)
    name, text = entry.finish()

    return Program(
        pattern=Pattern(shapes, [None] * len(shapes), sorted(scope.guards)),
        outputs=[(x.dtype.name, [formula_of(dim) for dim in x.shape]) for x in graph.outputs],
        entry=name,
        objects=[compile_object(text, target), *objects.values()],
        segments=segments,
        errors=entry.errors,
        is_parallel=entry.is_parallel,
        target=str(target),
        steps=[_describe(launch) for launch in launches],
        weight_bytes=sum({places[b]: data.nbytes for b, data in constants.items()}.values()),
    )


def _launches(steps: Sequence[Step]) -> Iterator[Launch]:
    for step in steps:
        if isinstance(step, Loop):
            yield from _launches(step.steps)
        elif isinstance(step, Launch):
            yield step


def write_kernel(launch: Launch, target: Target) -> tuple[kernels.Kernel, dict[Value, View]]:
    result = placeholder(*launch.output.type)
    views = dict(zip(launch.op.body.inputs, launch.inputs, strict=True)) | {result: launch.output}
    layouts = {x: view.layout for x, view in views.items()}
    return kernels.emit(launch.op, result, layouts, target), views


def _compile(launch: Launch, target: Target, objects: dict[str, bytes]) -> Compiled:
    k, views = write_kernel(launch, target)
    name, text = k.finish()
    if name not in objects:
        objects[name] = compile_object(text, target)

    def resolve(argument: kernels.kernel.Argument) -> View | Sym:
        if isinstance(argument, np.ndarray):
            return View.new(placeholder(argument.dtype, argument.shape).type, data=argument)
        return argument if isinstance(argument, Sym) else views[argument]

    arguments = [resolve(argument) for argument in k.arguments]
    return Compiled(name, arguments, k.task_count, k.work, k.scratch_bytes, k.errors)


def _describe(launch: Launch) -> PlanStep:
    anchor = launch.op.anchor
    weights = [x.type for x in (anchor.inputs if anchor else ()) if x.data is not None]
    inputs = [str(tensor) for tensor in (*(view.type for view in launch.inputs), *weights)]
    return PlanStep(launch.op.name or "copy", inputs, str(launch.output.type), [*launch.sources])
