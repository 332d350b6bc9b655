"""What runs a user's operator: their kernel with an epilogue, or a call back into NumPy."""

import numpy as np

from ferrule.graph import Value, apply
from ferrule.kernels.kernel import Kernel, Tensor
from ferrule.kernels.pointwise import Epilogue
from ferrule.ops.custom import Custom
from ferrule.testing.runner import case
from ferrule.testing.trial import Trial
from ferrule.testing.values import NUMBERS


def subtract(k: Kernel, out: Epilogue, a: Tensor, b: Tensor) -> None:
    *outer, count = out.shape
    for place, start, span in k.vector_tasks(outer, count, k.lanes(a.dtype), cost=3):
        at = (*place, start)
        out.store(at, span, a.load(at, span) - b.load(at, span))


@case(10)
def custom_operator(t: Trial) -> list[Value]:
    dtype, shape = t.pick(NUMBERS), t.shape((1, 2, 3))
    a, b = t.tensor(dtype, shape), t.tensor(dtype, shape)
    kernel = subtract if t.chance(0.6) and dtype != "f2" else None  # vectors only store float16
    return t.finish(apply(Custom("subtract", a.type, np.subtract, kernel), a, b))
