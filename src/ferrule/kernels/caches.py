"""Copying a KV cache once, with new tokens in it."""

from itertools import pairwise

import numpy as np

from ferrule.codegen import SCALAR, Index, minimum
from ferrule.graph import Value, ceil_div
from ferrule.kernels.algorithms import kernel
from ferrule.kernels.kernel import Kernel
from ferrule.kernels.pointwise import Epilogue
from ferrule.ops.caches import TOO_LONG, Splice


@kernel(Splice)
def emit_splice(
    k: Kernel, out: Epilogue, op: Splice, past: Value, new: Value, starts: Value
) -> None:
    (batch, heads, length, width), lanes = out.shape, k.lanes(new.dtype)
    work = batch * heads * length * ceil_div(width, lanes) * out.cost
    for row, head in k.tasks(batch, heads, work=work):
        start = k.tensor(starts).load([row]).to(np.int64)
        k.fail_if(
            (start < 0) | (start > k.dim(past.shape[2])), SCALAR, out.anchor.sources, TOO_LONG
        )
        edges: list[Index] = [0, start, start + k.dim(new.shape[2]), k.dim(length)]
        for source, (first, end) in zip((past, new, None), pairwise(edges), strict=True):
            for token in k.range(first, minimum(end, k.dim(length))):
                for column, span in k.vectors(k.dim(width), lanes):
                    at = row, head, token - first, column
                    x = (
                        k.constant(0, new.dtype)
                        if source is None
                        else k.tensor(source).load(at, span)
                    )
                    out.store((row, head, token, column), span, x)
