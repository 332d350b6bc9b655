"""Tree ensembles: the classifier and the regressor, and the one operator that replaces both."""

from collections.abc import Sized
from typing import TypedDict, Unpack

import numpy as np

from ferrule import ops
from ferrule.errors import FerruleError
from ferrule.formats.onnx.ml.branches import MEMBER, Branches
from ferrule.formats.onnx.ml.encoders import listed
from ferrule.formats.onnx.ml.scores import (
    TRANSFORMS,
    as_rows,
    best_label,
    both_classes,
    either_label,
    transformed,
)
from ferrule.formats.onnx.registry import Floats, Ints, Strings, expect_one_of, importer
from ferrule.graph import Array, Value, constant
from ferrule.ops.trees import Votes, forest

AGGREGATES = {"AVERAGE": "add", "SUM": "add", "MIN": "min", "MAX": "max"}  # in the order of codes
LEAF = -1
MODES = {f"BRANCH_{name}": i for i, name in enumerate(["LEQ", "LT", "GTE", "GT", "EQ", "NEQ"])}
MODES["LEAF"] = LEAF


class Nodes(TypedDict, total=False):
    """The attributes that the classifier and the regressor share. Hit rates are only hints."""

    nodes_treeids: Ints
    nodes_nodeids: Ints
    nodes_featureids: Ints
    nodes_modes: Strings
    nodes_values: Floats
    nodes_values_as_tensor: Value
    nodes_truenodeids: Ints
    nodes_falsenodeids: Ints
    nodes_missing_value_tracks_true: Ints
    nodes_hitrates: Floats
    nodes_hitrates_as_tensor: Value


@importer("ai.onnx.ml:TreeEnsembleRegressor")
def tree_ensemble_regressor(
    x: Value,
    *,
    target_treeids: Ints = (),
    target_nodeids: Ints = (),
    target_ids: Ints = (),
    target_weights: Floats = (),
    target_weights_as_tensor: Value | None = None,
    base_values: Floats = (),
    base_values_as_tensor: Value | None = None,
    n_targets: int = 1,
    aggregate_function: str = "SUM",
    post_transform: str = "NONE",
    **nodes: Unpack[Nodes],
) -> Value:
    weights = listed("target_weights", target_weights_as_tensor, target_weights)
    branches, votes = _read(nodes, target_treeids, target_nodeids, target_ids, weights)
    if n_targets == 1:  # ONNX Runtime reads one weight a leaf, and skl2onnx counts on that
        leaves, firsts = np.unique(votes.leaves, return_index=True)
        votes = Votes(leaves, votes.targets[firsts], votes.weights[firsts])
    scores = _scores(x, branches, votes, n_targets, aggregate_function)
    scores = _based(scores, listed("base_values", base_values_as_tensor, base_values))
    return ops.cast(transformed(scores, post_transform), np.float32)


@importer("ai.onnx.ml:TreeEnsembleClassifier")
def tree_ensemble_classifier(
    x: Value,
    *,
    classlabels_int64s: Ints,
    class_treeids: Ints = (),
    class_nodeids: Ints = (),
    class_ids: Ints = (),
    class_weights: Floats = (),
    class_weights_as_tensor: Value | None = None,
    base_values: Floats = (),
    base_values_as_tensor: Value | None = None,
    post_transform: str = "NONE",
    **nodes: Unpack[Nodes],
) -> tuple[Value, Value]:
    weights = listed("class_weights", class_weights_as_tensor, class_weights)
    base = listed("base_values", base_values_as_tensor, base_values)
    branches, votes = _read(nodes, class_treeids, class_nodeids, class_ids, weights)
    labels, voted = classlabels_int64s, set(class_ids)
    # Trees that vote for one class of two give a probability, unless a weight is negative.
    total = float((weights >= 0).all())
    if len(labels) == 2 and voted == {0} and len(base) < 2:
        score = _based(_scores(x, branches, votes, 1, "SUM"), base)
        scores = both_classes(score, total, post_transform)
        return either_label(score > total / 2, labels), ops.cast(scores, np.float32)
    base = np.pad(base, (0, max(len(labels) - len(base), 0))) if len(base) else base
    scores = _based(_scores(x, branches, votes, len(labels), "SUM"), base)
    if len(labels) == 2 and len(voted) == 1:
        label = either_label(ops.narrow(scores, 1, class_ids[0], 1) > total / 2, labels)
    else:
        label = best_label(scores, labels)
    return label, ops.cast(transformed(scores, post_transform), np.float32)


@importer("ai.onnx.ml:TreeEnsemble")
def tree_ensemble(
    x: Value,
    *,
    tree_roots: Ints,
    nodes_featureids: Ints,
    nodes_modes: Value,
    nodes_splits: Value,
    nodes_truenodeids: Ints,
    nodes_trueleafs: Ints,
    nodes_falsenodeids: Ints,
    nodes_falseleafs: Ints,
    leaf_targetids: Ints,
    leaf_weights: Value,
    membership_values: Value | None = None,
    nodes_missing_value_tracks_true: Ints = (),
    nodes_hitrates: Value | None = None,
    n_targets: int = 1,
    aggregate_function: int = 1,
    post_transform: int = 0,
) -> Value:
    ops.expect_kind("TreeEnsemble", x, "f")
    expect_one_of("aggregate_function", aggregate_function, *range(len(AGGREGATES)))
    expect_one_of("post_transform", post_transform, *range(len(TRANSFORMS)))
    modes, splits = listed("modes", nodes_modes).astype(np.int64), listed("splits", nodes_splits)
    ops.expect(((modes >= 0) & (modes <= MEMBER)).all(), "a node's mode is unknown")
    missing = nodes_missing_value_tracks_true or [0] * len(modes)
    sides = nodes_truenodeids, nodes_falsenodeids, nodes_trueleafs, nodes_falseleafs
    table = _table("nodes", [*sides, nodes_featureids, missing], modes, splits)
    ids, is_leaf, roots = table[:2].T, table[2:4].T != 0, np.array(tree_roots, np.int64)
    weights = listed("weights", leaf_weights)
    (targets,) = _table("leaves", [leaf_targetids], weights)
    are_known = (ids >= 0) & (ids < np.where(is_leaf, len(weights), len(modes)))
    ops.expect(are_known.all(), "a node's child does not exist")
    ops.expect(((roots >= 0) & (roots < len(modes))).all(), "a tree's root does not exist")

    children = np.where(is_leaf, ~ids, ids)
    branches = Branches(roots, table[4], modes, splits.astype(np.float64), children, table[5] != 0)
    branches = branches.with_members(listed("members", membership_values))
    votes = Votes(np.arange(len(weights)), targets, weights)
    scores = _scores(x, branches, votes, n_targets, list(AGGREGATES)[aggregate_function])
    return ops.as_type(transformed(scores, TRANSFORMS[post_transform]), x.dtype)


def _scores(x: Value, branches: Branches, votes: Votes, targets: int, aggregate: str) -> Value:
    expect_one_of("aggregate_function", aggregate, *AGGREGATES)
    x = as_rows(x) if x.dtype == np.float64 else ops.as_type(as_rows(x), np.float32)
    y = forest(x, branches.trees(x.dtype), votes, targets, AGGREGATES[aggregate])
    if aggregate in ("MIN", "MAX"):
        return ops.where(ops.equal(y, y), y, 0)
    return y / len(branches.roots) if aggregate == "AVERAGE" else y


def _based(scores: Value, base: Array) -> Value:
    fits = len(base) in (0, scores.shape[1])
    ops.expect(fits, f"it has {len(base)} base values for {scores.shape[1]} scores")
    return scores + constant(base, scores.dtype) if len(base) else scores


def _table(kind: str, rows: list[Ints], *others: Sized) -> Array:
    """Lists of integers as one array. They and the `others` must be equally long."""
    lengths = sorted({len(x) for x in (*rows, *others)})
    ops.expect(len(lengths) == 1, f"the lists of its {kind} differ in length: {lengths}")
    return np.array(rows, np.int64)


def _read(
    nodes: Nodes, vote_trees: Ints, vote_nodes: Ints, targets: Ints, weights: Array
) -> tuple[Branches, Votes]:
    """Nodes are named by a tree and an id, and a tree's first one is its root."""
    names = nodes.get("nodes_modes", ())
    for name in set(names):
        expect_one_of("a node's mode", name, *MODES)
    splits = listed(
        "nodes_values", nodes.get("nodes_values_as_tensor"), nodes.get("nodes_values", ())
    )
    lists = [
        nodes.get("nodes_treeids", ()),
        nodes.get("nodes_nodeids", ()),
        nodes.get("nodes_featureids", ()),
        nodes.get("nodes_truenodeids", ()),
        nodes.get("nodes_falsenodeids", ()),
        nodes.get("nodes_missing_value_tracks_true") or [0] * len(names),
        list(map(MODES.__getitem__, names)),
    ]
    trees, ids, features, trues, falses, missing, modes = _table("nodes", lists, splits)
    voters = _table("weights", [vote_trees, vote_nodes, targets], weights)
    ops.expect(len(names), "there are no trees")

    is_branch, index = modes != LEAF, _Index(trees, ids)
    numbers = np.where(is_branch, np.cumsum(is_branch) - 1, -np.cumsum(~is_branch))
    roots = numbers[np.sort(np.unique(trees, return_index=True)[1])]
    sides = [numbers[index.find(trees[is_branch], side[is_branch])] for side in (trues, falses)]
    tests = features[is_branch], modes[is_branch], splits[is_branch].astype(np.float64)
    branches = Branches(roots, *tests, np.stack(sides, 1), missing[is_branch] != 0)
    leaves = ~numbers[index.find(voters[0], voters[1])]
    counted = leaves >= 0  # old exporters gave branches weights too
    return branches, Votes(leaves[counted], voters[2, counted], weights[counted])


class _Index:
    """Finds nodes by their tree and id."""

    def __init__(self, trees: Array, ids: Array) -> None:
        self._trees, self._ids = trees, ids
        self._distinct = np.unique(trees), np.unique(ids)
        self._keys, self._places = np.unique(self._key(trees, ids), return_index=True)
        ops.expect(len(self._keys) == len(ids), "two nodes of a tree have one id")

    def find(self, trees: Array, ids: Array) -> Array:
        places = self._places.take(self._keys.searchsorted(self._key(trees, ids)), mode="clip")
        for i in np.flatnonzero((self._trees[places] != trees) | (self._ids[places] != ids)):
            raise FerruleError(f"tree {trees[i]} has no node {ids[i]}")
        return places

    def _key(self, trees: Array, ids: Array) -> Array:
        all_trees, all_ids = self._distinct
        return all_trees.searchsorted(trees) * len(all_ids) + all_ids.searchsorted(ids)
