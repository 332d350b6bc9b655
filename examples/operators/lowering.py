"""An operator made of Ferrule's primitives. It is fused and compiled like a built-in one."""

import ferrule
from ferrule import ops


@ferrule.operator("example:Snake")
def snake(x, *, alpha=1.0):
    wave = ops.sin(x * alpha)
    return x + wave * wave / alpha
