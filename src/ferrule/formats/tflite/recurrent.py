"""RNN and SVDF layers, and the loop over time. State lives in variable tensors."""

from collections.abc import Callable, Sequence

from ferrule import ops
from ferrule.formats.tflite.layers import dense
from ferrule.formats.tflite.products import ProductKind
from ferrule.formats.tflite.rounding import activate, requantize, saturate, store
from ferrule.formats.tflite.table import on_tensors
from ferrule.formats.tflite.tensors import Spec, Tensor, expect_rank
from ferrule.graph import Value

TimeStep = Callable[[list[Value], Value], list[Value]]


def over_time(step: TimeStep, kept: Sequence[Tensor], x: Value, time_major: bool) -> list[Value]:
    """The first state after every step, and then the last states. A matrix is a single step."""

    def body(states: list[Value], entries: list[Value]) -> tuple[list[Value], list[Value]]:
        after = step(states, entries[0])
        return after, after[:1]

    time = 0 if time_major else 1
    batch = x.shape[1 - time if x.rank == 3 else 0]
    states = [ops.reshape(state.value, [batch, -1]) for state in kept]
    if x.rank == 2:
        states = step(states, x)
        y = states[0]
    else:
        expect_rank(x, 3)
        states, (y,) = ops.scan(body, states, [ops.move_axis(x, time, 0)])
        y = ops.move_axis(y, 0, time)
    return [y, *(ops.reshape(new, old.value.shape) for new, old in zip(states, kept, strict=True))]


@on_tensors("RNN", "UNIDIRECTIONAL_SEQUENCE_RNN", updates=[4])
def rnn(
    x: Tensor,
    weights: Tensor,
    recurrent: Tensor,
    bias: Tensor,
    state: Tensor,
    *,
    fused_activation_function: int,
    time_major: bool = False,
    asymmetric_quantize_inputs: bool = False,
) -> list[Value]:
    multiply = ProductKind(dense, asymmetric=asymmetric_quantize_inputs).real

    def step(states: list[Value], entry: Value) -> list[Value]:
        return [activate(entry + multiply(states[0], recurrent), fused_activation_function)]

    return over_time(step, [state], multiply(x.value, weights) + bias.value, time_major)


@on_tensors("SVDF", updates=[4])
def svdf(
    x: Tensor,
    features: Tensor,
    times: Tensor,
    bias: Tensor | None,
    state: Tensor,
    *,
    out: Spec,
    rank: int,
    fused_activation_function: int,
    asymmetric_quantize_inputs: bool = False,
) -> list[Value]:
    """Each filter remembers its last few outputs and weighs them. A unit sums `rank` filters."""
    expect_rank(x.value, 2)
    expect_rank(times.value, 2, "matrix of time weights")
    batch, (filters, length) = x.value.shape[0], times.value.shape
    if x.spec.is_quantized:
        ratio = x.scale * features.scale / state.scale
        newest = saturate(requantize(dense(x.centered(), features.centered()), ratio), state.spec)
    else:
        newest = ProductKind(dense, asymmetric=asymmetric_quantize_inputs).real(x.value, features)
    older = ops.narrow(ops.reshape(state.value, [batch, filters, length]), 2, 1, length - 1)
    memory = ops.concat([older, ops.unsqueeze(newest, 2)], 2)

    weights = times.centered() if x.spec.is_quantized else times.signed().real()
    terms = ops.as_type(memory, weights.dtype) * weights
    y = ops.reduce("add", ops.reshape(terms, [batch, filters // rank, rank * length]), 2)
    y = y + bias.value if bias else y
    if x.spec.is_quantized:  # the output's range does the work of the activation
        y = store(requantize(y, state.scale * times.scale / out.scale), out)
    else:
        y = activate(y, fused_activation_function)
    return [y, ops.reshape(memory, state.value.shape)]
