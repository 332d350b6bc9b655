"""Arithmetic, comparison, logic, activations and casts."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from ferrule import ops
from ferrule.formats.common import bits, formulas, picks
from ferrule.formats.tensorflow.items import Complex
from ferrule.formats.tensorflow.registry import importer, on_complex
from ferrule.formats.tensorflow.tensors import TypeName, cast_to, declared_dtype, dtype_of
from ferrule.graph import Value


def unary(names: str, function: Callable[[Value], Value], **traits: Any) -> None:
    @importer(*names.split(), **traits)
    def one(x: Value) -> Value:
        return function(x)


def binary(names: str, function: Callable[[Value, Value], Value], **traits: Any) -> None:
    @importer(*names.split(), **traits)
    def two(x: Value, y: Value) -> Value:
        return function(x, y)


def formula(name: str, function: Callable[[Value], Value]) -> None:
    """A function of floats whose steps might take integers too."""

    @importer(name)
    def one(x: Value) -> Value:
        ops.expect_kind(name, x, "f")
        return function(x)


def rounding(names: str, function: Callable[[Value], Value]) -> None:
    unary(names, lambda x: function(x) if x.dtype.kind == "f" else x)


def unless_zero(x: Value, result: Value) -> Value:
    return ops.where(ops.equal(x, 0), 0, result)


def shift_count(x: Value, count: Value) -> Value:
    return ops.clip(count, 0, 8 * x.dtype.itemsize - 1)


def truncate_div(x: Value, y: Value) -> Value:
    quotient = x / formulas.divisor(y)
    return (
        formulas.with_sign(ops.floor(abs(quotient)), quotient) if x.dtype.kind == "f" else quotient
    )


def power(x: Value, y: Value) -> Value:
    if (exponent := ops.scalar_of(y)) in (2, 3):  # as norms and GELU are written
        base = ops.with_rank(x, y.rank)
        return base * base if exponent == 2 else base * base * base
    if y.dtype.kind == "i":
        y = ops.check(y, y >= 0, "integers cannot be raised to a negative power")
    return ops.power(x, y)


unary("Abs", abs)
unary("Neg", operator.neg)
unary("Sqrt", ops.sqrt)
unary("Rsqrt", ops.rsqrt)
unary("Square", lambda x: x * x)
unary("Reciprocal Inv", lambda x: 1 / formulas.divisor(x))
unary("Exp", ops.exp)
unary("Expm1", ops.expm1)
unary("Log", ops.log)
unary("Log1p", ops.log1p)
unary("Sin", ops.sin)
unary("Cos", ops.cos)
unary("Tanh", ops.tanh)
unary("Erf", ops.erf)
unary("Sigmoid", ops.sigmoid)
unary("Relu", lambda x: ops.maximum(x, 0))
unary("Relu6", lambda x: ops.clip(x, 0, 6))
unary("Elu", formulas.elu)
unary("Selu", formulas.selu)
unary("Softplus", formulas.softplus)
unary("Softsign", formulas.softsign)
unary("Sign", lambda x: formulas.with_sign(ops.as_value(1, x.dtype), x))
unary("Invert", operator.invert)
unary("LogicalNot", operator.invert, gives="bool")
unary("IsNan", lambda x: ~ops.equal(x, x), gives="bool")
unary("IsInf", lambda x: ops.equal(abs(x), math.inf), gives="bool")
unary("IsFinite", lambda x: abs(x) < math.inf, gives="bool")

rounding("Floor", ops.floor)
rounding("Ceil", ops.ceil)
rounding("Round Rint", ops.round_even)

for _name in ("Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh"):
    formula(_name, getattr(formulas, _name.lower()))

binary("Add AddV2", operator.add)
binary("Sub", operator.sub)
binary("Mul", operator.mul)
binary("Div RealDiv", lambda x, y: x / formulas.divisor(y))
binary("TruncateDiv", truncate_div)
binary("FloorDiv", formulas.floor_div)
binary("Mod TruncateMod", lambda x, y: ops.rem(x, formulas.divisor(y)))
binary("FloorMod", formulas.floor_mod)
binary("Pow", power)
binary("Maximum", ops.maximum)
binary("Minimum", ops.minimum)
binary("Atan2", ops.atan2)
binary("SquaredDifference", formulas.squared_difference)
binary("DivNoNan", lambda x, y: unless_zero(y, x / y))
binary("MulNoNan", lambda x, y: unless_zero(y, x * y))
binary("Xdivy", lambda x, y: unless_zero(x, x / y))
binary("Xlogy", lambda x, y: unless_zero(x, x * ops.log(y)))
binary("Xlog1py", lambda x, y: unless_zero(x, x * ops.log1p(y)))
binary("BitwiseAnd", operator.and_)
binary("BitwiseOr", operator.or_)
binary("BitwiseXor", operator.xor)
binary("LeftShift", lambda x, y: x << shift_count(x, y))
binary("RightShift", lambda x, y: x >> shift_count(x, y))
binary("LogicalAnd", operator.and_, gives="bool")
binary("LogicalOr", operator.or_, gives="bool")
binary("Less", operator.lt, gives="bool")
binary("LessEqual", operator.le, gives="bool")
binary("Greater", operator.gt, gives="bool")
binary("GreaterEqual", operator.ge, gives="bool")


@importer("Equal", gives="bool")
def equal(x: Value, y: Value, *, incompatible_shape_error: bool = True) -> Value:
    pairs = zip(reversed(x.shape), reversed(y.shape), strict=False)
    if incompatible_shape_error or all(a == b or a == 1 or b == 1 for a, b in pairs):
        return ops.equal(x, y)
    return ops.as_value(False, bool)


@importer("NotEqual", gives="bool")
def not_equal(x: Value, y: Value, *, incompatible_shape_error: bool = True) -> Value:
    return ~equal(x, y, incompatible_shape_error=incompatible_shape_error)


@importer("AddN")
@importer("AccumulateNV2", hints=["shape"])
def add_n(first: Value, *rest: Value) -> Value:
    return functools.reduce(operator.add, rest, first)


@importer("LeakyRelu")
def leaky_relu(x: Value, *, alpha: float = 0.2) -> Value:
    return formulas.leaky_relu(x, alpha=alpha)


@importer("ClipByValue")
def clip(x: Value, low: Value, high: Value) -> Value:
    return ops.maximum(ops.minimum(x, high), low)


importer("Select")(picks.select)


@importer("SelectV2")
def select(condition: Value, x: Value, y: Value) -> Value:
    return ops.where(condition, x, y)


@importer("CheckNumerics", hints=["message"])
def check_numerics(x: Value) -> Value:
    return ops.check(x, abs(x) < math.inf, "a value is NaN or infinite")


@importer("Bitcast", gives="type")
def bitcast(x: Value, *, type: TypeName, T: TypeName | None = None) -> Value:
    return bits.bitcast(x, declared_dtype(T) if T else x.dtype, declared_dtype(type))


@importer("Cast", gives="DstT")
def cast(x: Value, *, DstT: TypeName, Truncate: bool = False) -> Value | Complex:
    dtype = declared_dtype(DstT)
    narrows = x.dtype.kind == dtype_of(DstT).kind == "f" and dtype.itemsize < x.dtype.itemsize
    ops.expect(not (Truncate and narrows), "a cast that truncates floats is not supported")
    if dtype.kind != "c":
        return cast_to(x, DstT)
    part = np.finfo(dtype).dtype
    return Complex(ops.cast(x, part), ops.full(x.shape, 0, part))


@on_complex("Cast")
def cast_complex(x: Complex, *, DstT: TypeName, Truncate: bool = False) -> Value | Complex:
    if (dtype := dtype_of(DstT)).kind != "c":
        return cast(x.real, DstT=DstT, Truncate=Truncate)
    return Complex(*(ops.cast(part, np.finfo(dtype).dtype) for part in x.parts))
