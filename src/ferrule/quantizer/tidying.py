"""Rewrites that keep a model's meaning, and bring each layer's weights into one plain form."""

import math
from collections import Counter

import numpy as np
from onnx import GraphProto, NodeProto, TensorProto, helper, numpy_helper

from ferrule.graph import Array
from ferrule.quantizer.draft import LARGE, Draft, attributes, bodies, kind, remove, walk
from ferrule.quantizer.nodes import Nodes


def tidy(draft: Draft) -> None:
    for step in (_hoist_weights, _fold_constants, _split_gemms, _fold_normalizations, _tie_tables):
        step(draft)
        draft.prune()


def _hoist_weights(draft: Draft) -> None:
    """Weights that a branch or loop holds move to the main graph, under new names."""
    new = Nodes(draft)
    for body in [body for node in walk(draft.nodes) for body in bodies(node)]:
        _hoist(body, new)
    draft.floats |= new.constants


def _hoist(body: GraphProto, new: Nodes) -> None:
    held = {x.name: x for x in body.initializer}
    held |= {x.output[0]: x.attribute[0].t for x in body.node if kind(x) == "Constant"}
    ends = {x.name for x in (*body.input, *body.output)}
    names = {
        name: new.constant(numpy_helper.to_array(x))
        for name, x in held.items()
        if x.data_type == TensorProto.FLOAT and math.prod(x.dims) > LARGE and name not in ends
    }
    remove(body.initializer, lambda x: x.name in names)
    remove(body.node, lambda x: x.output[0] in names)
    for node in walk(body.node):
        node.input[:] = [names.get(name, name) for name in node.input]


def _fold_constants(draft: Draft) -> None:
    """Exporters leave weights behind copies, casts and transposes."""
    readers, floats, kept = draft.readers(), draft.floats, []
    stored = draft.shell.graph.initializer
    halves = {x.name: x for x in stored if x.data_type == TensorProto.FLOAT16}
    for node in draft.nodes:
        x, y, operator = next(iter(node.input), ""), node.output[0], kind(node)
        if y in draft.outputs:
            kept.append(node)
        elif operator == "Identity" and x in floats:
            floats[y] = floats[x]
        elif operator == "Transpose" and x in floats and readers[x] == 1:
            floats[y] = floats[x].transpose(attributes(node).get("perm"))
        elif operator == "Cast" and x in halves and attributes(node)["to"] == TensorProto.FLOAT:
            floats[y] = numpy_helper.to_array(halves[x]).astype(np.float32)
        else:
            kept.append(node)
    draft.nodes = kept


def _split_gemms(draft: Draft) -> None:
    """A dense layer becomes `MatMul` and `Add`, whose result can be rescaled between the two."""
    readers, new = draft.readers(), Nodes(draft)
    for node in draft.nodes:
        options = attributes(node) if kind(node) == "Gemm" else {"transA": 1}
        x, w, bias = [*node.input, "", "", ""][:3]
        if options.get("transA") or options.get("beta", 1) != 1 or not _is_own(w, draft, readers):
            new.nodes.append(node)
            continue
        weights = draft.floats[w] * np.float32(options.get("alpha", 1))
        draft.floats[w] = weights.T if options.get("transB") else weights
        y = new.add("MatMul", x, w, name=node.name or node.output[0])
        if bias:
            new.add("Add", y, bias)
        new.rename_last(node.output[0])
    draft.nodes = new.nodes


def _fold_normalizations(draft: Draft) -> None:
    """Batch normalization joins the convolution before it."""
    readers, floats, new = draft.readers(), draft.floats, Nodes(draft)
    convolutions = {node.output[0]: node for node in draft.nodes if kind(node) == "Conv"}
    for node in draft.nodes:
        conv = convolutions.get(node.input[0]) if kind(node) == "BatchNormalization" else None
        if not (conv and readers[conv.output[0]] == 1 and _can_join(conv, node, draft, readers)):
            new.nodes.append(node)
            continue
        scale, offset, mean, variance = (floats[name] for name in node.input[1:])
        factor = scale / np.sqrt(variance + np.float32(attributes(node).get("epsilon", 1e-5)))
        x, w, bias = [*conv.input, ""][:3]
        floats[w] = (floats[w].T * factor).T
        conv.input[:] = x, w, new.constant((floats.get(bias, 0) - mean) * factor + offset)
        conv.output[0] = node.output[0]
    draft.nodes = new.nodes
    floats |= new.constants


def _can_join(conv: NodeProto, norm: NodeProto, draft: Draft, readers: Counter[str]) -> bool:
    are_known = all(name in draft.floats for name in (*conv.input[2:], *norm.input[1:]) if name)
    is_frozen = len(norm.output) == 1 and not attributes(norm).get("training_mode")
    return are_known and is_frozen and _is_own(conv.input[1], draft, readers)


def _tie_tables(draft: Draft) -> None:
    """A language model's last matrix is often a copy of its table of tokens. One will do."""
    floats = draft.floats
    tables = {node.input[0] for node in draft.nodes if kind(node) == "Gather"} & floats.keys()
    for w in sorted({node.input[1] for node in draft.nodes if kind(node) == "MatMul"} - tables):
        if w in floats and (same := [x for x in sorted(tables) if _mirrors(floats[x], floats[w])]):
            draft.nodes.append(helper.make_node("Transpose", same[:1], [w], perm=[1, 0]))
            del floats[w]


def _mirrors(table: Array, matrix: Array) -> bool:
    return table.ndim == 2 and np.array_equal(table.T, matrix)


def _is_own(name: str, draft: Draft, readers: Counter[str]) -> bool:
    return name in draft.floats and readers[name] == 1
