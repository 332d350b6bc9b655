"""Elementwise arithmetic, comparisons and logic of several tensors."""

import operator
from collections.abc import Callable
from functools import reduce

import numpy as np

from ferrule import ops
from ferrule.formats.common import formulas, picks
from ferrule.formats.tflite import fixed_math
from ferrule.formats.tflite.rounding import (
    activate,
    fixed_point,
    power_of_two,
    requantize,
    rescale_by,
    store,
)
from ferrule.formats.tflite.table import on_reals, on_stored, on_tensors
from ferrule.formats.tflite.tensors import Spec, Tensor
from ferrule.graph import Value

Binary = Callable[[Value, Value], Value]


def _mul(a: Value, b: Value) -> Value:
    return a & b if a.dtype.kind == "b" else a * b


def _floor_div(a: Value, b: Value) -> Value:
    """LiteRT divides floats in float64, where a quotient just below a whole number stays there."""
    if a.dtype == b.dtype == np.float32:
        return ops.as_type(ops.floor(ops.cast(a, np.float64) / ops.cast(b, np.float64)), a.dtype)
    return formulas.floor_div(a, b)


def _register(name: str, function: Binary) -> None:
    @on_reals(name, hints=["pot_scale_int16"])
    def binary(a: Value, b: Value, *, fused_activation_function: int = 0) -> Value:
        return activate(function(a, b), fused_activation_function)


def _register_comparison(name: str, compare: Binary) -> None:
    on_reals(name)(lambda a, b: compare(a, b))

    def rounded(x: Tensor) -> Value:
        """8-bit tensors are compared in steps of 1/256."""
        return requantize(x.centered() << 8, x.scale) if x.dtype.itemsize == 1 else x.real()

    on_tensors(name)(lambda a, b: compare(rounded(a), rounded(b)))


FUNCTIONS: dict[str, Binary] = {
    "ADD": operator.add,
    "ATAN2": ops.atan2,
    "BITWISE_XOR": operator.xor,
    "DIV": lambda a, b: a / formulas.divisor(b),
    "FLOOR_DIV": _floor_div,
    "FLOOR_MOD": formulas.floor_mod,
    "LOGICAL_AND": operator.and_,
    "LOGICAL_OR": operator.or_,
    "MUL": _mul,
    "POW": ops.power,
    "RIGHT_SHIFT": lambda a, b: a >> ops.clip(b, 0, 8 * a.dtype.itemsize - 1),
    "SQUARED_DIFFERENCE": formulas.squared_difference,
    "SUB": operator.sub,
}
COMPARISONS: dict[str, Binary] = {
    "EQUAL": ops.equal,
    "GREATER": operator.gt,
    "GREATER_EQUAL": operator.ge,
    "LESS": operator.lt,
    "LESS_EQUAL": operator.le,
    "NOT_EQUAL": lambda a, b: ~ops.equal(a, b),
}
for _name, _function in FUNCTIONS.items():
    _register(_name, _function)
for _name, _function in COMPARISONS.items():
    _register_comparison(_name, _function)

on_reals("ADD_N")(lambda *xs: reduce(operator.add, xs))
on_stored("MAXIMUM")(lambda a, b: ops.maximum(a, b))
on_stored("MINIMUM")(lambda a, b: ops.minimum(a, b))


on_stored("SELECT")(picks.select)


@on_stored("SELECT_V2")
def select_v2(condition: Value, a: Value, b: Value) -> Value:
    return ops.where(condition, a, b)


def _aligned(a: Tensor, b: Tensor, shift: int) -> tuple[Value, Value, float]:
    """Both tensors in one finer scale, and that scale."""
    twice = 2 * max(a.scale, b.scale)
    first, second = (requantize(x.centered() << shift, x.scale / twice) for x in (a, b))
    return first, second, twice / 2**shift


def _shifts_to(out: Spec, a: Tensor, b: Tensor) -> list[int] | None:
    """The right shifts that bring two tensors to the output's scale, if one needs none."""
    powers = [power_of_two(x.scale) for x in (out, a, b)]
    known = [power for power in powers if power is not None]
    shifts = [known[0] - power for power in known[1:]]
    return shifts if len(shifts) == 2 and min(shifts) == 0 and max(shifts) < 32 else None


def _register_sum(name: str) -> None:
    @on_tensors(name)
    def quantized(
        a: Tensor,
        b: Tensor,
        *,
        out: Spec,
        fused_activation_function: int = 0,
        pot_scale_int16: bool = False,
    ) -> Value:
        if out.dtype == np.int16 and pot_scale_int16 and (shifts := _shifts_to(out, a, b)):
            terms = (ops.round_shift(x.centered(), n) for x, n in zip((a, b), shifts, strict=True))
            return store(FUNCTIONS[name](*terms), out, fused_activation_function)
        first, second, scale = _aligned(a, b, 20 if a.dtype.itemsize == 1 else 15)
        steps = requantize(FUNCTIONS[name](first, second), scale / out.scale)
        return store(steps, out, fused_activation_function)


_register_sum("ADD")
_register_sum("SUB")


@on_tensors("MUL")
def quantized_mul(a: Tensor, b: Tensor, *, out: Spec, fused_activation_function: int = 0) -> Value:
    steps = requantize(a.centered() * b.centered(), a.scale * b.scale / out.scale)
    return store(steps, out, fused_activation_function)


@on_tensors("SQUARED_DIFFERENCE")
def quantized_squared_difference(a: Tensor, b: Tensor, *, out: Spec) -> Value:
    first, second, scale = _aligned(a, b, 7 if a.dtype.itemsize == 1 else 0)
    return store(
        requantize(formulas.squared_difference(first, second), scale * scale / out.scale), out
    )


@on_tensors("DIV")
def quantized_div(a: Tensor, b: Tensor, *, out: Spec, fused_activation_function: int = 0) -> Value:
    top, bottom = a.centered(), formulas.checked_nonzero(b.centered())
    top = ops.where(bottom < 0, -top, top)
    inverse, magnitude = fixed_math.reciprocal(abs(bottom))
    room = ops.leading_zeros(ops.where(top < 0, ~top, top)) - 1
    q, exponent = map(int, fixed_point(a.scale / (b.scale * out.scale)))
    steps = rescale_by(ops.high_mul(top << room, inverse), q, exponent - magnitude - room)
    return store(steps, out, fused_activation_function)
