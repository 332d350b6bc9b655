"""Pairs of nodes that are one operator in ONNX: a layer and its bias, a clamp, a mean."""

from ferrule import ops
from ferrule.convert.nodes import call, integers, is_function, is_operator
from ferrule.graph import Graph, Node, Value, apply, constant, same, size_of
from ferrule.ops.products import MatMul
from ferrule.ops.quantization import Dequantize
from ferrule.ops.reductions import Reduce


def join_neighbors(graph: Graph) -> Graph:
    def rule(node: Node, inputs: tuple[Value, ...]) -> Value | None:
        join = JOINS.get(node.op.name)
        if not join or node.output.dtype.kind != "f" or not inputs[1].constant:
            return None
        is_alone = len(graph.readers[node.inputs[0]]) == 1
        fits = same(inputs[0].shape, node.output.shape)
        return join(*inputs) if fits and (is_alone or join is _relu) else None

    return graph.rewrite(rule)


def _is_plain(x: Value) -> bool:
    """Whether it is a constant, and not one that is written as integers."""
    return bool(x.constant) and not (x.recipe and isinstance(x.recipe.op, Dequantize))


def _by_channel(x: Value, y: Value) -> Value | None:
    """`x` as a list, if it has one entry for each channel of `y`."""
    fits = y.rank > 1 and same((x.size, x.shape[1]), (y.shape[1], y.shape[1]))
    return ops.reshape(x, [x.size]) if fits else None


def _bias(y: Value, term: Value) -> Value | None:
    if (bias := _by_channel(term, y)) is None or y.op is None:
        return None
    if is_operator(y, "Conv") and len(y.operands) == 2:
        return apply(y.op, *y.operands, bias)
    if is_operator(y, "Conv") and _is_plain(y.operands[2]) and _is_plain(bias):
        return apply(y.op, *y.operands[:2], y.operands[2] + bias)
    is_dense = isinstance(y.op, MatMul) and y.rank == 2
    return call("Gemm", y.type, *y.operands, bias) if is_dense else None


def _scale(y: Value, factor: Value) -> Value | None:
    """Batch normalization's, which goes into the filters."""
    if (scale := _by_channel(factor, y)) is None or y.op is None or not is_operator(y, "Conv"):
        return None
    x, *weights = y.operands
    if y.dtype.itemsize < 4 or not all(map(_is_plain, (scale, *weights))):
        return None
    return apply(y.op, x, *(w * ops.unsqueeze(scale, range(1, w.rank)) for w in weights))


def _relu(x: Value, low: Value) -> Value | None:
    return call("Relu", x.type, x) if ops.scalar_of(low) == 0 else None


def _clip(x: Value, high: Value) -> Value | None:
    if not is_operator(x, "Relu") and not is_function(x, "max"):
        return None
    limits = [(*x.operands, constant(0, x.dtype))[1], high]
    if any(ops.scalar_of(limit) is None for limit in limits):
        return None
    return call("Clip", x.type, x.operands[0], *(ops.reshape(limit, ()) for limit in limits))


def _mean(total: Value, count: Value) -> Value | None:
    if not isinstance(op := total.op, Reduce) or op.function != "add":
        return None
    (x,) = total.operands
    if not same(size_of(x.shape[axis] for axis in op.axes), ops.scalar_of(count)):
        return None
    if x.rank == 4 and op.axes == (2, 3) and x.dtype.itemsize < 8:
        return call("GlobalAveragePool", total.type, x)
    return call("ReduceMean", total.type, x, integers(*op.axes))


JOINS = {"add": _bias, "mul": _scale, "max": _relu, "min": _clip, "div": _mean}
