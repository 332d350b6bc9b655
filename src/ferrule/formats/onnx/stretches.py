"""What a resize does to each axis: its new size, and where each new entry lies among the old.

A scale is kept as a ratio of integers, so each source coordinate is one division of two integers.
In float64 that lands exactly on a half or a whole when the true value does, and ties round as the
model asked. The coordinates are graph values, so they also serve sizes and scales that vary.
"""

import math
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from ferrule import ops
from ferrule.errors import FerruleError
from ferrule.formats.common.picks import entries_of
from ferrule.formats.common.sizes import at_least, required
from ferrule.formats.onnx.registry import expect_one_of
from ferrule.graph import Dim, Operand, Shape, Value, ceil_div, same
from ferrule.graph.dims import is_erratic

LARGEST_DENOMINATOR = 4096
Ratio = tuple[Value, Value]  # of float64 scalars


@dataclass(frozen=True)
class Stretch:
    """One axis goes from `old` entries to `new`, at a scale of `top / bottom`."""

    axis: int
    old: Dim
    new: Dim
    top: Dim | Value
    bottom: Dim | Value
    region: tuple[Value, Value] | None = None

    @property
    def changes(self) -> bool:
        top, bottom = self.top, self.bottom
        is_one = not isinstance(top, Value) and not isinstance(bottom, Value) and same(top, bottom)
        region = [0, 1] if self.region is None else list(map(ops.scalar_of, self.region))
        return not is_one or region != [0, 1]

    @property
    def scale(self) -> Value:
        return _real(self.top) / self.bottom

    def reach(self, radius: int) -> Dim:
        """How many old entries `radius` new ones span, and no fewer than `radius`."""
        if isinstance(self.top, Value) or isinstance(self.bottom, Value):
            most = 2 * radius * self.old  # a scale that needs more leaves no new entry
            span = ops.ceil(ops.minimum(_real(self.bottom) * radius / self.top, most))
            return ops.dims(ops.maximum(ops.cast(span, np.int64), radius))[0]
        return at_least(ceil_div(radius * self.bottom, at_least(self.top, 1)), radius)

    def sources(self, transformation: str) -> Value:
        """Where each new entry lies among the old ones."""
        i = ops.cast(ops.iota(self.new), np.float64)
        old, new, top, bottom = map(_real, (self.old, self.new, self.top, self.bottom))
        match transformation:
            case "asymmetric":
                return i * bottom / top
            case "tf_half_pixel_for_nn":
                return ops.where(ops.equal(top, bottom), i, (2 * i + 1) * bottom / (2 * top))
            case "half_pixel_symmetric":
                return ((2 * i + 1 - new) * bottom + (old - 1) * top) / (2 * top)
            case "align_corners":
                return i * (old - 1) / ops.maximum(new - 1, 1)
            case "tf_crop_and_resize" if self.region:
                start, end = self.region
                share = ops.where(new > 1, i / (new - 1), 0.5)
                stays = ops.equal(top, bottom) & ops.equal(start, 0) & ops.equal(end, 1)
                return ops.where(stays, i, (share * (end - start) + start) * (old - 1))
            case "pytorch_half_pixel":
                return ops.where(new > 1, self.sources("half_pixel"), 0)
            case "half_pixel":
                return ((2 * i + 1) * bottom - top) / (2 * top)
        raise FerruleError(f"the coordinate transformation {transformation!r} is unknown")


def _real(x: Operand) -> Value:
    return ops.as_value(x, np.float64)


def as_fraction(scale: float) -> Fraction:
    """The simplest ratio that a float32 scale stands for: 0.7 of 10 entries is 7, not 6."""
    ops.expect(0 < scale < math.inf, f"a scale of {scale}")
    simple = Fraction(scale).limit_denominator(LARGEST_DENOMINATOR)
    return simple if np.float32(float(simple)) == np.float32(scale) else Fraction(scale)


def as_ratios(scales: Value) -> Ratio:
    """`as_fraction` of a list of scales that only a run shows. It tries every denominator."""
    scales = required(scales, (scales > 0) & (scales < math.inf), "a scale is not positive")
    exact = ops.cast(scales, np.float64)
    column, bottoms = ops.unsqueeze(exact, 1), _real(np.arange(LARGEST_DENOMINATOR) + 1)
    errors = abs(ops.round_even(column * bottoms) / bottoms - column)
    bottom = ops.cast(ops.arg_reduce("min", errors, 1, False) + 1, np.float64)
    top = ops.round_even(exact * bottom)
    is_simple = ops.equal(ops.cast(top / bottom, np.float32), ops.cast(scales, np.float32))
    return ops.where(is_simple, top, exact), ops.where(is_simple, bottom, 1)


def _rarely_changes(axis: int, shape: Shape) -> bool:
    """Batch and channel axes. Passing them by is worth a variant for the calls that change them."""
    return axis < 2 < len(shape)


def by_scales(shape: Shape, axes: list[int], scales: Value) -> list[Stretch]:
    ops.expect(scales.size == len(axes), f"{scales.size} scales for {len(axes)} axes")
    if scales.data is None:
        return _by_computed_scales(shape, axes, ops.reshape(scales, [len(axes)]))
    ratios = (as_fraction(float(scale)).as_integer_ratio() for scale in scales.data.flat)
    return [
        Stretch(axis, shape[axis], shape[axis] * top // bottom, top, bottom)
        for axis, (top, bottom) in zip(axes, ratios, strict=True)
    ]


def _by_computed_scales(shape: Shape, axes: list[int], scales: Value) -> list[Stretch]:
    tops, bottoms = as_ratios(scales)
    olds = ops.stack([_real(shape[axis]) for axis in axes], 0)
    news, are_ones = (ops.cast(x, "i8") for x in (olds * tops / bottoms, ops.equal(scales, 1)))
    measured = ops.dims(ops.concat([news, are_ones], 0))
    ratios = zip(entries_of(tops), entries_of(bottoms), strict=True)
    return [
        Stretch(axis, shape[axis], shape[axis], 1, 1)
        if _rarely_changes(axis, shape) and is_one > 0
        else Stretch(axis, shape[axis], new, *ratio)
        for axis, ratio, new, is_one in zip(
            axes, ratios, measured, measured[len(axes) :], strict=False
        )
    ]


def by_sizes(shape: Shape, axes: list[int], sizes: Value, policy: str) -> list[Stretch]:
    expect_one_of("keep_aspect_ratio_policy", policy, "stretch", "not_larger", "not_smaller")
    ops.expect(sizes.size == len(axes), f"{sizes.size} sizes for {len(axes)} axes")
    if policy != "stretch":
        return _in_proportion(shape, axes, ops.reshape(sizes, [len(axes)]), policy)
    stretches = []
    for axis, new in zip(axes, ops.dims(sizes), strict=True):
        old = shape[axis]
        new = old if _rarely_changes(axis, shape) and is_erratic(new) and new == old else new
        stretches.append(Stretch(axis, old, new, new, old))
    return stretches


def _in_proportion(shape: Shape, axes: list[int], sizes: Value, policy: str) -> list[Stretch]:
    ops.expect_kind("a size", sizes, "iu")
    ops.expect(all(shape[axis] > 0 for axis in axes), "an empty axis has no aspect ratio")
    wanted, olds = ops.cast(sizes, np.float64), ops.stack([_real(shape[i]) for i in axes], 0)
    best = ops.arg_reduce("min" if policy == "not_larger" else "max", wanted / olds, 0, False)
    top, bottom = (ops.gather(x, best, negative=False) for x in (wanted, olds))
    news = ops.dims(ops.cast(ops.floor((2 * olds * top + bottom) / (2 * bottom)), np.int64))
    ratio = [x if x.data is None else int(x.data) for x in (top, bottom)]
    return [
        Stretch(axis, shape[axis], new, ratio[0], ratio[1])
        for axis, new in zip(axes, news, strict=True)
    ]


def cropped(stretches: list[Stretch], roi: Value | None) -> list[Stretch]:
    count, size = len(stretches), 0 if roi is None else roi.size
    if roi is None or size != 2 * count:
        raise FerruleError(f"a region of {size} numbers for {count} axes")
    bounds = entries_of(ops.cast(ops.reshape(roi, [2 * count]), np.float64))
    return [replace(s, region=(bounds[i], bounds[i + count])) for i, s in enumerate(stretches)]
