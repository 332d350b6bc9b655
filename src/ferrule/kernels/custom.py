"""A user's own primitive: their kernel, or else a call back into their NumPy function."""

from ferrule.codegen.python import Strided, call_python
from ferrule.errors import FerruleError, blame
from ferrule.graph import Value
from ferrule.graph.graph import describe
from ferrule.kernels.algorithms import kernel
from ferrule.kernels.kernel import Kernel, Tensor
from ferrule.kernels.pointwise import Epilogue
from ferrule.ops import expect
from ferrule.ops.custom import Custom, NumpyStep


@kernel(Custom)
def emit_custom(k: Kernel, out: Epilogue, op: Custom, *inputs: Value) -> None:
    tensors, place = [k.tensor(x) for x in inputs], describe(out.anchor.sources)
    if op.kernel:
        with blame(place):
            try:
                op.kernel(k, out, *tensors)
            except Exception as error:
                raise FerruleError(f"the kernel of {op.label} raised {error!r}") from error
            has_tasks = not isinstance(k.task_count, int) or k.task_count
            expect(has_tasks, f"the kernel of {op.label} must loop over `tasks` or `vector_tasks`")
        return

    step = NumpyStep(place, op.label, op.reference)
    for _ in k.tasks(work=0):
        call_python(k, k.object, step, [_strided(x) for x in (out.result, *tensors)])


def _strided(x: Tensor) -> Strided:
    shape, strides = ([x.k.dim(n) for n in dims] for dims in (x.shape, x.layout.strides))
    return Strided(x.pointer.address, x.dtype, shape, strides)
