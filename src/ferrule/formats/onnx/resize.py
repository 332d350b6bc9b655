"""Resize and Upsample, one axis at a time.

A scale is kept as a ratio of integers, so each source coordinate is one division of two integers.
In float64 that lands exactly on a half or a whole when the true value does, and ties round as the
model asked. The coordinates are graph values, so they also serve sizes that vary.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import partial

import numpy as np

from ferrule import ops
from ferrule.errors import FerruleError
from ferrule.formats.onnx.affine import moved, real
from ferrule.formats.onnx.arguments import along, distinct_axes, floating, given
from ferrule.formats.onnx.registry import Floats, Ints, Tensor, expect_one_of, importer
from ferrule.graph import Dim, Value, constant, same

ROUNDINGS: dict[str, Callable[[Value], Value]] = {
    "round_prefer_floor": lambda x: ops.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: ops.floor(x + 0.5),
    "floor": ops.floor,
    "ceil": ops.ceil,
}


@dataclass(frozen=True)
class Stretch:
    """One axis goes from `old` entries to `new`, at a scale of `top / bottom`."""

    axis: int
    old: Dim
    new: Dim
    top: Dim
    bottom: Dim
    region: tuple[float, float] = (0.0, 1.0)

    @property
    def changes(self) -> bool:
        return not (same(self.top, self.bottom) and self.region == (0.0, 1.0))

    def sources(self, transformation: str) -> Value:
        """Where each new entry lies among the old ones."""
        i, old, new, top, bottom = ops.iota(self.new), self.old, self.new, self.top, self.bottom
        match transformation:
            case "asymmetric":
                return _ratio(i * bottom, top)
            case "tf_half_pixel_for_nn":
                return _ratio((2 * i + 1) * bottom, 2 * top)
            case "half_pixel_symmetric":
                return _ratio((2 * i + 1 - new) * bottom + (old - 1) * top, 2 * top)
            case "align_corners":
                return _ratio(i * (old - 1), max(new - 1, 1))
            case "tf_crop_and_resize":
                start, end = self.region
                share = _ratio(i, new - 1) if new > 1 else _ratio(i + 1, 2)
                return (share * (end - start) + start) * (old - 1)
            case "pytorch_half_pixel" if new == 1:
                return _ratio(i, 1)
            case "half_pixel" | "pytorch_half_pixel":
                return _ratio((2 * i + 1) * bottom - top, 2 * top)
        raise FerruleError(f"the coordinate transformation {transformation!r} is unknown")


def _ratio(top: Value, bottom: Dim) -> Value:
    return ops.cast(top, np.float64) / bottom


def as_fraction(scale: float) -> Fraction:
    """The simplest ratio that a float32 scale stands for: 0.7 of 10 entries is 7, not 6."""
    ops.expect(0 < scale < math.inf, f"a scale of {scale}")
    simple = Fraction(scale).limit_denominator(4096)
    return simple if np.float32(float(simple)) == np.float32(scale) else Fraction(scale)


def by_scales(x: Tensor, axes: list[int], scales: Value) -> list[Stretch]:
    ratios = [as_fraction(float(scale)) for scale in ops.contents(scales).flat]
    ops.expect(len(ratios) == len(axes), f"{len(ratios)} scales for {len(axes)} axes")
    pairs = [
        (axis, x.shape[axis], *r.as_integer_ratio()) for axis, r in zip(axes, ratios, strict=True)
    ]
    return [
        Stretch(axis, old, old * top // bottom, top, bottom) for axis, old, top, bottom in pairs
    ]


def by_sizes(x: Tensor, axes: list[int], sizes: Value, policy: str) -> list[Stretch]:
    expect_one_of("keep_aspect_ratio_policy", policy, "stretch", "not_larger", "not_smaller")
    wanted = ops.dims(sizes)
    ops.expect(len(wanted) == len(axes), f"{len(wanted)} sizes for {len(axes)} axes")
    pairs = [(axis, x.shape[axis], new) for axis, new in zip(axes, wanted, strict=True)]
    if policy == "stretch":
        return [Stretch(axis, old, new, new, old) for axis, old, new in pairs]
    ratios = [Fraction(int(new), int(old)) for _, old, new in pairs]
    top, bottom = (min(ratios) if policy == "not_larger" else max(ratios)).as_integer_ratio()
    return [
        Stretch(axis, old, (2 * old * top + bottom) // (2 * bottom), top, bottom)
        for axis, old, _ in pairs
    ]


def cropped(stretches: list[Stretch], roi: Value | None) -> list[Stretch]:
    bounds = [] if roi is None else ops.contents(roi).ravel().tolist()
    count = len(stretches)
    ops.expect(len(bounds) == 2 * count, f"a region of {len(bounds)} numbers for {count} axes")
    return [replace(s, region=(bounds[i], bounds[i + count])) for i, s in enumerate(stretches)]


def nearest(x: Value, stretch: Stretch, places: Value) -> Value:
    indices = ops.clip(ops.cast(places, np.int64), 0, stretch.old - 1)
    return ops.gather(x, indices, stretch.axis, negative=False)


def triangle(distance: Value) -> Value:
    return ops.maximum(1 - distance, 0)


def cubic(a: float, d: Value) -> Value:
    near, far = ((a + 2) * d - (a + 3)) * d * d + 1, (((d - 5) * d + 8) * d - 4) * a
    return ops.where(d <= 1, near, ops.where(d < 2, far, 0))


@dataclass(frozen=True)
class Filter:
    """How linear and cubic resizes weigh the old entries around a place."""

    curve: Callable[[Value], Value]
    radius: int
    antialias: bool
    exclude_outside: bool

    def apply(self, x: Value, stretch: Stretch, sources: Value) -> Value:
        widens = self.antialias and stretch.top < stretch.bottom
        scale = int(stretch.top) / int(stretch.bottom) if widens else 1
        reach = math.ceil(self.radius / scale)
        sources = ops.unsqueeze(sources, 1)
        taps = ops.floor(sources) + ops.cast(ops.iota(2 * reach) + (1 - reach), np.float64)
        weights = self.curve(abs(taps - sources) * scale)
        if self.exclude_outside:
            weights = ops.where((taps >= 0) & (taps < stretch.old), weights, 0)
        if self.exclude_outside or widens:
            weights = weights / ops.reduce("add", weights, 1, True)
        return ops.resample(
            x, stretch.axis, ops.cast(taps, np.int64), ops.as_type(weights, x.dtype)
        )


@importer("Resize", since=11)
def resize(
    x: Tensor,
    roi: Value | None,
    scales: Value | None,
    sizes: Value | None,
    *,
    antialias: int = 0,
    axes: Ints = (),
    coordinate_transformation_mode: str = "half_pixel",
    cubic_coeff_a: float = -0.75,
    exclude_outside: int = 0,
    extrapolation_value: float = 0.0,
    keep_aspect_ratio_policy: str = "stretch",
    mode: str = "nearest",
    nearest_mode: str = "round_prefer_floor",
) -> Tensor:
    expect_one_of("mode", mode, "nearest", "linear", "cubic")
    expect_one_of("nearest_mode", nearest_mode, *ROUNDINGS)
    stretches = _stretches(x, given(scales), given(sizes), axes, keep_aspect_ratio_policy)
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    stretches = cropped(stretches, roi) if crops else stretches
    curve, radius = (triangle, 1) if mode == "linear" else (partial(cubic, cubic_coeff_a), 2)
    smooth = Filter(curve, radius, bool(antialias), bool(exclude_outside))

    def run(x: Value) -> Value:
        y, inside = x if mode == "nearest" else floating(x), constant(True)
        for stretch in sorted(stretches, key=lambda s: -s.axis):
            if not stretch.changes:
                continue
            sources = stretch.sources(coordinate_transformation_mode)
            if mode == "nearest":
                y = nearest(y, stretch, ROUNDINGS[nearest_mode](sources))
            else:
                y = smooth.apply(y, stretch, sources)
            if crops:
                inside &= along((sources >= 0) & (sources <= stretch.old - 1), stretch.axis, x.rank)
        if crops:
            y = ops.where(inside, y, ops.as_type(constant(extrapolation_value), y.dtype))
        return ops.as_type(ops.round_even(y) if y.dtype.kind != x.dtype.kind else y, x.dtype)

    return moved(x, run) if mode == "nearest" and not crops else run(real(x))


def _stretches(
    x: Tensor, scales: Value | None, sizes: Value | None, axes: Ints, policy: str
) -> list[Stretch]:
    places = distinct_axes(axes or None, x.rank)
    if scales is not None and sizes is None:
        return by_scales(x, places, scales)
    if sizes is not None and scales is None:
        return by_sizes(x, places, sizes, policy)
    raise FerruleError("it needs either scales or sizes")


@importer("Upsample", since=9)
@importer("Resize", since=10)
def upsample(x: Tensor, scales: Value, *, mode: str = "nearest") -> Tensor:
    # These old forms leave rounding unsaid. Engines round down when growing, up when shrinking.
    factors = ops.contents(scales)
    for rounding, part in (("floor", np.maximum(factors, 1)), ("ceil", np.minimum(factors, 1))):
        x = resize(
            x,
            None,
            constant(part),
            None,
            coordinate_transformation_mode="asymmetric",
            mode="linear" if mode == "bilinear" else mode,
            nearest_mode=rounding,
        )
    return x


@importer("Upsample", since=7)
def upsample_by_attribute(x: Tensor, *, scales: Floats, mode: str = "nearest") -> Tensor:
    return upsample(x, constant(scales, np.float32), mode=mode)
