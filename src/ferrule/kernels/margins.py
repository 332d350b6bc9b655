"""The margins of a padded tensor. Its producer has already written the inside."""

from dataclasses import replace

from ferrule.graph import Value, same, size_of
from ferrule.kernels.algorithms import kernel
from ferrule.kernels.kernel import Kernel
from ferrule.kernels.layout import Layout, last_run
from ferrule.kernels.pointwise import Epilogue
from ferrule.ops.checks import replace_dim
from ferrule.ops.movement import Pad


@kernel(Pad)
def emit_margins(k: Kernel, out: Epilogue, op: Pad, x: Value, fill: Value) -> None:
    inside, lanes, axes = out.result, k.lanes(x.dtype), range(x.rank)
    for _ in k.tasks(work=0):
        value = k.tensor(fill).pointer[0]
        for axis, (before, after) in enumerate(op.pads):
            shape, strides = inside.layout.shape, inside.layout.strides
            for start, count in ((0, before), (before + x.shape[axis], after)):
                if same(count, 0):
                    continue
                layout = Layout(replace_dim(shape, axis, count), strides)
                inner = last_run([layout], axes)
                outer, first = axes[: x.rank - len(inner)], k.dim(start * strides[axis])
                side = replace(inside, pointer=inside.pointer + first, layout=layout)
                for row in k.loop(k.dim(size_of(layout.shape[i] for i in outer))):
                    length = k.dim(size_of(layout.shape[i] for i in inner))
                    for column, span in k.vectors(length, lanes):
                        side.grouped(outer, inner).store((row, column), span, value)
            rest = Layout(replace_dim(shape, axis, x.shape[axis]), strides)
            inside = replace(
                inside, pointer=inside.pointer + k.dim(before * strides[axis]), layout=rest
            )
