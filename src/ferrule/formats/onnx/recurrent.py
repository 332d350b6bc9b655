"""RNN, GRU and LSTM: the input is projected once, and only the recurrence runs in a scan.

A scan rounds its states, so float16 layers are widened to float32 as a whole.
"""

import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from ferrule import ops
from ferrule.errors import FerruleError
from ferrule.formats.common import formulas
from ferrule.formats.onnx import activations as standard
from ferrule.formats.onnx.registry import Floats, Strings, expect_one_of, importer
from ferrule.graph import Dim, Value
from ferrule.ops.halves import widened

Activation = Callable[[Value], Value]
# Given a direction, a step's projected input and the states, a cell gives the next states.
Cell = Callable[[int, Value, list[Value]], list[Value]]
LSTM_ACTIVATIONS = ("Sigmoid", "Tanh", "Tanh")


def affine(x: Value, alpha: float = 1.0, beta: float = 0.0) -> Value:
    return x * alpha + beta


def scaled_tanh(x: Value, alpha: float = 1.0, beta: float = 1.0) -> Value:
    return ops.tanh(x * beta) * alpha


ACTIVATIONS: dict[str, Callable[..., Value]] = {
    "relu": standard.relu,
    "tanh": ops.tanh,
    "sigmoid": standard.sigmoid,
    "affine": affine,
    "leakyrelu": formulas.leaky_relu,
    "thresholdedrelu": standard.thresholded_relu,
    "scaledtanh": scaled_tanh,
    "hardsigmoid": standard.hard_sigmoid,
    "elu": formulas.elu,
    "softsign": formulas.softsign,
    "softplus": formulas.softplus,
}


def bind_activations(names: Strings, alphas: Floats, betas: Floats) -> list[Activation]:
    """Each function that has an alpha or a beta takes the next one of the list."""
    unused = {"alpha": list(alphas), "beta": list(betas)}
    bound: list[Activation] = []
    for name in names:
        if (function := ACTIVATIONS.get(name.lower())) is None:
            raise FerruleError(f"the activation {name!r} is unknown")
        taken = [key for key in inspect.signature(function).parameters if unused.get(key)]
        bound.append(partial(function, **{key: unused[key].pop(0) for key in taken}))
    return bound


@dataclass(frozen=True)
class Layer:
    """What the three operators share. Weights have one entry for each direction."""

    w: Value
    r: Value
    b: Value | None
    gates: int
    direction: str
    layout: int
    clip: float | None

    @property
    def directions(self) -> int:
        return 2 if self.direction == "bidirectional" else 1

    @property
    def hidden(self) -> Dim:
        return self.r.shape[-1]

    def check(self, x: Value, hidden_size: int | None) -> None:
        expect_one_of("direction", self.direction, "forward", "reverse", "bidirectional")
        ops.expect(x.rank == self.r.rank == 3, "its input and weights must have three axes")
        count, rows = self.directions, self.gates * self.hidden
        fits = self.w.shape == (count, rows, x.shape[2]) and self.r.shape[:2] == (count, rows)
        fits = fits and (self.b is None or self.b.shape == (count, 2 * rows))
        ops.expect(fits and hidden_size in (None, self.hidden), "its weights do not fit its sizes")

    def functions(
        self, names: Strings, defaults: Strings, alphas: Floats, betas: Floats
    ) -> list[list[Activation]]:
        """The activations of each direction."""
        count = len(defaults)
        bound = bind_activations(names or [*defaults] * self.directions, alphas, betas)
        ops.expect(len(bound) >= count * self.directions, f"it has only {len(bound)} activations")
        return [bound[i : i + count] for i in range(0, count * self.directions, count)]

    def clipped(self, x: Value) -> Value:
        return x if self.clip is None else ops.clip(x, -self.clip, self.clip)

    def biases(self, d: int) -> list[Value]:
        """Those of the input and of the recurrence."""
        rows, dtype = self.gates * self.hidden, np.promote_types(self.w.dtype, np.float32)
        both = ops.full([2 * rows], 0, dtype) if self.b is None else entry(self.b, d)
        return ops.split(widened(both), 0, [rows, rows])

    def recurrence(self, d: int) -> Value:
        return ops.transpose(entry(self.r, d), [1, 0])

    def project(self, d: int, steps: Value) -> Value:
        return ops.matmul(steps, ops.transpose(entry(self.w, d), [1, 0]))

    def recur(self, d: int, h: Value) -> Value:
        return ops.matmul(h, self.recurrence(d))

    def parts(self, x: Value, count: int) -> list[Value]:
        return ops.split(x, -1, [self.hidden] * count)

    def run(
        self,
        cell: Cell,
        x: Value,
        lengths: Value | None,
        firsts: Sequence[Value | None],
        bias: Callable[[Value, Value], Value] = Value.__add__,
    ) -> list[Value]:
        """All the outputs, then each last state. `bias` gives what joins the projection."""
        steps = widened(ops.move_axis(x, 1, 0) if self.layout else x)
        shape = (self.directions, steps.shape[1], self.hidden)
        starts = [self._start(first, shape, steps) for first in firsts]
        results = []
        for d in range(self.directions):
            projected = self.project(d, steps) + bias(*self.biases(d))
            order = -1 if d or self.direction == "reverse" else 1
            states = [entry(start, d) for start in starts]
            results.append(_sweep(partial(cell, d), projected, lengths, states, order))
        outputs, *lasts = (ops.stack(parts, -3) for parts in zip(*results, strict=True))
        outputs_and_lasts = [ops.as_type(y, x.dtype) for y in (outputs, *lasts)]
        return [ops.move_axis(y, -2, 0) if self.layout else y for y in outputs_and_lasts]

    def _start(self, first: Value | None, shape: tuple[Dim, ...], steps: Value) -> Value:
        if first is None:
            return ops.full(shape, 0, steps.dtype)
        first = ops.move_axis(first, 1, 0) if self.layout else first
        ops.expect(first.shape == shape, f"a first state of {list(first.shape)}, not {list(shape)}")
        return first


def entry(x: Value, index: int) -> Value:
    return widened(ops.squeeze(ops.narrow(x, 0, index, 1), 0))


def _sweep(
    cell: Callable[[Value, list[Value]], list[Value]],
    projected: Value,
    lengths: Value | None,
    states: list[Value],
    order: int,
) -> list[Value]:
    """Past the end of a sequence, its states stand still and its outputs are zero."""

    def step(old: list[Value], entries: list[Value]) -> tuple[list[Value], list[Value]]:
        new = cell(entries[0], old)
        if lengths is None:
            return new, new[:1]
        live = entries[1] < ops.reshape(ops.cast(lengths, np.int64), [projected.shape[1], 1])
        kept = [ops.where(live, a, b) for a, b in zip(new, old, strict=True)]
        return kept, [ops.where(live, new[0], 0)]

    sequences = [projected] if lengths is None else [projected, ops.iota(projected.shape[0])]
    ordered = [ops.slice_axis(x, 0, None, None, order) for x in sequences]
    lasts, (outputs,) = ops.scan(step, states, ordered)
    return [ops.slice_axis(outputs, 0, None, None, order), *lasts]


@importer("RNN", since=7)
def rnn(
    x: Value,
    w: Value,
    r: Value,
    b: Value | None,
    lengths: Value | None,
    first_h: Value | None,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: Strings = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
) -> list[Value]:
    layer = Layer(w, r, b, 1, direction, layout, clip)
    layer.check(x, hidden_size)
    functions = layer.functions(activations, ["Tanh"], activation_alpha, activation_beta)

    def cell(d: int, projected: Value, states: list[Value]) -> list[Value]:
        (f,), (h,) = functions[d], states
        return [f(layer.clipped(layer.recur(d, h) + projected))]

    return layer.run(cell, x, lengths, [first_h])


@importer("GRU", since=7)
def gru(
    x: Value,
    w: Value,
    r: Value,
    b: Value | None,
    lengths: Value | None,
    first_h: Value | None,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: Strings = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    layout: int = 0,
    linear_before_reset: int = 0,
) -> list[Value]:
    layer = Layer(w, r, b, 3, direction, layout, clip)
    layer.check(x, hidden_size)
    functions = layer.functions(activations, ["Sigmoid", "Tanh"], activation_alpha, activation_beta)
    sizes = [2 * layer.hidden, layer.hidden]  # the two gates, and the candidate

    def cell(d: int, projected: Value, states: list[Value]) -> list[Value]:
        (f, g), (h,) = functions[d], states
        gates, candidate = ops.split(projected, -1, sizes)
        if linear_before_reset:
            both = layer.recur(d, h) + layer.biases(d)[1]
            more_gates, memory = ops.split(both, -1, sizes)
            update, reset = layer.parts(f(layer.clipped(gates + more_gates)), 2)
            candidate += reset * memory
        else:
            to_gates, to_candidate = ops.split(layer.recurrence(d), -1, sizes)
            update, reset = layer.parts(f(layer.clipped(ops.matmul(h, to_gates) + gates)), 2)
            candidate += ops.matmul(reset * h, to_candidate)
        return [(1 - update) * g(layer.clipped(candidate)) + update * h]

    return layer.run(cell, x, lengths, [first_h], lambda a, b: a if linear_before_reset else a + b)


@importer("LSTM", since=7)
def lstm(
    x: Value,
    w: Value,
    r: Value,
    b: Value | None,
    lengths: Value | None,
    first_h: Value | None,
    first_c: Value | None,
    peepholes: Value | None,
    *,
    activation_alpha: Floats = (),
    activation_beta: Floats = (),
    activations: Strings = (),
    clip: float | None = None,
    direction: str = "forward",
    hidden_size: int | None = None,
    input_forget: int = 0,
    layout: int = 0,
) -> list[Value]:
    layer = Layer(w, r, b, 4, direction, layout, clip)
    layer.check(x, hidden_size)
    functions = layer.functions(activations, LSTM_ACTIVATIONS, activation_alpha, activation_beta)
    cell = lstm_cell(layer, functions, peepholes, input_forget)
    return layer.run(cell, x, lengths, [first_h, first_c])


def lstm_cell(
    layer: Layer, functions: list[list[Activation]], peepholes: Value | None, input_forget: int
) -> Cell:
    def cell(d: int, projected: Value, states: list[Value]) -> list[Value]:
        (f, g, squash), (h, c) = functions[d], states
        sums = layer.parts(layer.recur(d, h) + projected, 4)

        def gate(index: int, c: Value) -> Value:
            """The input, output or forget gate: 0, 1 or 2."""
            if peepholes is None:
                return f(layer.clipped(sums[index]))
            return f(layer.clipped(sums[index] + layer.parts(entry(peepholes, d), 3)[index] * c))

        admit = gate(0, c)
        c = (1 - admit if input_forget else gate(2, c)) * c + admit * g(layer.clipped(sums[3]))
        return [gate(1, c) * squash(c), c]

    return cell
