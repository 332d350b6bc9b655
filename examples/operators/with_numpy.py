"""An operator in NumPy. The compiled program calls back into Python for this one step."""

import numpy as np

import ferrule


@ferrule.operator("example:Median", result=lambda x: (x.dtype, x.shape[:-1]))
def median(x):
    return np.median(x, axis=-1)
