"""Ensembles of decision trees."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from ferrule.graph import Array, Dim, DType, Node, Op, Type, Value, apply, constant
from ferrule.ops.checks import expect

MOST_WORDS = 2**31 - 1  # of a table, whose offsets are int32
USUAL_DEPTH = 8
COMBINE = {"add": np.add, "min": np.fmin, "max": np.fmax}


@dataclass(frozen=True)
class Trees:
    """Branches that each ask whether `low <= x[feature] <= high`, which a NaN never is.

    A child or a root is a branch's number, or `~n` for leaf n. Branches may share children.
    """

    roots: Array
    features: Array
    lows: Array
    highs: Array
    children: Array  # [branches, 2]: where to go if the feature is inside, and if it is outside


@dataclass(frozen=True)
class Votes:
    """Leaf `leaves[i]` gives `weights[i]` to `targets[i]`. A leaf has any number of votes."""

    leaves: Array
    targets: Array
    weights: Array


@dataclass(frozen=True)
class Forest(Op):
    """[rows, features] to [rows, targets]: the "add", "min" or "max" of the leaves a row finds.

    Inputs are the rows, a table of `record`s that starts with the roots, each leaf's weights for a
    run of targets, and the first target of each run. Trees are combined in order. For "min" and
    "max", NaN stands for no vote.
    """

    function: str
    trees: int
    targets: int
    has_lows: bool  # false if they are all minus infinity

    def record(self, dtype: DType) -> DType:
        """A node. `next` is where a branch's two children lie, in words. Its `leaf` is -1.

        A leaf's test always fails, and leads back to the leaf. So a walk may take extra steps.
        """
        bounds = [(name, dtype) for name in ("high", "low")[: 1 + self.has_lows]]
        return np.dtype([*bounds, ("feature", "i4"), ("next", "i4"), ("leaf", "i4")])

    @property
    def empty(self) -> float:
        return 0 if self.function == "add" else np.nan

    def infer(self, x: Value, nodes: Value, weights: Value, firsts: Value) -> Type:
        assert x.rank == 2 and x.dtype == weights.dtype and x.dtype.itemsize >= 4
        return Type(x.dtype, (x.shape[0], self.targets))

    def evaluate(self, x: Array, nodes: Array, weights: Array, firsts: Array) -> Array:
        records, words = nodes.view(self.record(x.dtype))[:, 0], nodes.shape[1]
        totals, rows = np.full((len(x), self.targets), self.empty, x.dtype), np.arange(len(x))
        for tree in range(self.trees):
            at = records[np.full(len(x), tree)]
            while (at["leaf"] < 0).any():
                seen = x[rows, at["feature"]]
                inside = (seen <= at["high"]) & (seen >= at["low"] if self.has_lows else True)
                at = records[at["next"] // words + ~inside]
            run = rows[:, None], firsts[at["leaf"], None] + np.arange(weights.shape[1])
            totals[run] = COMBINE[self.function](totals[run], weights[at["leaf"]])
        return totals

    def error(self, inputs: Sequence[Array], size: Array) -> Array:
        return 0 * size  # the order of the sum is part of the meaning

    def operations(self, node: Node) -> Dim:
        return node.output.shape[0] * self.trees * (USUAL_DEPTH + node.inputs[2].shape[1])


def forest(x: Value, trees: Trees, votes: Votes, targets: int, function: str = "add") -> Value:
    """See `Forest`. The bounds must have the type of `x`."""
    expect(len(trees.roots), "there are no trees")
    _expect_below("feature", trees.features, x.shape[1])
    _expect_below("target", votes.targets, targets)
    _expect_no_cycle(trees.children)
    op = Forest(function, len(trees.roots), targets, bool((trees.lows != -np.inf).any()))
    count = max(~min(trees.roots.min(), trees.children.min(initial=0)), votes.leaves.max(initial=0))
    tables = _records(op, trees, x.dtype), *_leaves(op, votes, int(count) + 1, x.dtype)
    return apply(op, x, *map(constant, tables))


def _expect_below(kind: str, numbers: Array, count: Dim) -> None:
    for number in (int(numbers.min(initial=0)), int(numbers.max(initial=0))):
        expect(0 <= number < count, f"a tree names {kind} {number}, but there are {count}")


def _expect_no_cycle(children: Array) -> None:
    """Peel off the branches that have no parent left. Those in a cycle always have one."""
    parents = np.bincount(children[children >= 0], minlength=len(children))
    free = np.flatnonzero(parents == 0)
    while len(free):
        below = children[free]
        below, counts = np.unique(below[below >= 0], return_counts=True)
        parents[below] -= counts
        free = below[parents[below] == 0]
    expect(not parents.any(), "a tree's nodes form a cycle")


def _records(op: Forest, trees: Trees, dtype: DType) -> Array:
    """The roots, and then each branch's children, as rows of int32."""
    nodes = np.concatenate([trees.roots, trees.children.ravel()])
    records, is_branch = np.zeros(len(nodes), op.record(dtype)), nodes >= 0
    branches, words = nodes[is_branch], records.itemsize // 4
    expect(len(nodes) * words <= MOST_WORDS, f"{len(nodes)} nodes are too many")
    records["leaf"], records["high"] = np.where(is_branch, -1, ~nodes), np.nan
    records["next"] = words * np.where(is_branch, op.trees + 2 * nodes, np.arange(len(nodes)) - 1)
    records["feature"][is_branch] = trees.features[branches]
    records["high"][is_branch] = trees.highs[branches]
    if op.has_lows:
        records["low"][is_branch] = trees.lows[branches]
    return records.view(np.int32).reshape(-1, words)


def _leaves(op: Forest, votes: Votes, count: int, dtype: DType) -> tuple[Array, Array]:
    """Each leaf's weights, for the shortest run of targets that suits all, and where it starts."""
    firsts = np.full(count, op.targets)
    np.minimum.at(firsts, votes.leaves, votes.targets)
    width = int((votes.targets - firsts[votes.leaves]).max(initial=0)) + 1
    expect(count * width <= MOST_WORDS, f"{count} leaves of {width} weights are too many")
    firsts = np.minimum(firsts, op.targets - width)
    weights = np.full(count * width, op.empty, dtype)
    places = votes.leaves * width + votes.targets - firsts[votes.leaves]
    COMBINE[op.function].at(weights, places, votes.weights.astype(dtype))
    return weights.reshape(count, width), firsts.astype(np.int32)
