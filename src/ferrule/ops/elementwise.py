"""Primitives that compute each element from the elements at the same place.

Operands have one rank and broadcast. Every result is defined, so that machines agree: integers
wrap, integer division by zero gives zero, and `max` and `min` pass NaN on.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike

from ferrule.errors import FerruleError
from ferrule.graph import (
    Array,
    Dim,
    DType,
    Fusion,
    Halves,
    Node,
    Op,
    Operand,
    Sym,
    Type,
    Value,
    apply,
    constant,
    same,
)
from ferrule.graph.primitive import APPROXIMATION
from ferrule.ops import fixed_point
from ferrule.ops.checks import broadcast_shapes, common_dtype, expect, expect_kind
from ferrule.ops.views import with_rank

BOOL = np.dtype(bool)


class Definition(NamedTuple):
    reference: Callable[..., Any]
    kinds: str = "f"  # the families of types that it takes, in NumPy's letters
    folds_sizes: bool = False
    result: DType | None = None  # where that is not the operands' type
    error: int = 0  # the error bound in epsilons; 1 for arithmetic, so that kernels may use FMA
    formula: Callable[..., Value] | None = None  # the same in other functions, where ONNX lacks it


def _precise(
    function: Callable[..., Any], formula: Callable[..., Value] | None = None
) -> Definition:
    """A float function, computed in float64 and rounded once."""

    def reference(*xs: Array) -> Any:
        return function(*(x.astype(np.float64) for x in xs)).astype(xs[0].dtype)

    return Definition(reference, error=APPROXIMATION, formula=formula)


def _divide(a: Array, b: Array) -> Any:
    if a.dtype.kind == "f":
        return a / b
    quotient, opposed = a // b, ((a < 0) != (b < 0)) & (b != 0)
    # Asking whether a size divides exactly would record a guard, so ask only where it matters.
    return quotient + (opposed & (quotient * b != a)) if np.any(opposed) else quotient


def _power(a: Array, b: Array) -> Any:
    if a.dtype.kind == "f":  # `np.power` takes a root for 0.5, which is wrong at -inf and -0
        return np.float_power(a, b).astype(a.dtype)
    # A negative power truncates to zero unless the base is 1 or -1.
    return np.where((b < 0) & (abs(a) != 1), 0, np.power(a, np.where(b < 0, b & 1, b)))


def _round_away(x: Array) -> Any:
    whole = np.trunc(x)
    return np.where(abs(x - whole) >= 0.5, whole + np.sign(x), whole)


def _sigmoid(x: Array) -> Any:
    small = np.exp(-abs(x))
    return np.where(x < 0, small, 1) / (1 + small)


def _round_away_formula(x: Value) -> Value:
    return where(equal(x - floor(x), 0.5), where(x < 0, floor(x), ceil(x)), round_even(x))


def _rsqrt_formula(x: Value) -> Value:
    return 1 / sqrt(x)


def _expm1_formula(x: Value) -> Value:
    return tanh(x / 2) * (exp(x) + 1)


def _rescale_formula(x: Value, multiplier: Value, count: Value) -> Value:
    return round_shift(high_mul(x, multiplier), count)


def _log1p_formula(x: Value) -> Value:
    """log1p in terms of log. The quotient corrects the rounding error of 1 + x."""
    total = 1 + x
    return where(equal(total, 1) | equal(x, np.inf), x, log(total) * (x / (total - 1)))


FUNCTIONS: dict[str, Definition] = {
    "add": Definition(np.add, "iuf", True, error=1),
    "sub": Definition(np.subtract, "iuf", True, error=1),
    "mul": Definition(np.multiply, "iuf", True, error=1),
    "div": Definition(_divide, "iuf", True, error=1),  # integers truncate
    "rem": Definition(np.fmod, "iuf"),  # has the dividend's sign
    "pow": Definition(_power, "iuf", error=APPROXIMATION),
    "neg": Definition(np.negative, "iuf", True),
    "abs": Definition(np.abs, "iuf", True),
    "max": Definition(np.maximum, "biuf", True),
    "min": Definition(np.minimum, "biuf", True),
    "equal": Definition(np.equal, "biuf", True, BOOL),
    "less": Definition(np.less, "biuf", True, BOOL),
    "less_equal": Definition(np.less_equal, "biuf", True, BOOL),
    "and": Definition(np.bitwise_and, "biu"),
    "or": Definition(np.bitwise_or, "biu"),
    "xor": Definition(np.bitwise_xor, "biu"),
    "shift_left": Definition(np.left_shift, "iu"),  # an out-of-range count gives 0
    "shift_right": Definition(np.right_shift, "iu"),
    "floor": Definition(np.floor),
    "ceil": Definition(np.ceil),
    "round": Definition(np.rint),  # ties to even
    "round_away": Definition(_round_away, formula=_round_away_formula),
    "sqrt": Definition(np.sqrt, error=1),
    "rsqrt": _precise(lambda x: 1 / np.sqrt(x), _rsqrt_formula),
    "exp": _precise(np.exp),
    "expm1": _precise(np.expm1, _expm1_formula),
    "log": _precise(np.log),
    "log1p": _precise(np.log1p, _log1p_formula),
    "tanh": _precise(np.tanh),
    "sigmoid": _precise(_sigmoid),
    "erf": _precise(np.vectorize(math.erf, otypes=[np.float64])),
    "sin": _precise(np.sin),
    "cos": _precise(np.cos),
    "atan2": _precise(np.arctan2),
    "leading_zeros": Definition(fixed_point.leading_zeros, "iu"),
    "high_mul": Definition(fixed_point.high_mul, "i"),
    "round_shift": Definition(fixed_point.round_shift, "i"),
    "rescale": Definition(fixed_point.rescale, "i", formula=_rescale_formula),
}


class Pointwise(Op):
    """Each element of the result depends only on the operands' elements at the same place."""

    fusion = Fusion.POINTWISE

    @property
    def rounds(self) -> bool:
        return False

    def transposed(self, perm: Sequence[int]) -> Self:
        return self

    def operations(self, node: Node) -> Dim:
        return node.output.size

    def for_entry(self, node: Node, axis: int) -> tuple[Op, Sequence[int | None]] | None:
        return self, [axis] * len(node.inputs)


@dataclass(frozen=True)
class Elementwise(Pointwise):
    function: str = field(repr=False)

    @property
    def name(self) -> str:
        return self.function

    @property
    def folds_sizes(self) -> bool:
        return FUNCTIONS[self.function].folds_sizes

    def infer(self, *xs: Value) -> Type:
        function, dtype = FUNCTIONS[self.function], common_dtype(self.name, xs)
        expect_kind(self.name, xs[0], function.kinds)
        if self.function in ("high_mul", "rescale"):
            expect(dtype == np.int32, f"{self.name} needs int32 tensors, not {dtype}")
        return Type(function.result or dtype, broadcast_shapes(*(x.shape for x in xs)))

    def evaluate(self, *xs: Array) -> Array:
        if any(x.dtype == object for x in xs):  # dimensions: keep NumPy from unwrapping scalars
            xs = tuple(x.astype(object)[None] for x in xs)
            return np.asarray(FUNCTIONS[self.function].reference(*xs)[0, ...])
        return np.asarray(FUNCTIONS[self.function].reference(*xs))

    def simplify(self, *xs: Value) -> Value | None:
        identity = {"mul": 1, "div": 1, "pow": 1, "sub": 0, "shift_left": 0, "shift_right": 0}
        if xs[0].dtype.kind != "f":  # -0.0 + 0.0 is not -0.0
            identity["add"] = 0
        neutral = self.function in identity and scalar_of(xs[1]) == identity[self.function]
        neutral = neutral and not np.signbit(scalar_of(xs[1]))  # -0.0 - -0.0 is not -0.0
        return xs[0] if neutral and same(self.infer(*xs).shape, xs[0].shape) else None

    def expand(self, *xs: Value) -> Value | None:
        formula = FUNCTIONS[self.function].formula
        return formula(*xs) if formula else None

    @property
    def rounds(self) -> bool:
        return bool(FUNCTIONS[self.function].error)

    def error(self, inputs: Sequence[Array], size: Array) -> Array:
        is_exact = self.function in ("add", "sub", "mul") and self._is_exact(*inputs)
        return np.where(is_exact, 0, FUNCTIONS[self.function].error * size)

    def _is_exact(self, a: Array, b: Array) -> Array:
        """Where a result is exact, as for whole numbers, or absorbs one term, as a mask does."""
        y, wide = self.evaluate(a, b), np.longdouble if a.dtype == np.float64 else np.float64
        is_exact = self.evaluate(a.astype(wide), b.astype(wide)) == y
        is_absorbed = np.minimum(abs(a), abs(b)) < np.finfo(a.dtype).eps / 8 * np.abs(y)
        return np.asarray(is_exact | (is_absorbed & (self.function != "mul")))


@dataclass(frozen=True)
class Where(Pointwise):
    folds_sizes = True
    halves = Halves.MOVES

    def infer(self, condition: Value, a: Value, b: Value) -> Type:
        expect_kind("a condition", condition, "b")
        shape = broadcast_shapes(condition.shape, a.shape, b.shape)
        return Type(common_dtype("select", [a, b]), shape)

    def evaluate(self, condition: Array, a: Array, b: Array) -> Array:
        return np.where(condition, a, b)


@dataclass(frozen=True)
class HighWord(Pointwise):
    """The upper 32 bits of a * b + c, where a and b are int32 and c is int64."""

    name = "high_word"

    def infer(self, a: Value, b: Value, c: Value) -> Type:
        assert a.dtype == b.dtype == np.int32 and c.dtype == np.int64
        return Type(a.dtype, broadcast_shapes(a.shape, b.shape, c.shape))

    def evaluate(self, a: Array, b: Array, c: Array) -> Array:
        return np.asarray((a.astype(np.int64) * b + c) >> 32).astype(np.int32)


@dataclass(frozen=True)
class RoundedLine(Pointwise):
    """round(x * slope + offset), from and to int32, through one float32 fused multiply-add."""

    name = "rounded_line"

    def infer(self, x: Value, slope: Value, offset: Value) -> Type:
        assert x.dtype == np.int32 and slope.dtype == offset.dtype == np.float32
        return Type(x.dtype, broadcast_shapes(x.shape, slope.shape, offset.shape))

    def evaluate(self, x: Array, slope: Array, offset: Array) -> Array:
        line = x.astype(np.float32) * slope.astype(np.float64) + offset
        return np.asarray(np.rint(np.asarray(line, np.float32)), np.int32)


@dataclass(frozen=True)
class Cast(Pointwise):
    """Floats become integers by truncating and saturating, with NaN as zero. Integers wrap."""

    dtype: DType
    is_deferred: bool = field(default=False, repr=False)  # see `halves.py`
    halves = Halves.MOVES

    @property
    def folds(self) -> bool:
        return not self.is_deferred

    @property
    def folds_sizes(self) -> bool:
        return self.dtype in (np.int32, np.int64, BOOL)

    def infer(self, x: Value) -> Type:
        expect(self.dtype.kind in "biuf", f"cannot cast to {self.dtype}")
        return Type(self.dtype, x.shape)

    def evaluate(self, x: Array) -> Array:
        if x.dtype == object and self.dtype != BOOL:
            return x
        if x.dtype.kind != "f" or self.dtype.kind not in "iu":
            return x.astype(self.dtype)
        limits, wide = np.iinfo(self.dtype), x.astype(np.float64)
        inside = np.where(np.isnan(x), 0, np.maximum(wide, limits.min)).astype(self.dtype)
        return np.where(wide >= limits.max, np.array(limits.max, self.dtype), inside)

    def simplify(self, x: Value) -> Value | None:
        if self.is_deferred and same(x.size, 1) and x.data is not None:
            with np.errstate(over="ignore"):
                half = x.data.astype(self.dtype)
            return constant(half) if half.item() == x.data.item() else None
        return x if x.dtype == self.dtype else None


@dataclass(frozen=True)
class RoundTo(Pointwise):
    """cast(round(x) + zero), from float32 and an int32 zero point to 8 or 16 bits."""

    dtype: DType
    reach: float = math.inf  # a bound on |x|. If it is finite, x is not NaN either.

    def infer(self, x: Value, zero: Value) -> Type:
        assert x.dtype == np.float32 and zero.dtype == np.int32 and self.dtype.itemsize <= 2
        return Type(self.dtype, broadcast_shapes(x.shape, zero.shape))

    def evaluate(self, x: Array, zero: Array) -> Array:
        return Cast(self.dtype).evaluate(np.asarray(np.rint(x) + zero.astype(np.float32)))


@dataclass(frozen=True)
class Bitcast(Pointwise):
    """The same bits, as another type of the same width."""

    dtype: DType
    halves = Halves.KEEPS

    def infer(self, x: Value) -> Type:
        fits = x.dtype.itemsize == self.dtype.itemsize and BOOL not in (x.dtype, self.dtype)
        expect(fits, f"cannot read the bits of {x.dtype} as {self.dtype}")
        return Type(self.dtype, x.shape)

    def evaluate(self, x: Array) -> Array:
        return x.view(self.dtype)


@dataclass(frozen=True)
class Check(Pointwise):
    """Passes its first input on, and fails the run wherever the second is false."""

    message: str
    halves = Halves.MOVES
    can_fail = True

    def infer(self, x: Value, valid: Value) -> Type:
        expect_kind("a condition", valid, "b")
        return Type(x.dtype, broadcast_shapes(x.shape, valid.shape))

    def evaluate(self, x: Array, valid: Array) -> Array:
        x, valid = np.broadcast_arrays(x, valid)
        expect(valid.all(), self.message)
        return x

    def simplify(self, x: Value, valid: Value) -> Value | None:
        passes = valid.data is not None and valid.data.all()
        return x if passes and same(self.infer(x, valid).shape, x.shape) else None


@dataclass(frozen=True)
class Lookup(Pointwise):
    """Any function of an 8-bit value, as a table indexed by its bits."""

    table: bytes = field(repr=False)
    dtype: DType

    def infer(self, x: Value) -> Type:
        expect(x.dtype in (np.int8, np.uint8), f"a table needs 8-bit inputs, not {x.dtype}")
        return Type(self.dtype, x.shape)

    def evaluate(self, x: Array) -> Array:
        return np.asarray(np.frombuffer(self.table, self.dtype)[x.view(np.uint8)])


def as_value(operand: Operand, dtype: DTypeLike) -> Value:
    """A value as it is; a number, array or dimension as a constant of `dtype`."""
    if isinstance(operand, Value):
        return operand
    if isinstance(operand, Sym):
        return as_type(constant(operand), dtype)
    if np.dtype(dtype) == np.float16:
        return as_type(as_value(operand, np.float32), dtype)
    try:
        with np.errstate(over="ignore"):
            return constant(operand, dtype)
    except OverflowError as error:
        raise FerruleError(f"{operand} does not fit in {np.dtype(dtype)}") from error


def scalar_of(x: Value) -> Any:
    """The Python number in a constant of one element, or None for any other value."""
    return x.constant.read().item() if x.constant and x.size == 1 else None


def pointwise(op: Op, *values: Value) -> Value:
    rank = max(x.rank for x in values)
    return apply(op, *(with_rank(x, rank) for x in values))


def elementwise(function: str, *operands: Operand) -> Value:
    """Apply one of `FUNCTIONS`. Operands that are not values take the type of those that are."""
    return pointwise(Elementwise(function), *_alike(operands))


def where(condition: Value, a: Operand, b: Operand) -> Value:
    return pointwise(Where(), condition, *_alike((a, b)))


def cast(x: Value, dtype: DTypeLike) -> Value:
    return apply(Cast(np.dtype(dtype)), x)


def as_type(x: Value, dtype: DTypeLike) -> Value:
    """As `cast`, for a step that the model's file does not ask for: float16 is not rounded yet."""
    if x.dtype == dtype:
        return x
    if np.dtype(dtype) != np.float16:
        return cast(x, dtype)
    return apply(Cast(np.dtype(dtype), is_deferred=True), cast(x, np.float32))


def bitcast(x: Value, dtype: DTypeLike) -> Value:
    return apply(Bitcast(np.dtype(dtype)), x)


def check(x: Value, valid: Value, message: str) -> Value:
    return pointwise(Check(message), x, valid)


def tabulate(x: Value, function: Callable[[Value], Value]) -> Value:
    """`function` of an 8-bit tensor, worked out for all 256 inputs by the reference kernels."""
    table = function(constant(np.arange(256, dtype=np.uint8).view(x.dtype))).data
    assert table is not None, "the function must depend on its argument alone, and never fail"
    return apply(Lookup(table.tobytes(), table.dtype), x)


def clip(x: Value, low: Operand | None, high: Operand | None) -> Value:
    x = x if low is None else maximum(x, low)
    return x if high is None else minimum(x, high)


def _alike(operands: tuple[Operand, ...]) -> list[Value]:
    dtype = next(x.dtype for x in operands if isinstance(x, Value))
    return [as_value(x, dtype) for x in operands]


Value.elementwise = elementwise

rem = partial(elementwise, "rem")
power = partial(elementwise, "pow")
maximum = partial(elementwise, "max")
minimum = partial(elementwise, "min")
equal = partial(elementwise, "equal")
floor = partial(elementwise, "floor")
ceil = partial(elementwise, "ceil")
round_even = partial(elementwise, "round")
round_away = partial(elementwise, "round_away")
sqrt = partial(elementwise, "sqrt")
rsqrt = partial(elementwise, "rsqrt")
exp = partial(elementwise, "exp")
expm1 = partial(elementwise, "expm1")
log = partial(elementwise, "log")
log1p = partial(elementwise, "log1p")
tanh = partial(elementwise, "tanh")
sigmoid = partial(elementwise, "sigmoid")
erf = partial(elementwise, "erf")
sin = partial(elementwise, "sin")
cos = partial(elementwise, "cos")
atan2 = partial(elementwise, "atan2")
leading_zeros = partial(elementwise, "leading_zeros")
high_mul = partial(elementwise, "high_mul")
round_shift = partial(elementwise, "round_shift")
rescale = partial(elementwise, "rescale")
