"""Resize and Upsample, one axis at a time."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from ferrule import ops
from ferrule.errors import FerruleError
from ferrule.formats.common.grids import weighted
from ferrule.formats.onnx.arguments import along, distinct_axes, floating, given
from ferrule.formats.onnx.registry import Floats, Ints, expect_one_of, importer
from ferrule.formats.onnx.stretches import Stretch, by_scales, by_sizes, cropped
from ferrule.graph import Value, constant, same
from ferrule.ops.known import setting

ROUNDINGS: dict[str, Callable[[Value], Value]] = {
    "round_prefer_floor": lambda x: ops.ceil(x - 0.5),
    "round_prefer_ceil": lambda x: ops.floor(x + 0.5),
    "floor": ops.floor,
    "ceil": ops.ceil,
}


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
        reach = stretch.reach(self.radius) if self.antialias else self.radius
        widens = not same(reach, self.radius)
        scale = ops.minimum(stretch.scale, 1) if widens else 1
        sources = ops.unsqueeze(sources, 1)
        taps = ops.floor(sources) + ops.cast(ops.iota(2 * reach) + (1 - reach), np.float64)
        weights = self.curve(abs(taps - sources) * scale)
        if self.exclude_outside:
            weights = ops.where((taps >= 0) & (taps < stretch.old), weights, 0)
        if self.exclude_outside or widens:
            weights = weights / ops.reduce("add", weights, 1, True)
        return weighted(x, stretch.axis, ops.cast(taps, np.int64), ops.as_type(weights, x.dtype))


@importer("Resize", since=11)
def resize(
    x: Value,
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
) -> Value:
    expect_one_of("mode", mode, "nearest", "linear", "cubic")
    expect_one_of("nearest_mode", nearest_mode, *ROUNDINGS)
    stretches = _stretches(x, given(scales), given(sizes), axes, keep_aspect_ratio_policy)
    crops = coordinate_transformation_mode == "tf_crop_and_resize"
    stretches = cropped(stretches, roi) if crops else stretches
    curve, radius = (triangle, 1) if mode == "linear" else (partial(cubic, cubic_coeff_a), 2)
    smooth = Filter(curve, radius, bool(antialias), bool(exclude_outside))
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


def _stretches(
    x: Value, scales: Value | None, sizes: Value | None, axes: Ints, policy: str
) -> list[Stretch]:
    places = distinct_axes(axes or None, x.rank)
    if scales is not None and sizes is None:
        return by_scales(x.shape, places, setting(scales))
    if sizes is not None and scales is None:
        return by_sizes(x.shape, places, sizes, policy)
    raise FerruleError("it needs either scales or sizes")


@importer("Upsample", since=9)
@importer("Resize", since=10)
def upsample(x: Value, scales: Value, *, mode: str = "nearest") -> Value:
    # These old forms leave rounding unsaid. Engines round down when growing, up when shrinking.
    for rounding, part in (("floor", ops.maximum(scales, 1)), ("ceil", ops.minimum(scales, 1))):
        x = resize(
            x,
            None,
            part,
            None,
            coordinate_transformation_mode="asymmetric",
            mode="linear" if mode == "bilinear" else mode,
            nearest_mode=rounding,
        )
    return x


@importer("Upsample", since=7)
def upsample_by_attribute(x: Value, *, scales: Floats, mode: str = "nearest") -> Value:
    return upsample(x, constant(scales, np.float32), mode=mode)
