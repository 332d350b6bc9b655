"""Calls, branches, loops and assertions."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from ferrule import ops
from ferrule.errors import FerruleError
from ferrule.formats.limits import count_body, loop_nest
from ferrule.formats.tensorflow.blocks import TfBlock, TfTrace
from ferrule.formats.tensorflow.items import Item, expect_alike, flatten, unflatten
from ferrule.formats.tensorflow.registry import importer
from ferrule.formats.tensorflow.variables import WRITES
from ferrule.graph import Value, constant
from ferrule.ops import draws
from ferrule.ops.flow import MOST_UNROLLED, TOO_MANY_ITERATIONS, Attempt, native_loop

EFFECTS = frozenset({"Assert", *WRITES})


@importer("NoOp", gives={})
@importer("PrintV2", hints=["output_stream", "end"], gives={})
def no_op() -> list[Value]:
    return []


@importer("Identity", "Snapshot", "DeepCopy", "StopGradient", "LoopCond", "NextIteration", "Exit")
@importer("PreventGradient", "GuaranteeConst", "Print", hints=["message", "first_n", "summarize"])
@importer("PlaceholderWithDefault", hints=["dtype", "shape"], gives="dtype")
def identity(x: Item) -> Item:
    return x


@importer("Merge", gives={"output": "T", "value_index": "int32"})
def merge(x: Item, *others: Item) -> Item:
    """`branches` and `frames` replace every Merge that has a choice."""
    ops.expect(not others, "it belongs to no conditional or loop")
    return x


@importer("IdentityN")
def identities(*xs: Item) -> list[Item]:
    return list(xs)


@importer("Enter", hints=["parallel_iterations"])
def enter(x: Item, *, frame_name: str, is_constant: bool = False) -> Item:
    return x


@importer("Switch", gives={"output_false": "T", "output_true": "T"})
def switch(x: Value, predicate: Value) -> list[Value]:
    """One that no Merge follows."""
    message = "an output needs a branch that is not taken"
    return [ops.check(x, ~predicate, message), ops.check(x, predicate, message)]


@importer("Assert", hints=["summarize"], gives={})
def assertion(condition: Value, *, trace: TfTrace) -> list[Value]:
    trace.valid = ops.check(trace.valid, ops.reshape(condition, ()), "the assertion failed")
    return []


@importer(
    "PartitionedCall",
    "StatefulPartitionedCall",
    hints=["config", "config_proto", "executor_type"],
    gives="Tout",
)
def call(*inputs: Item, f: TfBlock, trace: TfTrace) -> list[Item]:
    outer, trace.calls = trace.calls, (*trace.calls, trace.node)
    results = f.call(trace, inputs)
    trace.calls = outer
    return results


def _effects(trace: TfTrace) -> list[Value]:
    return [trace.valid, *(trace.variables[name] for name in trace.mutable)]


def _adopt(trace: TfTrace, items: Sequence[Item]) -> list[Item]:
    """Make the first items the trace's effects, and return the rest."""
    count = 1 + len(trace.mutable)
    trace.valid, *values = flatten(items[:count])
    trace.variables = trace.variables | dict(zip(trace.mutable, values, strict=True))
    return list(items[count:])


def _with_effects(block: TfBlock, trace: TfTrace, items: Sequence[Item]) -> list[Item]:
    """The block as a pure function, whose first inputs and outputs are the effects."""
    inner = replace(trace)
    results = block.call(inner, _adopt(inner, items))
    return [*_effects(inner), *results]


def _choose(
    trace: TfTrace, tests: Sequence[Value], blocks: Sequence[TfBlock], inputs: Sequence[Item]
) -> list[Item]:
    """The results of the first block whose test is true, or else of the last block."""
    if not tests or tests[0].data is not None:
        taken = not tests or tests[0].data
        rest = partial(_choose, trace, tests[1:], blocks[1:])
        return blocks[0].call(trace, inputs) if taken else rest(inputs)
    impure = any(block.operators & EFFECTS for block in blocks)
    kinds: list[Item] = []

    def side(first: int, tests: Sequence[Value]) -> list[Value]:
        inner = replace(trace, variables=dict(trace.variables))
        results = _choose(inner, tests, blocks[first:], inputs)
        results = [*_effects(inner), *results] if impure else results
        expect_alike(kinds or results, results)
        kinds[:] = results
        return flatten(results)

    values = ops.cond(tests[0], partial(side, 0, ()), partial(side, 1, tests[1:]))
    results = unflatten(kinds, values)
    return _adopt(trace, results) if impure else results


def _truth(x: Value) -> Value:
    """A scalar is true unless it is zero, and any other tensor unless it is empty."""
    return ops.as_value(bool(x.size), bool) if x.rank else ops.cast(x, bool)


@importer("If", "StatelessIf", hints=["output_shapes"], gives="Tout")
def branch(
    condition: Value, *inputs: Item, then_branch: TfBlock, else_branch: TfBlock, trace: TfTrace
) -> list[Item]:
    return _choose(trace, [_truth(condition)], [then_branch, else_branch], inputs)


@importer("Case", "StatelessCase", hints=["output_shapes"], gives="Tout")
def case(index: Value, *inputs: Item, branches: list[TfBlock], trace: TfTrace) -> list[Item]:
    ops.expect(0 < len(branches) <= 32, f"it has {len(branches)} branches, not 1 to 32")
    number = ops.reshape(ops.cast(index, np.int64), ())
    return _choose(
        trace, [ops.equal(number, i) for i in range(len(branches) - 1)], branches, inputs
    )


@importer("While", "StatelessWhile", hints=["output_shapes", "parallel_iterations"])
@loop_nest()
def loop(*inputs: Item, cond: TfBlock, body: TfBlock, trace: TfTrace) -> list[Item]:
    ops.expect(not cond.operators & set(WRITES), "its condition assigns to a variable")
    count = 1 + len(trace.mutable)

    def test(items: Sequence[Item]) -> Value:
        with draws.at_turn(flatten(items[:1])[0]), draws.at_node("cond"):
            valid, *results = _with_effects(cond, trace, items[1:])
        (going,) = flatten(results[count - 1 :])
        return ops.check(_truth(going), flatten([valid])[0], "an assertion failed")

    def turn(items: Sequence[Item]) -> list[Item]:
        count_body()
        (number,) = flatten(items[:1])
        with draws.at_turn(number):
            following = _with_effects(body, trace, items[1:])
        expect_alike(items[1:], following)
        return [number + 1 if cond.is_random or body.is_random else number, *following]

    # The first item counts the turns, if random operators need that.
    items: list[Item] = [constant(0, np.int64), *_effects(trace), *inputs]
    with Attempt():
        lasts = native_loop(
            lambda xs: test(unflatten(items, xs)),
            lambda xs: flatten(turn(unflatten(items, xs))),
            flatten(items),
        )
        return _adopt(trace, unflatten(items, lasts)[1:])

    for _ in range(MOST_UNROLLED):
        items = [ops.rounded(x) if isinstance(x, Value) else x for x in items]
        if not ops.contents(test(items)):
            return _adopt(trace, items[1:])
        items = turn(items)
    raise FerruleError(TOO_MANY_ITERATIONS)
