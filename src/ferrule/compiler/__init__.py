"""From a graph to a program, in four stages: `plan`, `emit`, `compile` and `assemble`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from ferrule.codegen import Target
from ferrule.compiler.cache import Cache
from ferrule.compiler.weights import WeightStore
from ferrule.errors import compiling
from ferrule.graph import Graph, Scope
from ferrule.graph.graph import describe
from ferrule.runtime import Executable, Program
from ferrule.runtime.native import runtime_functions

if TYPE_CHECKING:
    from ferrule.compiler.emit import Emitted, Probe
    from ferrule.ops.known import Measured

__all__ = ["assemble", "build", "compile_graph"]


class Built(NamedTuple):
    program: Program
    new: dict[str, bytes]  # the objects that the cache lacks, by their names there


def build(
    graph: Graph,
    target: Target,
    scope: Scope,
    store: WeightStore,
    measured: Sequence[Measured] = (),
    cache: Cache | None = None,
    probe: Probe | None = None,
    meanwhile: Callable[[], None] = lambda: None,
) -> Built:
    """All four stages. It only reads the cache. `meanwhile` runs while the last kernels compile."""
    # Imported here, so that loading from the cache does not pay for them.
    from ferrule.compiler.compile import Compiler
    from ferrule.compiler.emit import emit
    from ferrule.compiler.plan import plan

    def outputs() -> str:
        ends = [name for y in graph.outputs if y.node for name in y.node.sources]
        return f"the graph up to {describe(ends)}"

    with compiling(outputs), Compiler(target, cache or Cache(None)) as compiler:
        compiler.expect(len(graph.nodes))
        for text in runtime_functions(target).values():
            compiler.submit(text)
        emitted = emit(plan(graph, target, scope, measured), store, probe, compiler.submit)
        meanwhile()
        objects, new = compiler.finish()
    return Built(assemble(emitted, objects), new)


def assemble(emitted: Emitted, objects: Mapping[str, bytes]) -> Program:
    """The last stage. `objects` has the code for each text."""
    code, runtime = (
        [objects[text] for text in functions.values()]
        for functions in (emitted.functions, runtime_functions(emitted.target))
    )
    return Program(
        emitted.pattern,
        emitted.stages,
        code,
        runtime,
        emitted.target,
        emitted.steps,
        emitted.weight_bytes,
    )


def compile_graph(graph: Graph, target: Target, scope: Scope | None = None) -> Executable:
    """Compile one graph, outside any model or cache. `scope` holds its symbols, if it has any."""
    store = WeightStore()
    return Executable(build(graph, target, scope or Scope(), store).program, store.segments)
