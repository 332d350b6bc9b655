"""A second reading of a quantized ONNX file, in which its weights stay integers.

The importer would fold their dequantization, or make integer products of them. The other
quantized operators come out as arithmetic that `quantized.recognize` knows.
"""

import copy
from collections.abc import Callable
from dataclasses import replace
from functools import wraps
from typing import Any

import numpy as np

from ferrule import ops
from ferrule.convert.quantized import Dequantize, coding
from ferrule.formats.onnx import OnnxSource, microsoft, products, quantized, windows
from ferrule.formats.onnx.affine import Quantized, real
from ferrule.formats.onnx.blocks import Block, Step
from ferrule.formats.onnx.registry import Importer, Tensor
from ferrule.graph import Value


def as_qdq(source: OnnxSource) -> OnnxSource:
    twin = copy.copy(source)
    twin._block = _block(source._block)
    return twin


def _block(block: Block) -> Block:
    return replace(block, steps=list(map(_step, block.steps)))


def _step(step: Step) -> Step:
    attributes = {k: _block(v) if isinstance(v, Block) else v for k, v in step.attributes.items()}
    function = step.importer and READINGS.get(step.importer.function)
    importer = Importer(function) if function else step.importer
    return replace(step, importer=importer, attributes=attributes)


def _real(x: Tensor) -> Value:
    y = coding(Dequantize(), x.stored, x.scale, x.zero) if isinstance(x, Quantized) else None
    return real(x) if y is None else y


def _bias(bias: Value | None, a: Quantized, b: Quantized, factor: float = 1.0) -> Value | None:
    """A layer's int32 bias is in the steps of its products."""
    if bias is None:
        return None
    scale = ops.cast(a.scale, np.float32) * ops.reshape(ops.cast(b.scale, np.float32), [-1])
    if bias.rank == 0 or bias.shape[-1] == 1:
        bias = ops.broadcast_to(bias, ops.broadcast_shapes(bias.shape, scale.shape))
    return _real(quantized.coded(bias, scale * factor, None, -1))


# `wraps` lends each function the signature by which a node's inputs are passed.
@wraps(quantized.dequantize_linear)
def _dequantize(*inputs: Any, **attributes: Any) -> Value:
    return _real(quantized.dequantize_linear(*inputs, **attributes))


@wraps(quantized.qlinear_conv)
def _conv(*inputs: Any, **attributes: Any) -> Value:
    x, weights = quantized.coded(*inputs[:3]), quantized.coded(*inputs[3:6], axis=0)  # type: ignore[misc]
    scale, zero, bias = inputs[6:]
    y = windows.conv(_real(x), _real(weights), _bias(bias, x, weights), **attributes)
    return quantized.quantize(y, scale, zero)


@wraps(quantized.qlinear_matmul)
def _matmul(*inputs: Any) -> Value:
    a, b = quantized.matrices(*inputs[:6])
    return quantized.quantize(ops.matmul(_real(a), _real(b)), *inputs[6:])


@wraps(microsoft.qgemm)
def _gemm(*inputs: Any, alpha: float = 1.0, transA: int = 0, transB: int = 0) -> Value:
    a, b = quantized.coded(*inputs[:3]), quantized.coded(*inputs[3:6], axis=1 - transB)  # type: ignore[misc]
    bias, scale, zero = inputs[6:]
    bias = _bias(bias, a, b, alpha)
    y = products.gemm(_real(a), _real(b), bias, alpha=alpha, transA=transA, transB=transB)
    return y if scale is None else microsoft.stored_like(a.stored, y, scale, zero)


READINGS: dict[Callable[..., Any], Callable[..., Value]] = {
    reading.__wrapped__: reading for reading in (_dequantize, _conv, _matmul, _gemm)
}
