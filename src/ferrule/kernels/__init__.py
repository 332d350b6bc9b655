"""Machine code for fused nodes. Importing a module of kernels registers them."""

import importlib
import pkgutil
from collections.abc import Mapping

from ferrule.codegen import Target
from ferrule.graph import Value
from ferrule.kernels.algorithms import SELECTORS, Algorithm
from ferrule.kernels.attention import select_attention
from ferrule.kernels.kernel import Kernel
from ferrule.kernels.layout import Layout
from ferrule.kernels.loops import emit_loops
from ferrule.kernels.pointwise import Epilogue
from ferrule.ops.regions import Fused

__all__ = ["Algorithm", "Kernel", "Layout", "emit", "select"]

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")


def select(op: Fused, target: Target) -> Algorithm:
    """The one place where a fused node's kernel is chosen."""
    if len(op.anchors) > 1:
        return select_attention(op, target)
    return SELECTORS[type(op.anchor.op)](op.anchor, target) if op.anchor else Algorithm(emit_loops)


def emit(
    op: Fused, algorithm: Algorithm, result: Value, layouts: Mapping[Value, Layout], target: Target
) -> Kernel:
    """Write the kernel, given the layouts of the body's inputs and of `result`."""
    k = Kernel(target, layouts)
    if len(op.anchors) == 1 and (anchor := op.anchor):
        out = Epilogue(k, op.body, result, anchor)
        algorithm.emit(k, out, anchor.op, *anchor.inputs, *algorithm.choices)
    else:
        algorithm.emit(k, op.body, result)
    return k
