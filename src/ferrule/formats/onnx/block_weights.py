"""ONNX Runtime's operators on weights that are quantized in blocks."""

import math

import numpy as np

from ferrule import ops
from ferrule.formats.onnx.fused import plus
from ferrule.formats.onnx.registry import expect_one_of, importer
from ferrule.formats.onnx.tensors import SubByte
from ferrule.graph import Dim, Value, apply, ceil_div, constant
from ferrule.ops.block_products import matmul_in_bytes
from ferrule.ops.weight_formats.codebook import FP4, NF4, Codebook

IN_BYTES = 4  # the accuracy level that lets activations be quantized. The others get float32.


def unpacked_rows(packed: Value, bits: int, rows: Dim, columns: Dim) -> Value:
    """A matrix of narrow integers. Each row starts on a byte, with its first in the lowest bits."""
    ops.expect(packed.dtype == np.uint8, f"expected packed bytes, not {packed.dtype}")
    lines = ops.reshape(packed, [rows, -1])
    return ops.narrow(ops.unpack(lines, bits) if bits < 8 else lines, 1, 0, columns)


@importer("com.microsoft:MatMulNBits", defaults={"weight_prepacked": 0})
def matmul_n_bits(
    a: Value,
    b: Value,
    scales: Value,
    zeros: Value | None,
    order: Value | None,
    bias: Value | None,
    *,
    K: int,
    N: int,
    block_size: int,
    bits: int = 4,
    accuracy_level: int = 0,
) -> Value:
    expect_one_of("bits", bits, 2, 4, 8)
    ops.expect(order is None, "reordered blocks are not supported")
    ops.expect(min(K, N, block_size) > 0, "its sizes must be positive")
    if b.size == 0:  # a projection that is left out
        return plus(ops.full([*a.shape[:-1], N], 0, a.dtype), bias)
    blocks = ceil_div(K, block_size)
    if zeros is None:
        zero = constant(2 ** (bits - 1), np.uint8)
    else:
        is_packed = zeros.dtype == np.uint8
        zero = (
            unpacked_rows(zeros, bits, N, blocks) if is_packed else ops.reshape(zeros, [N, blocks])
        )
    codes, scale = unpacked_rows(b, bits, N, K), ops.reshape(scales, [N, blocks])
    weights = ops.dequantize(codes, scale, zero, bits=bits, axis=1, block=block_size)
    y = ops.matmul(a, ops.as_type(weights := ops.transpose(weights, [1, 0]), a.dtype))
    if accuracy_level == IN_BYTES and (quick := matmul_in_bytes(a, weights)) is not None:
        quick, y = (ops.as_type(each, np.float32) for each in (quick, y))
        y = ops.as_type(ops.exactly(quick, y, is_optional=True), a.dtype)
    return plus(y, bias)


@importer("com.microsoft:MatMulBnb4")
def matmul_bnb4(
    a: Value,
    b: Value,
    largest: Value,
    *,
    K: int,
    N: int,
    block_size: int,
    quant_type: int,
    training_mode: int = 0,  # only concerns memory
    transB: int = 1,
) -> Value:
    expect_one_of("quant_type", quant_type, 0, 1)
    ops.expect(min(K, N, block_size) > 0, "its sizes must be positive")
    fits = largest.size == ceil_div(N * K, block_size)
    ops.expect(fits, f"{largest.size} scales for {N * K} weights in blocks of {block_size}")
    ops.expect(b.dtype == np.uint8, f"expected packed bytes, not {b.dtype}")
    codes = ops.reshape(
        unpacked_rows(b << 4 | b >> 4, 4, 1, N * K), [N, K]
    )  # the high half comes first
    # Blocks run on from row to row, so split them into parts that do not.
    size = math.gcd(K, block_size)
    parts = ops.broadcast_to(ops.reshape(largest, [-1, 1]), [largest.size, block_size // size])
    scale = ops.reshape(ops.narrow(ops.reshape(parts, [-1]), 0, 0, N * K // size), [N, K // size])
    weights = apply(Codebook(4, 1, size, NF4 if quant_type else FP4), codes, scale)
    return ops.matmul(
        a, ops.as_type(ops.transpose(weights, [1, 0]) if transB else weights, a.dtype)
    )


@importer("com.microsoft:GatherBlockQuantized")
def gather_block_quantized(
    table: Value,
    indices: Value,
    scales: Value,
    zeros: Value | None,
    *,
    bits: int = 4,
    block_size: int = 128,
    gather_axis: int = 0,
    quantize_axis: int = 1,
) -> Value:
    expect_one_of("bits", bits, 2, 4, 8)
    ops.expect(block_size > 0, f"a block size of {block_size}")
    axis, blocked = (ops.wrap_axis(n, table.rank) for n in (gather_axis, quantize_axis))
    if isinstance(table, SubByte):
        bits, zero = table.bits, constant(0, table.dtype) if zeros is None else zeros
    else:

        def unpacked(x: Value, columns: Dim) -> Value:
            return ops.reshape(
                unpacked_rows(x, bits, x.size // x.shape[-1], columns), [*x.shape[:-1], columns]
            )

        ops.expect(
            table.size and scales.rank == table.rank, "its table or its scales are misshapen"
        )
        table, zero = (
            unpacked(table, table.shape[-1] * 8 // bits),
            constant(1 << bits - 1, np.uint8),
        )
        zero = zero if zeros is None else unpacked(zeros, scales.shape[-1])
    weights = ops.dequantize(table, scales, zero, bits=bits, axis=blocked, block=block_size)

    # Unlike Gather, it gives zeros for an index that is out of range.
    size, indices = table.shape[axis], ops.cast(indices, np.int64)
    is_inside = (indices >= -size) & (indices < size)
    y = ops.gather(weights, ops.where(is_inside, indices, 0), axis)
    kept = ops.reshape(is_inside, [*indices.shape, *[1] * (table.rank - 1 - axis)])
    return ops.as_type(ops.where(kept, y, 0), scales.dtype)
