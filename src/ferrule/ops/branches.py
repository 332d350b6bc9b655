"""Building a branch from two Python functions on values, which may use any value around them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import starmap

from ferrule.graph import Graph, Value, apply_many, same
from ferrule.graph.dims import larger
from ferrule.ops.checks import expect
from ferrule.ops.control import If
from ferrule.ops.elementwise import as_type
from ferrule.ops.flow import Attempt, as_flag, extract_body, is_local
from ferrule.ops.growing import Blank, ReservedBuffer, common_start, differ, filled
from ferrule.ops.halves import widened
from ferrule.ops.known import TracedBody, conditionally, contents, current_trace
from ferrule.ops.movement import concat

Branch = Callable[[], Sequence[Value]]


def cond(predicate: Value, then: Branch, otherwise: Branch) -> list[Value]:
    """The results of one branch. The other never runs.

    If the two cannot be compiled together, only the one that the current call takes is traced.
    """
    predicate = as_flag(predicate)
    if predicate.data is None:
        with Attempt():
            return native_cond(predicate, then, otherwise)
    return list(then() if contents(predicate) else otherwise())


def native_cond(predicate: Value, then: Branch, otherwise: Branch) -> list[Value]:
    """As `cond`, but it fails where that would follow one branch."""
    (first, a), (second, b) = _traced(then), _traced(otherwise)
    expect(len(a) == len(b), "the branches give different numbers of results")
    merges = list(starmap(_merge, zip(a, b, strict=True)))
    left, captured = _graph(first, [x for merge in merges for x in merge.left])
    right, others = _graph(second, [x for merge in merges for x in merge.right])
    op, inputs = If((left, right)), (as_flag(predicate), *captured, *others)
    results = iter(apply_many(op, *inputs) if left.outputs else ())
    return [merge.result(results) for merge in merges]


def _traced(branch: Branch) -> tuple[TracedBody, Sequence[Value]]:
    with conditionally() as body:
        results = branch()
    are_local = (is_local(dim, body) for x in results for dim in x.shape)
    expect(not any(are_local), "the shape of a branch's result depends on data")
    return body, results


def _graph(body: TracedBody, results: list[Value]) -> tuple[Graph, list[Value]]:
    nodes = [node for node in Graph((), results, body.measures).nodes if node.serial > body.start]
    return extract_body(body, nodes, results)


@dataclass(frozen=True)
class _Merge:
    """What each branch gives for one result, and how that result is made of it."""

    left: list[Value]
    right: list[Value]
    result: Callable[[Iterator[Value]], Value]


def _merge(a: Value, b: Value) -> _Merge:
    """Merge one result of both branches.

    Inside a loop their shapes may differ. A prefix that both share, such as a KV cache that each
    appends to, stays outside the branch and is not copied.
    """
    if a is b or (isinstance(a, Blank) and isinstance(b, Blank) and same(a.shape, b.shape)):
        return _Merge([], [], lambda _: a)
    a, b = filled(a, b), filled(b, a)
    is_alike = (a.dtype, a.rank) == (b.dtype, b.rank) and not isinstance(a, Blank)
    expect(is_alike, "the branches give different types")
    axes = tuple(axis for axis in range(a.rank) if differ(a.shape[axis], b.shape[axis]))
    in_loop = any(body.is_loop for body in current_trace().bodies)
    expect(in_loop or not axes, "the branches give different shapes")
    start, a, b = common_start(a, b, axes[0]) if len(axes) == 1 else ([], a, b)
    sizes = enumerate(zip(a.shape, b.shape, strict=True))
    buffer = ReservedBuffer(tuple(larger(m, n) if i in axes else m for i, (m, n) in sizes), axes)

    def result(values: Iterator[Value]) -> Value:
        rest = as_type(buffer.unpack(values), a.dtype)
        return concat([*start, rest], axes[0]) if start else rest

    return _Merge(buffer.pack(widened(a)), buffer.pack(widened(b)), result)
