"""Seeded random ONNX models, each with calls at changing shapes.

Every tensor has three axes, each of a fixed size or one of two that vary. A model is a list of
layers, each reading earlier results. Values stay moderate and every layer is continuous, and
branches test only sizes and inputs, so that engines agree however they round.
"""

import itertools
from typing import NamedTuple

import numpy as np
from onnx import TensorProto, helper, numpy_helper

VARYING = ("batch", "time")
SIZES = {"batch": (1, 1, 2, 3, 5), "time": (1, 2, 3, 4, 7, 8, 17, 33)}
WIDTHS = (1, 3, 4, 8, 16, 19)
MOST_DEPTH = 2  # of branches and loops inside each other


class Tensor(NamedTuple):
    name: str
    shape: tuple


def random_model(seed, calls=5):
    """The model's bytes, and the feeds of each call. The last repeats the first one's shapes."""
    g = Builder(np.random.default_rng(seed))
    x = g.tensors[0]
    for _ in range(g.pick(range(3, 9))):
        g.grow()
    read = {name for node in g.nodes for name in node.input}
    results = [y for y in g.tensors[1:] if y.name not in read or g.chance(0.15)] or g.tensors[-1:]
    inputs = [
        declare(x.name, x.shape),
        declare("flag", (), TensorProto.BOOL),
        declare("turns", (), TensorProto.INT64),
    ]
    outputs = [declare(y.name, y.shape) for y in results]
    graph = helper.make_graph(g.nodes, f"seed{seed}", inputs, outputs, g.weights)
    model = helper.make_model(graph, ir_version=10, opset_imports=[helper.make_opsetid("", 21)])

    shapes = [(*(g.pick(SIZES[n]) for n in VARYING), x.shape[2]) for _ in range(calls - 1)]
    feeds = [
        {"x": g.noise(shape), "flag": np.array(g.chance(0.5)), "turns": np.array(g.pick(range(4)))}
        for shape in [*shapes, shapes[0]]
    ]
    return model.SerializeToString(), feeds


def declare(name, shape=None, kind=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, kind, shape)


class Builder:
    def __init__(self, rng):
        self.rng, self.numbers = rng, itertools.count()
        self.nodes, self.weights, self.depth = [], [], 0
        self.tensors = [Tensor("x", (*VARYING, self.pick(WIDTHS)))]

    def pick(self, options):
        return options[self.rng.integers(len(options))]

    def chance(self, probability):
        return bool(self.rng.random() < probability)

    def noise(self, shape):
        return self.rng.standard_normal(shape, np.float32)

    def fresh(self):
        return f"t{next(self.numbers)}"

    def weight(self, *shape, terms=1):
        """Scaled so that a sum of `terms` products keeps its size."""
        return self.noise(shape) / np.float32(terms**0.5)

    def node(self, kind, *inputs, results=1, **attributes):
        """An input is a tensor, a name or a constant. Gives the result's name, or a list."""
        outputs = [self.fresh() for _ in range(results)]
        self.nodes.append(helper.make_node(kind, map(self.name, inputs), outputs, **attributes))
        return outputs[0] if results == 1 else outputs

    def name(self, x):
        if isinstance(x, Tensor | str):
            return x if isinstance(x, str) else x.name
        self.weights.append(numpy_helper.from_array(np.asarray(x), self.fresh()))
        return self.weights[-1].name

    def grow(self):
        """Add a layer, most often on the latest tensor. One that does not suit it gives None."""
        layers = LAYERS + (CONTROL if self.depth < MOST_DEPTH else [])
        while True:
            x = self.tensors[-1] if self.chance(0.7) else self.pick(self.tensors)
            if y := self.pick(layers)(self, x):
                self.tensors.append(y)
                return

    def partner(self, x, fits):
        """An earlier tensor whose shape fits, or failing that `x`."""
        return self.pick([y for y in self.tensors if y != x and fits(y.shape)] or [x])

    def body(self, inputs, build):
        """A graph inside a node, whose outputs `build` makes. It can read the tensors so far."""
        outer = self.nodes, self.tensors
        self.nodes, self.tensors, self.depth = [], list(self.tensors), self.depth + 1
        outputs = build()
        graph = helper.make_graph(self.nodes, self.fresh(), inputs, outputs)
        (self.nodes, self.tensors), self.depth = outer, self.depth - 1
        return graph

    def like(self, x):
        """A few layers on `x`, brought back to its shape. The result is bounded, for loops."""
        self.tensors.append(x)
        for _ in range(self.pick([1, 2])):
            self.grow()
        y = self.tensors[-1]
        if axes := [axis for axis in range(3) if y.shape[axis] != x.shape[axis]]:
            y = self.node("ReduceMean", y, axes)
        return self.node("Tanh", self.node("Add", x, y))


def resized(shape, axis, size):
    return (*shape[:axis], size, *shape[axis + 1 :])


def is_fixed(size):
    return size not in VARYING


def function(g, x):
    kind = g.pick(["Relu", "Tanh", "Sigmoid", "Neg", "Abs", "Erf", "Gelu", "Softplus", "HardSwish"])
    return Tensor(g.node(kind, x), x.shape)


def arithmetic(g, x):
    other = g.partner(x, lambda shape: all(shape[i] in (1, x.shape[i]) for i in range(3)))
    kind = g.pick(["Add", "Sub", "Mul", "Max", "Min"])
    if other == x:
        other = g.weight(*(n if is_fixed(n) and g.chance(0.7) else 1 for n in x.shape))
    return Tensor(g.node(kind, x, g.node("Tanh", other) if kind == "Mul" else other), x.shape)


def dense(g, x):
    if is_fixed(depth := x.shape[2]):
        width = g.pick(WIDTHS)
        y = g.node("MatMul", x, g.weight(depth, width, terms=depth))
        return Tensor(g.node("Add", y, g.weight(width)), resized(x.shape, 2, width))


def product(g, x):
    """Of two computed matrices, as in attention."""
    other = g.partner(x, lambda shape: shape[0] == x.shape[0] and x.shape[2] in shape[1:])
    if other.shape[1] != x.shape[2] or (other.shape[2] == x.shape[2] and g.chance(0.5)):
        other = transpose(g, other, (0, 2, 1))
    left, right = (g.node("Softmax", x), other) if g.chance(0.4) else (x, g.node("Tanh", other))
    y = g.node("Mul", g.node("MatMul", left, right), QUARTER)
    return Tensor(y, resized(x.shape, 2, other.shape[2]))


def convolution(g, x):
    if is_fixed(depth := x.shape[2]):
        width, size = g.pick(WIDTHS), g.pick([1, 2, 3, 5])
        before = g.pick(range(size))
        weights = g.weight(width, depth, size, terms=depth * size), g.weight(width)
        image = transpose(g, x, (0, 2, 1))
        y = g.node("Conv", image, *weights, pads=[before, size - 1 - before])
        return transpose(g, Tensor(y, resized(image.shape, 1, width)), (0, 2, 1))


def pool(g, x):
    kind = g.pick(["MaxPool", "AveragePool"])
    return Tensor(g.node(kind, x, kernel_shape=[3], pads=[1, 1]), x.shape)


def transpose(g, x, order=None):
    order = order or g.rng.permutation(3).tolist()
    return Tensor(g.node("Transpose", x, perm=order), tuple(x.shape[axis] for axis in order))


def reduction(g, x):
    kind, axis = g.pick(["ReduceMean", "ReduceMax", "ReduceMin"]), g.pick(range(3))
    return Tensor(g.node(kind, x, [axis]), resized(x.shape, axis, 1))


def softmax(g, x):
    return Tensor(g.node(g.pick(["Softmax", "LogSoftmax"]), x, axis=g.pick(range(3))), x.shape)


def normalization(g, x):
    if is_fixed(width := x.shape[2]):
        y = g.node("LayerNormalization", x, g.weight(width), g.weight(width), epsilon=0.1)
        return Tensor(y, x.shape)


def concatenation(g, x):
    if is_fixed(size := x.shape[axis := g.pick(range(3))]) and size < 32:
        rest = resized(x.shape, axis, 0)
        other = g.partner(x, lambda s: is_fixed(s[axis]) and resized(s, axis, 0) == rest)
        shape = resized(x.shape, axis, size + other.shape[axis])
        return Tensor(g.node("Concat", x, other, axis=axis), shape)


def movement(g, x):
    """A reversal, a shift by one place, or the last entry."""
    axis, end = g.pick(range(3)), 2**62
    match g.pick(["reverse", "shift", "last"]):
        case "reverse":
            return Tensor(g.node("Slice", x, [-1], [-end], [axis], [-1]), x.shape)
        case "shift":
            padded = g.node("Pad", x, [1, 0], "", [axis])
            return Tensor(g.node("Slice", padded, [0], [-1], [axis]), x.shape)
    return Tensor(g.node("Gather", x, [-1], axis=axis), resized(x.shape, axis, 1))


def flattened(g, x):
    """A function of the rows, between reshapes by sizes that are read at run time."""
    rows = g.node("Softmax", g.node("Flatten", x, axis=g.pick([1, 2])))
    return Tensor(g.node("Reshape", rows, g.node("Shape", x)), x.shape)


def recurrent(g, x):
    """Along the second axis. It gives every step, or a last state."""
    if not is_fixed(depth := x.shape[2]):
        return None
    kind, gates = g.pick([("RNN", 1), ("GRU", 3), ("LSTM", 4)])
    direction, sides = g.pick([("forward", 1), ("reverse", 1), ("bidirectional", 2)])
    width = g.pick(WIDTHS[:5])
    weights = [g.weight(sides, gates * width, n, terms=4 * n) for n in (depth, width)]
    weights.append(g.weight(sides, 2 * gates * width, terms=4))
    settings = {"linear_before_reset": g.pick([0, 1])} if kind == "GRU" else {}
    settings |= {"direction": direction, "hidden_size": width}
    steps, *states = g.node(
        kind, transpose(g, x, (1, 0, 2)), *weights, results=2 + (kind == "LSTM"), **settings
    )
    if g.chance(0.5):
        last = Tensor(g.pick(states), (sides, x.shape[0], width))
        return attending(g, last, x) if g.chance(0.5) else transpose(g, last, (1, 0, 2))
    y = g.node("Reshape", g.node("Transpose", steps, perm=[2, 0, 1, 3]), [0, 0, -1])
    return Tensor(y, resized(x.shape, 2, sides * width))


def attending(g, state, x):
    """A state times keys that are computed from `x`, as in a decoder."""
    depth, width = x.shape[2], state.shape[2]
    means = g.node("ReduceMean", x, [0], keepdims=0)
    keys = g.node("MatMul", means, g.weight(depth, width, terms=depth))
    rows = g.node("Squeeze", state, [0]) if state.shape[0] == 1 else g.node("Gather", state, 0)
    y = g.node("Unsqueeze", g.node("MatMul", rows, g.node("Transpose", keys)), [1])
    return Tensor(y, (x.shape[0], 1, x.shape[1]))


def branch(g, x):
    """On an input, on the sign of an input's element, or on a size."""
    match g.pick(["flag", "data", "size"]):
        case "data":
            first = g.node("Gather", g.node("Reshape", "x", [-1]), 0)
            test = g.node("Greater", first, np.float32(0))
        case "size":
            test = g.node("Greater", g.node("Gather", g.node("Shape", x), g.pick(range(3))), 2)
        case _:
            test = "flag"
    then, otherwise = (g.body([], lambda: [declare(g.like(x))]) for _ in range(2))
    return Tensor(g.node("If", test, then_branch=then, else_branch=otherwise), x.shape)


def loop(g, x):
    """For as many turns as an input says, which may be none, or as the batch has entries."""
    turn, going, state = g.fresh(), g.fresh(), Tensor(g.fresh(), x.shape)
    inputs = [declare(turn, (), TensorProto.INT64), declare(going, (), TensorProto.BOOL)]

    def build():
        step = g.node("Mul", g.node("Cast", turn, to=TensorProto.FLOAT), QUARTER)
        moved = Tensor(g.node("Sub", g.node("Mul", state, QUARTER), step), x.shape)
        return [declare(g.node("Identity", going), (), TensorProto.BOOL), declare(g.like(moved))]

    count = "turns" if g.chance(0.6) else g.node("Gather", g.node("Shape", "x"), 0)
    body = g.body([*inputs, declare(state.name)], build)
    return Tensor(g.node("Loop", count, True, x, body=body), x.shape)


def scan(g, x):
    """A running blend along one axis."""
    axis, state, row = g.pick(range(3)), g.fresh(), g.fresh()

    def build():
        y = g.node("Tanh", g.node("Add", g.node("Mul", state, QUARTER), row))
        return [declare(y, MATRIX), declare(g.node("Neg", y), MATRIX)]

    start = g.node("ReduceMean", x, [axis], keepdims=0)
    settings = {"scan_input_axes": [axis], "scan_output_axes": [axis], "num_scan_inputs": 1}
    settings |= {"scan_input_directions": [g.pick([0, 1])]}
    body = g.body([declare(state, MATRIX), declare(row, MATRIX)], build)
    return Tensor(g.node("Scan", start, x, results=2, body=body, **settings)[1], x.shape)


QUARTER = np.float32(0.25)
MATRIX = (None, None)  # ONNX Runtime wants the rank of a Scan body's tensors
LAYERS = [function, arithmetic, arithmetic, dense, product, product, convolution, pool, transpose]
LAYERS += [reduction, softmax, normalization, concatenation, movement, flattened]
LAYERS += [recurrent, recurrent]
CONTROL = [branch, branch, loop, scan]
