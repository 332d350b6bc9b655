"""float16 is a type to store in. Computing in it would overflow at 65,504.

`apply` builds each float16 node in float32 and marks the result with a *deferred* cast, which the
next node looks through. So only what cannot look through it rounds: an output, a state, a
custom operator's input, or a `cast`. Both engines run this one graph.
"""

from collections.abc import Sequence

import numpy as np

from ferrule.graph import Op, Value, apply
from ferrule.ops.elementwise import Cast, Check, Elementwise, Where, as_type, cast
from ferrule.ops.movement import Concat, Gather, Pad, Resample
from ferrule.ops.ordering import Accumulate, Order, Scatter
from ferrule.ops.products import Conv, MatMul
from ferrule.ops.reductions import LRN, Reduce, Softmax
from ferrule.ops.views import ViewOp
from ferrule.ops.windows import Pool

SUMS = (Accumulate, Conv, LRN, MatMul, Pool, Reduce, Resample, Scatter, Softmax)
COMPUTING = (Elementwise, Order, *SUMS)
MOVING = (Cast, Check, Concat, Gather, Pad, ViewOp, Where)  # what is rounded already moves as it is


def in_float32(op: Op, inputs: Sequence[Value], result: np.dtype) -> Value | None:
    """The result of a node with float16 inputs, unless it takes them as they are."""
    is_pending = any(map(_is_deferred, inputs))
    moves = isinstance(op, MOVING) or op == Scatter(None)
    if not (is_pending if moves else isinstance(op, COMPUTING)):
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
