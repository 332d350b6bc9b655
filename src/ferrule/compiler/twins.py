"""Writing a kernel only once for all the layers that differ in nothing but their weights."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ferrule import kernels
from ferrule.codegen import Target
from ferrule.codegen.python import Callback
from ferrule.compiler.entry import EmittedKernel
from ferrule.compiler.steps import Launch, views_of
from ferrule.compiler.views import View
from ferrule.errors import compiling
from ferrule.graph import Array, Sym, Type, Value, placeholder
from ferrule.graph.graph import describe
from ferrule.kernels.kernel import Argument, Derivation


def write_kernel(launch: Launch, target: Target) -> tuple[kernels.Kernel, list[Value]]:
    """The kernel, and the values that stand in it for `views_of(launch)`."""
    tensors = [placeholder(*launch.output.type), *launch.op.body.inputs]
    layouts = {x: view.layout for x, view in zip(tensors, views_of(launch), strict=True)}
    return kernels.emit(launch.op, tensors[0], layouts, target), tensors


@dataclass(frozen=True)
class _Written:
    kernel: EmittedKernel  # but for its arguments
    text: str
    arguments: list[Argument]
    tensors: list[Value]
    derivations: list[tuple[int, Derivation]]  # with the number of each one's constant


class KernelWriter:
    def __init__(self, target: Target) -> None:
        self._target = target
        self._written: dict[Hashable, list[_Written]] = {}

    def write(self, launch: Launch) -> tuple[EmittedKernel, str]:
        with compiling(partial(describe, launch.sources)):
            key, constants = _structure(launch)
            for twin in self._written.get(key, ()):
                if (arrays := _rederived(twin, constants)) is not None:
                    return _bound(twin, launch, arrays), twin.text
            return self._write_new(launch, key, constants)

    def _write_new(
        self, launch: Launch, key: Hashable, constants: list[Value]
    ) -> tuple[EmittedKernel, str]:
        k, tensors = write_kernel(launch, self._target)
        name, text = k.finish()
        kernel = EmittedKernel(name, [], k.task_count, k.work, k.scratch_bytes, k.errors)
        numbered = [(constants.index(d.source), d) for d in k.derivations if d.source in constants]
        written = _Written(kernel, text, k.arguments, tensors, numbered)
        if not k.errors and len(numbered) == len(k.derivations):  # errors name their own nodes
            self._written.setdefault(key, []).append(written)
        return _bound(written, launch, {}), text


def _structure(launch: Launch) -> tuple[Hashable, list[Value]]:
    """All that a kernel's code depends on, but for what it derives from the constants listed."""
    body, constants = launch.op.body, list[Value]()
    numbers = {x: i for i, x in enumerate(body.inputs)}

    def operand(x: Value) -> Hashable:
        if x in numbers:
            return numbers[x]
        assert x.data is not None
        numbers[x] = len(numbers)
        constants.append(x)
        return x.type, x.data.tobytes() if x.data.size == 1 else None

    nodes = []
    for node in body.nodes:
        nodes.append((node.op, *map(operand, node.inputs)))
        numbers[node.output] = len(numbers)
    views = ((view.type, view.layout.strides) for view in views_of(launch))
    return (*nodes, *views, *(x.type for x in body.inputs), operand(body.outputs[0])), constants


def _rederived(twin: _Written, constants: Sequence[Value]) -> dict[int, Array] | None:
    """The arrays in place of the twin's, by their ids; or None if these weights need other code."""
    arrays = {}
    for number, (_, function, before) in twin.derivations:
        after = function(constants[number].data)
        for old, new in zip(_parts(before), _parts(after), strict=True):
            if isinstance(old, np.ndarray) and isinstance(new, np.ndarray):
                arrays[id(old)], old, new = new, old.dtype, new.dtype
            if type(old) is not type(new) or old != new:
                return None
    return arrays


def _parts(result: object) -> tuple[object, ...]:
    return result if isinstance(result, tuple) else (result,)


def _bound(written: _Written, launch: Launch, arrays: dict[int, Array]) -> EmittedKernel:
    views = dict(zip(written.tensors, views_of(launch), strict=True))

    def resolve(argument: Argument) -> View | Sym | Callback:
        if isinstance(argument, np.ndarray):
            array = arrays.get(id(argument), argument)
            return View.new(Type(array.dtype, array.shape), data=array)
        return views[argument] if isinstance(argument, Value) else argument

    return replace(written.kernel, arguments=list(map(resolve, written.arguments)))
