"""An operator with a vector kernel of its own, and the NumPy reference that judges it."""

import numpy as np

import ferrule
from ferrule.codegen import maximum, minimum


def kernel(k, out, x):
    *outer, count = out.shape
    for place, start, span in k.vector_tasks(outer, count, k.lanes(x.dtype), cost=8):
        a, b, c = (x.load((*place, start + i), span) for i in range(3))
        out.store((*place, start), span, maximum(minimum(a, b), minimum(maximum(a, b), c)))


def result(x):
    return x.dtype, (*x.shape[:-1], x.shape[-1] - 2)


@ferrule.operator("example:MedianOfThree", result=result, kernel=kernel)
def median_of_three(x):
    return np.sort([x[..., :-2], x[..., 1:-1], x[..., 2:]], axis=0)[1]
