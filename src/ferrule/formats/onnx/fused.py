"""The fused operators that ONNX Runtime's optimisers write, taken apart again."""

import numpy as np

from ferrule import ops
from ferrule.formats.common.formulas import softplus
from ferrule.formats.onnx.activations import gelu, swish
from ferrule.formats.onnx.normalization import layer_normalization
from ferrule.formats.onnx.products import gemm
from ferrule.formats.onnx.registry import IMPORTERS, Floats, Ints, expect_one_of, importer
from ferrule.formats.onnx.windows import conv
from ferrule.graph import Value

# The operators that may follow a fused one, with their attributes in the order they are listed.
ACTIVATIONS = {
    "Celu": ("alpha",),
    "Clip": ("min", "max"),
    "Elu": ("alpha",),
    "HardSigmoid": ("alpha", "beta"),
    "HardSwish": (),
    "LeakyRelu": ("alpha",),
    "ParametricSoftplus": ("alpha", "beta"),
    "Relu": (),
    "ScaledTanh": ("alpha", "beta"),
    "Selu": ("alpha", "gamma"),
    "Sigmoid": (),
    "Softplus": (),
    "Softsign": (),
    "Tanh": (),
    "ThresholdedRelu": ("alpha",),
}


@importer("ParametricSoftplus")
def parametric_softplus(x: Value, *, alpha: float, beta: float) -> Value:
    return softplus(x * beta) * alpha


@importer("ScaledTanh")
def scaled_tanh(x: Value, *, alpha: float, beta: float) -> Value:
    return ops.tanh(x * beta) * alpha


def activated(x: Value, name: str, parameters: Floats) -> Value:
    if not name:
        return x
    expect_one_of("activation", name, *ACTIVATIONS)
    ops.expect(len(parameters) == len(ACTIVATIONS[name]), f"{name} cannot take {parameters}")
    attributes = dict(zip(ACTIVATIONS[name], parameters, strict=True))
    y: Value = IMPORTERS[name][0].function(x, **attributes)
    return y


def plus(x: Value, term: Value | None) -> Value:
    return x if term is None else x + term


@importer("com.microsoft:FusedConv")
def fused_conv(
    x: Value,
    w: Value,
    bias: Value | None,
    residual: Value | None,
    *,
    activation: str = "",
    activation_params: Floats = (),
    auto_pad: str = "NOTSET",
    dilations: Ints = (),
    group: int = 1,
    kernel_shape: Ints = (),
    pads: Ints = (),
    strides: Ints = (),
) -> Value:
    sizes = {"dilations": dilations, "kernel_shape": kernel_shape, "pads": pads, "strides": strides}
    y = conv(x, w, bias, auto_pad=auto_pad, group=group, **sizes)
    return activated(plus(y, residual), activation, activation_params)


@importer("com.microsoft:FusedGemm")
def fused_gemm(
    a: Value,
    b: Value,
    c: Value | None,
    *,
    activation: str = "",
    activation_alpha: float | None = None,
    activation_beta: float | None = None,
    activation_gamma: float | None = None,
    alpha: float = 1.0,
    beta: float = 1.0,
    transA: int = 0,
    transB: int = 0,
) -> Value:
    y = gemm(a, b, c, alpha=alpha, beta=beta, transA=transA, transB=transB)
    given = {"alpha": activation_alpha, "beta": activation_beta, "gamma": activation_gamma}
    taken = (given.get(name) for name in ACTIVATIONS.get(activation, ()))
    return activated(y, activation, [p for p in taken if p is not None])


@importer("com.microsoft:FusedMatMul", "com.microsoft:TransposeMatMul")
def fused_matmul(
    a: Value,
    b: Value,
    *,
    alpha: float = 1.0,
    transA: int = 0,
    transB: int = 0,
    transBatchA: int = 0,
    transBatchB: int = 0,
) -> Value:
    def arranged(x: Value, flip: int, rows_first: int) -> Value:
        x = ops.move_axis(x, 0, -2) if rows_first else x
        return ops.move_axis(x, -1, -2) if flip and x.rank > 1 else x

    return ops.matmul(arranged(a, transA, transBatchA), arranged(b, transB, transBatchB)) * alpha


@importer("com.microsoft:BiasGelu")
def bias_gelu(x: Value, bias: Value) -> Value:
    return gelu(x + bias)


@importer("com.microsoft:FastGelu")
def fast_gelu(x: Value, bias: Value | None) -> Value:
    return gelu(plus(x, bias), approximate="tanh")


@importer("com.microsoft:QuickGelu")
def quick_gelu(x: Value, *, alpha: float = 1.702) -> Value:
    return swish(x, alpha=alpha)


@importer("com.microsoft:SkipLayerNormalization")
def skip_layer_normalization(
    x: Value,
    skip: Value,
    gamma: Value,
    beta: Value | None,
    bias: Value | None,
    *,
    epsilon: float = 1e-12,
) -> list[Value]:
    total = plus(x + skip, bias)
    return [*layer_normalization(total, gamma, beta, epsilon=epsilon, outputs=3), total]


@importer("com.microsoft:SkipSimplifiedLayerNormalization")
def skip_rms_normalization(
    x: Value, skip: Value, gamma: Value, bias: Value | None, *, epsilon: float = 1e-12
) -> list[Value]:
    total = plus(x + skip, bias)
    inverse = ops.rsqrt(ops.mean(total * total, -1, True) + epsilon)
    shown = ops.cast(inverse, np.promote_types(x.dtype, np.float32))
    return [total * inverse * gamma, ops.full(shown.shape, 0, shown.dtype), shown, total]


@importer("com.microsoft:EmbedLayerNormalization")
def embed_layer_normalization(
    ids: Value,
    segments: Value | None,
    word_table: Value,
    position_table: Value,
    segment_table: Value | None,
    gamma: Value,
    beta: Value,
    mask: Value | None,
    positions: Value | None,
    *,
    epsilon: float = 1e-12,
    mask_index_type: int = 1,  # only says whether the second output is there
) -> list[Value]:
    """The normalized embeddings, each row's count of unmasked tokens, and the plain embeddings."""
    ops.expect(ids.rank == 2, f"expected [batch, tokens], not {list(ids.shape)}")
    positions = ops.iota(ids.shape[1]) if positions is None else positions
    total = ops.gather(word_table, ids, negative=False)
    total += ops.gather(position_table, positions, negative=False)
    if segments is not None and segment_table is not None:
        total += ops.gather(segment_table, segments, negative=False)
    kept = ops.full(ids.shape, False, bool) if mask is None else ops.equal(mask, 1)
    (y,) = layer_normalization(total, gamma, beta, epsilon=epsilon, outputs=1)
    return [y, ops.reduce("add", ops.cast(kept, np.int32), 1), total]
