"""From a graph to a program: schedule it, plan its memory, link it, and cache it."""

from ferrule.codegen import Target
from ferrule.compiler.weights import WeightStore
from ferrule.graph import Graph, Scope
from ferrule.runtime import Executable

__all__ = ["compile_graph"]


def compile_graph(graph: Graph, target: Target, scope: Scope | None = None) -> Executable:
    """Compile one graph, outside any model or cache. `scope` holds its symbols, if it has any."""
    from ferrule.compiler.link import link  # a warm start needs only the cache

    store = WeightStore()
    program = link(graph, target, scope or Scope(), store)
    return Executable(program, store.arrays)
