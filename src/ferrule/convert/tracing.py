"""The graph to convert: built once, with a symbol for every size that can stay one."""

import re
from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass
from functools import reduce

import numpy as np

from ferrule import ops
from ferrule.convert.conditions import Condition, condition, size_conditions
from ferrule.convert.empties import GENERAL, serves_empty_input, with_any_counts
from ferrule.convert.expansions import assertion
from ferrule.convert.lowering import keep_small_scores, lower
from ferrule.convert.quantized import keep_qdq, lower_as_meant
from ferrule.convert.writer import Place
from ferrule.formats import Source, TensorInfo
from ferrule.graph import Array, Graph, Scope, Value, constant
from ferrule.graph.formulas import symbols_of
from ferrule.ops.known import Measured
from ferrule.variants.symbols import Shapes
from ferrule.variants.tracing import Tracer


@dataclass(frozen=True)
class Traced:
    """A lowered graph. Its measured sizes come before the model's outputs."""

    graph: Graph
    places: dict[str, Place]
    conditions: list[str]


def symbol_name(info: TensorInfo, axis: int) -> str:
    return f"{info.name}.shape[{axis}]"


def varies(info: TensorInfo, axis: int) -> bool:
    return info.shape is None or isinstance(info.shape[axis], str)


def trace_source(source: Source, arrays: Sequence[Array], fixed: bool, as_qdq: bool) -> Traced:
    lowering = keep_qdq if as_qdq else lower_as_meant
    tracer = Tracer(lambda: source, [info.name for info in source.inputs], lowering)
    own: Shapes = [
        [n if fixed or not varies(info, i) else symbol_name(info, i) for i, n in enumerate(x.shape)]
        for info, x in zip(source.inputs, arrays, strict=True)
    ]
    # Where not even the rank is declared, only the first axis is likely to be meant to vary.
    unranked = (names for info, names in zip(source.inputs, own, strict=True) if info.shape is None)
    shapes, doubtful = own, {name for names in unranked for name in names[1:]}
    while True:
        trace, spared = with_any_counts(tracer, tracer.trace(arrays, GENERAL, shapes), arrays)
        graph, scope = trace.graph, trace.scope
        symbols = {dim for shape in shapes for dim in shape if isinstance(dim, str)}
        if not (settled := _settled(scope, symbols, doubtful)):
            break
        shapes = [[settled.get(dim, dim) for dim in shape] for shape in shapes]

    places: dict[str, Place] = {}
    for x, array, names, dims in zip(graph.inputs, arrays, own, shapes, strict=True):
        for axis, (name, dim) in enumerate(zip(names, dims, strict=True)):
            if isinstance(name, str) and isinstance(dim, str):
                places[name], size = (x, axis), array.shape[axis]
                bool(scope.symbol(name, size) - scope.symbol(dim, size))  # guards that they agree
    if not trace.measured:
        spared = [n for n in symbols if serves_empty_input(tracer, graph, scope, arrays, n)]
    conditions = [_compiled_in(graph.inputs[i], arrays[i]) for i in sorted(trace.contents)]
    return guarded(graph, scope, trace.measured, places, set(spared), conditions)


def _settled(
    scope: Scope, symbols: Set[str], doubtful: Set[int | str]
) -> Mapping[int | str, int | str]:
    """Symbols that the model allows one size only, or else those that must equal another."""
    sizes: dict[int | str, int | str] = {}
    equals: dict[int | str, int | str] = {}
    for relation, formula, answer in sorted(scope.guards):
        if relation != "==" or not answer or not symbols_of(formula) <= symbols:
            continue
        names = sorted(symbols_of(formula))
        is_polynomial = all(atom[0] == "size" for atoms, _ in formula for atom in atoms)
        is_pair = [len(atoms) for atoms, _ in formula] == [1, 1] and not sum(n for _, n in formula)
        if is_polynomial and is_pair:
            equals[names[1]] = names[0]
        else:
            is_solved = is_polynomial and len(names) == 1
            sizes |= {name: scope.examples[name] for name in names if is_solved or name in doubtful}
    return sizes or {name: other for name, other in equals.items() if other not in equals}


def _compiled_in(x: Value, array: Array) -> Condition:
    differs = ops.reduce("max", ~ops.equal(x, constant(array)))
    return Condition(f"{x.name} == {array.tolist()}", differs)


def guarded(
    graph: Graph,
    scope: Scope,
    measures: Sequence[Measured],
    places: Mapping[str, Place],
    positive: Set[str] = frozenset(),
    conditions: Sequence[Condition] = (),
) -> Traced:
    """Lower a graph, so that it fails to run wherever its guards do not hold.

    The symbols in `positive` count as that, since the graph is right where they are zero too.
    """
    count = len(measures)
    measured = [each.value * np.array(each.signs, np.int64) for each in measures]
    lowered = lower(keep_small_scores(Graph(graph.inputs, [*measured, *graph.outputs])))
    entries = {n: (k, i) for k, each in enumerate(measures) for i, n in enumerate(each.symbols)}

    def text(condition: Condition) -> str:
        """A measured size goes by the node of the model that it is measured in."""

        def label(match: re.Match[str]) -> str:
            node = measures[entries[match[0]][0]].value.node if match[0] in entries else None
            return f"size({node.sources[0]})" if node and node.sources else match[0]

        return re.sub(r"size\d+\.\d+", label, condition.text)

    listed = [*conditions, *size_conditions(scope.guards, scope, positive)]
    signs = (("<", scope.symbol(n, scope.examples[n]).formula, False) for n in entries)
    if checked := [*listed, *(condition(guard, scope) for guard in signs)]:
        passed = (assertion(ops.reshape(c.is_broken, ()), f"needs {text(c)}") for c in checked)
        valid = reduce(Value.__and__, passed)
        outputs = (ops.where(valid, y, y) for y in lowered.outputs[count:])
        lowered = lower(Graph(graph.inputs, [*lowered.outputs[:count], *outputs]))
    found = {name: (lowered.outputs[k], i) for name, (k, i) in entries.items()}
    return Traced(lowered, {**places, **found}, list(map(text, listed)))
