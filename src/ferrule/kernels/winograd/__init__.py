"""3x3 and one-dimensional convolution by Winograd's minimal filtering.

F(m, 3) makes an m x m patch of outputs from (m + 2)^2 multiplications per channel pair, not 9 m^2:
transform a patch of inputs, multiply it pointwise by the transformed filter, and transform back.
Over many channels, each of those points is a matrix product. The price is larger weights and a
few more roundings, so a cost model decides layer by layer, and `guard.py` patch by patch.
"""

import math

import numpy as np

from ferrule.codegen import Target
from ferrule.codegen.dot import byte_dot
from ferrule.codegen.fitting import byte_speed
from ferrule.graph import Array, Constant, Node, Value, ceil_div, typical
from ferrule.kernels.winograd.images import select_winograd
from ferrule.kernels.winograd.lines import pays, select_lines
from ferrule.kernels.winograd.schemes import SCHEMES, Scheme
from ferrule.ops.products import Conv

__all__ = ["SCHEMES", "choose_scheme", "select_lines", "select_winograd", "suits_lines"]

# In the time of one 64-byte multiply-add, about this many bytes of weights arrive from memory.
WEIGHT_BYTES_PER_STEP = 6
TRANSFORM_STEPS = 5  # per vector of transformed input or output
FEWEST_MAGNITUDES = 9  # distinct absolute values; a filter with fewer counts as hand-made
LARGEST_WEIGHT = 1e12  # below this, no input that `guard.py` accepts overflows a transform


def choose_scheme(op: Conv, node: Node, target: Target) -> Scheme | None:
    """The scheme that should be fastest, or None where the plain product should."""
    x, weights = node.inputs
    if not op.suits_winograd or not (filters := weights.constant) or target.is_microcontroller:
        return None
    schemes = [s for s in SCHEMES if op.window.strides == (s.stride, s.stride)]
    has_bytes = x.dtype == np.uint8 or (x.dtype == np.int16 and op.skips_zeros)
    if has_bytes and not byte_dot(target):  # with one, the direct GEMM is faster
        schemes = [s for s in schemes if filters.fact(s.is_exact_for)]
    elif x.dtype != np.float32 or not filters.fact(_look_trained):
        return None
    weight_bytes, plain_speed = 2 if has_bytes else 4, _plain_speed(op, x, filters, target)
    batch, height, width, outputs = map(typical, node.output.shape)
    lanes, channels = target.lanes, int(weights.shape[-2])
    in_vectors, out_vectors = ceil_div(channels, lanes), ceil_div(outputs, lanes)

    def cost(scheme: Scheme | None) -> float:
        size, points = (scheme.size, len(scheme.filter) ** 2) if scheme else (1, 9)
        moves = TRANSFORM_STEPS * (in_vectors + out_vectors) if scheme else in_vectors
        patches = batch * ceil_div(height, size) * ceil_div(width, size)
        steps = patches * points * (channels * out_vectors + moves) * lanes / 16
        fetch = points * channels * outputs * weight_bytes / WEIGHT_BYTES_PER_STEP
        return float(max(steps, fetch) + min(steps, fetch) / 4) / (1 if scheme else plain_speed)

    return min([None, *schemes], key=cost)


def _plain_speed(op: Conv, x: Value, filters: Constant, target: Target) -> float:
    """Of the direct product's multiply-adds, over Winograd's."""
    if op.skips_zeros:  # in ResNets, they are half of 64 channels and three quarters of 256
        return min(math.sqrt(int(x.shape[-1])) / 5, 2.8)
    return filters.fact(byte_speed, 3, target) if x.dtype == np.uint8 else 1


def suits_lines(op: Conv, node: Node, target: Target) -> bool:
    x, filters = node.inputs[0], node.inputs[1].constant
    if not op.is_along_a_line or not filters or x.dtype != np.float32 or target.is_microcontroller:
        return False
    return pays(node) and filters.fact(_look_trained)


def _look_trained(weights: Array) -> bool:
    """Hand-made filters, such as counts, boxes and edges, are expected to give exact results."""
    sample = abs(weights.ravel("K")[:: max(weights.size // 4093, 1) | 1])  # enough for most layers

    def are_varied(sizes: Array) -> bool:
        return bool((sizes != np.rint(sizes)).any()) and len(np.unique(sizes)) >= FEWEST_MAGNITUDES

    is_modest = max(-weights.min(initial=0), weights.max(initial=0)) < LARGEST_WEIGHT
    return bool(is_modest) and (are_varied(sample) or are_varied(abs(weights)))
