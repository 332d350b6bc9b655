"""Tree ensembles, beside ONNX Runtime."""

from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import numpy_helper

import ferrule
from ferrule.errors import FerruleError
from tests.classical.nodes import graph, ml
from tests.onnx_format.helpers import assert_close, assert_like_peer, f32, noise, peer, run

MODES = [f"BRANCH_{name}" for name in ("LEQ", "LT", "GTE", "GT", "EQ", "NEQ")]
SPLITS = [-np.inf, -1.0, 0.0, 0.1, 1.0, np.inf]
TRANSFORMS = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO"]
SEEDS = st.integers(0, 2**32)


def rows(rng, dtype, count=40):
    """They lie on the splits, and just beside them."""
    if np.dtype(dtype).kind == "i":
        return rng.integers(-2, 3, (count, 3)).astype(dtype)
    splits = f32(*SPLITS).astype(dtype)
    beside = [np.nextafter(splits, side) for side in (-np.inf, np.inf)]
    return rng.choice(np.concatenate([splits, splits, *beside, [np.nan] * 4]), (count, 3)).astype(
        dtype
    )


def ensemble(rng, kind, targets, trees=3, branches=7, least=-1.0):
    """Each leaf votes for all the `targets`. Node i has the children 2i + 1 and 2i + 2."""
    size = 2 * branches + 1
    tree, node = np.divmod(np.arange(trees * size), size)
    is_leaf, count = node >= branches, trees * size
    lists = {
        "nodes_treeids": tree * 3,
        "nodes_nodeids": node,
        "nodes_featureids": rng.integers(0, 3, count),
        "nodes_modes": np.where(is_leaf, "LEAF", rng.choice(rng.choice(MODES, 3), count)),
        "nodes_values": rng.choice(SPLITS, count),
        "nodes_truenodeids": np.where(is_leaf, 0, 2 * node + 1),
        "nodes_falsenodeids": np.where(is_leaf, 0, 2 * node + 2),
        "nodes_missing_value_tracks_true": rng.integers(0, 2, count),
        f"{kind}_treeids": tree[is_leaf].repeat(len(targets)) * 3,
        f"{kind}_nodeids": node[is_leaf].repeat(len(targets)),
        f"{kind}_ids": np.tile(targets, is_leaf.sum()),
        f"{kind}_weights": rng.uniform(least, 1, is_leaf.sum() * len(targets)) / trees,
    }
    return {name: array.tolist() for name, array in lists.items()}


@settings(max_examples=120)
@given(
    SEEDS,
    st.sampled_from(["f4", "f8"]),
    st.sampled_from([(1, [0]), (3, [0, 1, 2]), (4, [1, 3])]),
    st.sampled_from(["SUM", "AVERAGE", "MIN", "MAX"]),
    st.sampled_from(TRANSFORMS),
    st.booleans(),
)
def test_regressors(seed, dtype, targets, aggregate, transform, has_base):
    rng, (count, voted) = np.random.default_rng(seed), targets
    options = {"n_targets": count, "aggregate_function": aggregate, "post_transform": transform}
    if has_base and len(voted) == count:  # ONNX Runtime drops the base of a target with no vote
        options["base_values"] = rng.random(count).tolist()
    options |= ensemble(rng, "target", voted)
    assert_like_peer(*ml("TreeEnsembleRegressor", rows(rng, dtype), **options))


@settings(max_examples=120)
@given(
    SEEDS,
    st.sampled_from(["f4", "f8", "i4", "i8"]),
    st.sampled_from([(2, [0], 0), (2, [0], 1), (2, [1], 0), (3, [0, 1, 2], 0), (3, [0, 2], 3)]),
    st.sampled_from(TRANSFORMS),
    st.sampled_from([-1.0, 0.0]),
)
def test_classifiers(seed, dtype, classes, transform, least):
    rng, (count, voted, bases) = np.random.default_rng(seed), classes
    options = {"classlabels_int64s": [7, -2, 4][:count], "post_transform": transform}
    options["base_values"] = rng.uniform(0, 0.2, bases).tolist() or None
    options |= ensemble(rng, "class", voted, least=least)
    assert_like_peer(*ml("TreeEnsembleClassifier", rows(rng, dtype), **options))


@settings(max_examples=80)
@given(SEEDS, st.sampled_from(["f4", "f8"]), st.integers(0, 3), st.integers(0, 3))
def test_the_operator_of_opset_5(seed, dtype, aggregate, transform):
    rng = np.random.default_rng(seed)
    tree, node = np.divmod(np.arange(14), 7)
    modes = rng.choice([*range(7), 6, 6], 14)
    sets = [
        [*rng.choice([-1.0, 0.0, 1.0, 7.0], rng.integers(1, 4), False), np.nan]
        for _ in modes[modes == 6]
    ]
    tensors = {
        "nodes_modes": modes.astype("u1"),
        "nodes_splits": rng.choice(SPLITS, 14).astype("f4").astype(dtype),
        "leaf_weights": rng.standard_normal(16).astype(dtype),
    } | ({"membership_values": np.concatenate(sets).astype("f4").astype(dtype)} if sets else {})
    lists = {
        "tree_roots": np.array([0, 7]),
        "nodes_featureids": rng.integers(0, 3, 14),
        "nodes_missing_value_tracks_true": rng.integers(0, 2, 14),
        "leaf_targetids": rng.integers(0, 2, 16),
    }
    for side, child in (("true", 2 * node + 1), ("false", 2 * node + 2)):
        lists[f"nodes_{side}leafs"] = (child >= 7).astype(int)
        lists[f"nodes_{side}nodeids"] = np.where(child >= 7, 8 * tree + child - 7, 7 * tree + child)
    options = {name: numpy_helper.from_array(x) for name, x in tensors.items()}
    options |= {name: x.tolist() for name, x in lists.items()}
    options |= {"n_targets": 2, "aggregate_function": aggregate}
    x = rng.choice([-1, 0, 1, 7, np.nan], (40, 3)).astype(dtype)  # ONNX Runtime's sets truncate
    model = partial(ml, "TreeEnsemble", x, version=5, **options)
    theirs = peer(*model(post_transform=[0, 2, 1, 3][transform]))  # it swaps the standard's codes
    assert_close(run(*model(post_transform=transform)), theirs)


@pytest.mark.parametrize("dtype", ["f2", "f4"])
def test_a_set_holds_exactly_its_members(engine, dtype):
    tensors = {"nodes_splits": [0], "leaf_weights": [1, 0], "membership_values": [0.5, 2, np.nan]}
    options = {name: numpy_helper.from_array(np.array(x, dtype)) for name, x in tensors.items()}
    options["nodes_modes"] = numpy_helper.from_array(np.array([6], "u1"))
    options |= {name: [0] for name in ("tree_roots", "nodes_featureids", "nodes_truenodeids")}
    options |= {name: [1] for name in ("nodes_trueleafs", "nodes_falseleafs", "nodes_falsenodeids")}
    x = np.array([[0.5], [2], [2.5], [0], [np.nan]], dtype)
    model = ml("TreeEnsemble", x, version=5, n_targets=1, leaf_targetids=[0, 0], **options)
    assert_close(run(*model, engine), [np.array([[1], [1], [0], [0], [0]], dtype)])


STUMP = {
    "nodes_treeids": [0, 0, 0],
    "nodes_nodeids": [0, 1, 2],
    "nodes_featureids": [0, 0, 0],
    "nodes_modes": ["BRANCH_LEQ", "LEAF", "LEAF"],
    "nodes_values": [0.5, 0.0, 0.0],
    "nodes_truenodeids": [1, 0, 0],
    "nodes_falsenodeids": [2, 0, 0],
}
VOTES = {"target_treeids": [0, 0], "target_nodeids": [1, 2], "target_ids": [0, 0], "n_targets": 1}
REGRESSOR = STUMP | VOTES | {"target_weights": [0.25, 0.75]}


def test_a_split_that_float32_lacks_is_not_rounded_past_a_feature(engine):
    splits = numpy_helper.from_array(np.array([0.1, 0, 0]))
    options = REGRESSOR | {"nodes_values": None, "nodes_values_as_tensor": splits}
    x = f32([np.nextafter(np.float32(0.1), 0)], [0.1])  # float32's 0.1 is the larger
    assert_close(run(*ml("TreeEnsembleRegressor", x, **options), engine), [f32([0.25], [0.75])])


def test_probit_and_a_second_weight_for_the_only_target():
    votes = {name: 2 * REGRESSOR[name] for name in REGRESSOR if name.startswith("target")}
    options = REGRESSOR | votes | {"post_transform": "PROBIT"}
    assert_like_peer(*ml("TreeEnsembleRegressor", f32([0], [1]), **options))


def test_two_classes_with_scores_of_their_own_give_the_higher():
    votes = {"class_treeids": [0] * 4, "class_nodeids": [1, 1, 2, 2], "class_ids": [0, 1, 0, 1]}
    options = {"class_weights": [0.2, 0.7, 0.9, 0.1], "base_values": [0.1, 0.0]} | votes | STUMP
    results = run(
        *ml("TreeEnsembleClassifier", f32([0], [1]), classlabels_int64s=[5, 7], **options)
    )
    assert_close(results, [np.array([7, 5]), f32([0.3, 0.7], [1, 0.1])])


def test_a_row_has_the_same_bits_in_any_batch_and_on_any_threads():
    rng = np.random.default_rng(0)
    options = ensemble(rng, "target", [0, 1, 2], trees=43, branches=50)
    model, feeds = ml("TreeEnsembleRegressor", x := rows(rng, "f4", 1003), n_targets=3, **options)
    model.graph.input[0].type.tensor_type.shape.dim[0].dim_param = "rows"
    (expected,) = peer(model, feeds)
    for threads in (1, 3):
        loaded = ferrule.load(model.SerializeToString(), threads)
        for count in (1003, 1, 5, 0):
            np.testing.assert_array_equal(loaded.run({"x0": x[:count]})["y0"], expected[:count])


def test_a_tree_may_be_one_leaf(engine):
    model = graph("""g (float[2, 1] x) => (float[2, 1] y) { y = ai.onnx.ml.TreeEnsembleRegressor<
        nodes_treeids = [0], nodes_nodeids = [0], nodes_featureids = [0], nodes_modes = ["LEAF"],
        nodes_values = [0.0], nodes_truenodeids = [0], nodes_falsenodeids = [0], n_targets = 1,
        target_treeids = [0], target_nodeids = [0], target_ids = [0], target_weights = [3.0]>(x)
    }""")
    assert_like_peer(model, {"x": noise(2, 1)}, engine)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"nodes_truenodeids": [0, 0, 0]}, "form a cycle"),
        ({"nodes_modes": ["BRANCH_LEQ", "BRANCH_LT", "LEAF"]}, "form a cycle"),
        ({"nodes_falsenodeids": [3, 0, 0]}, "tree 0 has no node 3"),
        ({"nodes_falsenodeids": [-1, 0, 0]}, "tree 0 has no node -1"),
        ({"nodes_treeids": [0, 0, 1]}, "tree 0 has no node 2"),
        ({"nodes_nodeids": [0, 1, 1]}, "have one id"),
        ({"nodes_featureids": [1, 0, 0]}, "feature 1, but there are 1"),
        ({"nodes_featureids": [-1, 0, 0]}, "feature -1"),
        ({"nodes_values": [0.5]}, "differ in length"),
        ({"nodes_modes": ["BRANCH_MEMBER", "LEAF", "LEAF"]}, "mode is 'BRANCH_MEMBER'"),
        ({"target_ids": [0, 1]}, "target 1, but there are 1"),
        ({"target_treeids": [0, 2**62]}, "has no node 2"),
        ({"n_targets": 0}, "target 0, but there are 0"),
        ({"base_values": [1.0, 2.0]}, "2 base values for 1"),
        ({"aggregate_function": "MEDIAN"}, "aggregate_function is 'MEDIAN'"),
    ],
)
def test_a_malformed_tree_is_refused(change, message):
    with pytest.raises(FerruleError, match=f"node 'n' .*{message}"):
        run(*ml("TreeEnsembleRegressor", f32([0]), **REGRESSOR | change), "native")
