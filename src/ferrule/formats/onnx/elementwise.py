"""Arithmetic, comparison and logic."""

import functools
import math
import operator
from collections.abc import Callable

import numpy as np

from ferrule import ops
from ferrule.formats.common import formulas
from ferrule.formats.onnx.arguments import floating, scalar
from ferrule.formats.onnx.reductions import spelled_log_softmax
from ferrule.formats.onnx.registry import Items, expect_one_of, importer
from ferrule.graph import Value

LARGEST = float(np.finfo(np.float32).max)


def unary(name: str, function: Callable[[Value], Value]) -> None:
    def one(x: Value) -> Value:
        return function(x)

    importer(name)(one)


def binary(name: str, function: Callable[[Value, Value], Value]) -> None:
    def two(a: Value, b: Value) -> Value:
        return function(a, b)

    importer(name)(two)


def variadic(name: str, function: Callable[[Value, Value], Value]) -> None:
    def many(first: Value, *rest: Value) -> Value:
        return functools.reduce(function, rest, first)

    importer(name)(many)


def formula(name: str, function: Callable[[Value], Value]) -> None:
    """A function of floats whose steps might take integers too."""

    def one(x: Value) -> Value:
        ops.expect_kind(name, x, "f")
        return function(x)

    importer(name)(one)


unary("Abs", abs)
unary("Neg", operator.neg)
unary("Floor", ops.floor)
unary("Ceil", ops.ceil)
unary("Round", ops.round_even)
unary("Sqrt", ops.sqrt)
unary("Exp", ops.exp)
unary("Expm1", ops.expm1)
unary("Log", ops.log)
unary("Log1p", ops.log1p)
unary("Sin", ops.sin)
unary("Cos", ops.cos)
unary("Tanh", ops.tanh)
unary("Not", operator.invert)
unary("BitwiseNot", operator.invert)
unary("Erf", lambda x: ops.as_type(ops.erf(floating(x)), x.dtype))
unary("Reciprocal", lambda x: 1 / x)
unary("IsNaN", lambda x: ~ops.equal(x, x))
unary("Sign", lambda x: formulas.with_sign(ops.as_value(1, x.dtype), x))

formula("Tan", formulas.tan)
formula("Atan", formulas.atan)
formula("Asin", formulas.asin)
formula("Acos", formulas.acos)
formula("Sinh", formulas.sinh)
formula("Cosh", formulas.cosh)
formula("Asinh", formulas.asinh)
formula("Acosh", formulas.acosh)
formula("Atanh", formulas.atanh)

binary("Add", operator.add)
binary("Mul", operator.mul)
binary("Div", operator.truediv)
binary("Equal", ops.equal)
binary("Less", operator.lt)
binary("LessOrEqual", operator.le)
binary("Greater", operator.gt)
binary("GreaterOrEqual", operator.ge)
binary("And", operator.and_)
binary("Or", operator.or_)
binary("Xor", operator.xor)
binary("BitwiseAnd", operator.and_)
binary("BitwiseOr", operator.or_)
binary("BitwiseXor", operator.xor)

variadic("Sum", operator.add)
variadic("Max", ops.maximum)
variadic("Min", ops.minimum)


@importer("Sub")
def subtract(a: Value, b: Value) -> Value:
    spelled = spelled_log_softmax(a, b)
    return a - b if spelled is None else spelled


@importer("Mean")
def mean(first: Value, *rest: Value) -> Value:
    return functools.reduce(operator.add, rest, first) / (1 + len(rest))


@importer("Pow")
def power(x: Value, y: Value) -> Value:
    exponent = ops.scalar_of(y)
    if exponent in (2, 3):  # as norms and GELU are exported
        base = ops.with_rank(x, y.rank)
        return base * base if exponent == 2 else base * base * base
    if x.dtype == y.dtype:
        return ops.power(x, y)
    if x.dtype.kind == "f" and y.dtype.kind != "f":
        return ops.as_type(_whole_power(x, y), x.dtype)
    wide = np.result_type(floating(x).dtype, y.dtype) if y.dtype.kind == "f" else np.int64
    return ops.as_type(ops.power(ops.cast(x, wide), ops.cast(y, wide)), x.dtype)


def _whole_power(x: Value, n: Value) -> Value:
    """A float rounds a large odd exponent to an even one, so its last bit is taken apart."""
    if n.data is not None and (abs(n.data.astype(float)) <= 2**24).all():
        return ops.power(x, ops.as_type(n, x.dtype))
    base, odd = ops.cast(x, np.float64), ops.rem(n, 2)
    last = ops.where(ops.equal(odd, 0), 1, ops.where(odd > 0, base, 1 / base))
    return ops.power(base, ops.cast(n - odd, np.float64)) * last


@importer("Mod")
def mod(a: Value, b: Value, *, fmod: int = 0) -> Value:
    of_sizes = a.sizes is not None or b.sizes is not None
    rest = a - a / b * b if of_sizes else ops.rem(a, b)  # a quotient keeps sizes symbolic
    if fmod or a.dtype.kind == "u":
        return rest
    opposed = ops.where(b < 0, -rest, rest) < 0
    return ops.where(opposed, rest + b, ops.where(b < 0, -abs(rest), abs(rest)))


@importer("BitShift")
def bit_shift(x: Value, y: Value, *, direction: str) -> Value:
    expect_one_of("direction", direction, "LEFT", "RIGHT")
    return x << y if direction == "LEFT" else x >> y


@importer("IsInf")
def is_inf(x: Value, *, detect_negative: int = 1, detect_positive: int = 1) -> Value:
    ops.expect_kind("IsInf", x, "f")
    negative, positive = ops.equal(x, -math.inf), ops.equal(x, math.inf)
    return (negative & bool(detect_negative)) | (positive & bool(detect_positive))


@importer("Where")
def where(condition: Value, x: Value, y: Value) -> Value:
    return ops.where(condition, x, y)


@importer("Clip")
def clip_by_attributes(x: Value, *, min: float = -LARGEST, max: float = LARGEST) -> Value:
    ops.expect_kind("Clip", x, "f")
    return ops.clip(x, min, max)


@importer("Clip", since=11)
def clip(x: Value, low: Value | None, high: Value | None) -> Value:
    """A bound that is left out is the largest finite number, so it still clips an infinity."""
    limit = float(np.finfo(np.promote_types(x.dtype, "f4")).max) if x.dtype.kind == "f" else None
    least = (limit and -limit) if low is None else scalar(low)
    return ops.clip(x, least, limit if high is None else scalar(high))


@importer("Identity")
def identity(x: Value | Items) -> Value | Items:
    return x
