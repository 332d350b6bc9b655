"""float16 is a type to store in. Computing in it would overflow at 65,504.

`apply` builds each float16 node in float32 and marks the result with a *deferred* cast, which the
next node looks through. So only what cannot look through it rounds: an output, a state, a
custom operator's input, or a `cast`. Both engines run this one graph.
"""

from collections.abc import Sequence

import numpy as np

from ferrule.graph import Halves, Op, Value, apply
from ferrule.graph.constants import SMALL
from ferrule.ops.elementwise import Cast, as_type, cast
from ferrule.ops.weight_formats.floats import Float16


def in_float32(op: Op, inputs: Sequence[Value], result: np.dtype) -> Value | None:
    """The result of a node with float16 inputs, unless it takes them as they are."""
    if op == Cast(np.dtype(np.float32)) and inputs[0].constant and inputs[0].size > SMALL:
        return apply(Float16(), *inputs)
    is_pending = any(map(_is_deferred, inputs))
    if op.halves is Halves.KEEPS or (op.halves is Halves.MOVES and not is_pending):
        return None
    return as_type(apply(op, *map(widened, inputs)), result)


def rounded(x: Value) -> Value:
    """`x` as it would be stored."""
    return cast(x, x.dtype)


def _is_deferred(x: Value) -> bool:
    return isinstance(x.op, Cast) and x.op.is_deferred


def widened(x: Value) -> Value:
    """In float32, if it is float16."""
    if x.dtype != np.float16:
        return x
    return x.operands[0] if _is_deferred(x) else cast(x, np.float32)


Value.in_float32 = in_float32
