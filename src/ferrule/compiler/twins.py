"""Writing a kernel only once for all the layers that differ in nothing but their weights."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import partial

from ferrule import kernels
from ferrule.codegen import Target
from ferrule.codegen.python import Callback
from ferrule.compiler.entry import EmittedKernel
from ferrule.compiler.steps import Launch, views_of
from ferrule.compiler.views import View
from ferrule.errors import compiling
from ferrule.graph import Constant, Sym, Value, placeholder
from ferrule.graph.graph import describe
from ferrule.kernels.kernel import Argument


def write_kernel(launch: Launch, target: Target) -> tuple[kernels.Kernel, list[Value]]:
    """The kernel, and its placeholder for each of `views_of(launch)`."""
    tensors = [placeholder(*launch.output.type), *launch.op.body.inputs]
    layouts = {x: view.layout for x, view in zip(tensors, views_of(launch), strict=True)}
    return kernels.emit(launch.op, launch.algorithm, tensors[0], layouts, target), tensors


@dataclass(frozen=True)
class _Written:
    kernel: EmittedKernel  # with no arguments bound
    text: str
    tensors: list[Value]  # the kernel's placeholders for a launch's views
    constants: list[Value]
    arguments: list[Argument]


class KernelWriter:
    def __init__(self, target: Target, store: Callable[[Constant], View]) -> None:
        self._target, self._store = target, store
        self._written: dict[Hashable, _Written] = {}

    def write(self, launch: Launch) -> tuple[EmittedKernel, str]:
        with compiling(partial(describe, launch.sources)):
            key, constants = _structure(launch)
            if not (written := self._written.get(key)):
                k, tensors = write_kernel(launch, self._target)
                name, text = k.finish()
                kernel = EmittedKernel(name, [], k.task_count, k.work, k.scratch_bytes, k.errors)
                written = _Written(kernel, text, tensors, constants, k.arguments)
                if not k.errors:  # error messages name a node, so cannot be shared
                    self._written[key] = written
            return self._bound(written, launch, constants), written.text

    def _bound(self, written: _Written, launch: Launch, constants: list[Value]) -> EmittedKernel:
        views = dict(zip(written.tensors, views_of(launch), strict=True))
        ours = dict(zip(written.constants, constants, strict=True))

        def resolve(argument: Argument) -> View | Sym | Callback:
            if isinstance(argument, Value):
                constant = ours.get(argument, argument).constant
                return self._store(constant) if constant else views[argument]
            if isinstance(argument, str):
                return self._store(launch.algorithm.packed[argument])
            return self._store(argument) if isinstance(argument, Constant) else argument

        return replace(written.kernel, arguments=list(map(resolve, written.arguments)))


def _structure(launch: Launch) -> tuple[Hashable, list[Value]]:
    """A key of all that a kernel's code depends on, and the constants that the kernel reads."""
    body, constants = launch.op.body, list[Value]()
    numbers = {x: i for i, x in enumerate(body.inputs)}

    def operand(x: Value) -> Hashable:
        if x in numbers:
            return numbers[x]
        assert x.constant
        numbers[x] = len(numbers)
        constants.append(x)
        return x.type, x.constant.read().tobytes() if x.size == 1 else None

    nodes = []
    for node in body.nodes:
        nodes.append((node.op, *map(operand, node.inputs)))
        numbers[node.output] = len(numbers)
    views = ((view.type, view.layout.strides) for view in views_of(launch))
    ends = *(x.type for x in body.inputs), operand(body.outputs[0])
    return (launch.algorithm.emit, launch.algorithm.choices, *nodes, *views, *ends), constants
