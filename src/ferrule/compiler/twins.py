"""Writing a kernel only once for all the layers that differ in nothing but their weights."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ferrule import kernels
from ferrule.codegen import Target
from ferrule.codegen.python import Callback
from ferrule.compiler.entry import EmittedKernel
from ferrule.compiler.steps import Launch, views_of
from ferrule.compiler.views import View
from ferrule.errors import compiling
from ferrule.graph import Array, Sym, Value, placeholder
from ferrule.graph.graph import describe
from ferrule.kernels.kernel import Argument, Derivation

Results = tuple[Any, ...]  # of one derivation


def write_kernel(launch: Launch, target: Target) -> tuple[kernels.Kernel, list[Value]]:
    """The kernel, and the values that stand in it for `views_of(launch)`."""
    tensors = [placeholder(*launch.output.type), *launch.op.body.inputs]
    layouts = {x: view.layout for x, view in zip(tensors, views_of(launch), strict=True)}
    return kernels.emit(launch.op, tensors[0], layouts, target), tensors


class _Part(NamedTuple):
    """One of the arrays that a kernel derives from its constants."""

    derivation: int
    number: int


@dataclass(frozen=True)
class _Written:
    """A kernel, without its weights."""

    kernel: EmittedKernel  # but for its arguments
    text: str
    tensors: list[Value]
    arguments: list[Argument | _Part]
    derivations: list[Derivation]  # whose results are only `_choices`


class KernelWriter:
    def __init__(self, target: Target, store: Callable[[Array], View]) -> None:
        self._target, self._store = target, store
        self._written: dict[Hashable, list[tuple[_Written, list[Value]]]] = {}

    def write(self, launch: Launch) -> tuple[EmittedKernel, str]:
        with compiling(partial(describe, launch.sources)):
            key, constants = _structure(launch)
            for twin, its_constants in self._written.get(key, ()):
                ours = dict(zip(its_constants, constants, strict=True))
                if (results := _rederived(twin, ours)) is not None:
                    return self._bound(twin, launch, results), twin.text
            written, results = _write_new(launch, self._target)
            is_plain = all(derivation.source in constants for derivation in written.derivations)
            if is_plain and not written.kernel.errors:  # errors name their own nodes
                self._written.setdefault(key, []).append((written, constants))
            return self._bound(written, launch, results), written.text

    def _bound(self, written: _Written, launch: Launch, results: list[Results]) -> EmittedKernel:
        views = dict(zip(written.tensors, views_of(launch), strict=True))

        def resolve(argument: Argument | _Part) -> View | Sym | Callback:
            if isinstance(argument, _Part):
                return self._store(results[argument.derivation][argument.number])
            if isinstance(argument, np.ndarray):
                return self._store(argument)
            return views[argument] if isinstance(argument, Value) else argument

        return replace(written.kernel, arguments=list(map(resolve, written.arguments)))


def _write_new(launch: Launch, target: Target) -> tuple[_Written, list[Results]]:
    k, tensors = write_kernel(launch, target)
    name, text = k.finish()
    results = [_listed(derivation.result) for derivation in k.derivations]
    parts = {id(x): _Part(i, j) for i, xs in enumerate(results) for j, x in enumerate(xs)}
    arguments = [parts.get(id(x), x) if isinstance(x, np.ndarray) else x for x in k.arguments]
    derivations = [d._replace(result=_choices(_listed(d.result))) for d in k.derivations]
    k.arguments, k.derivations = [], []  # the functions may refer to the kernel
    kernel = EmittedKernel(name, [], k.task_count, k.work, k.scratch_bytes, k.errors)
    return _Written(kernel, text, tensors, arguments, derivations), results


def _rederived(twin: _Written, constants: dict[Value, Value]) -> list[Results] | None:
    """None if these weights need other code."""
    results = []
    for source, function, choices in twin.derivations:
        results.append(_listed(function(constants[source].data)))
        if _choices(results[-1]) != choices:
            return None
    return results


def _listed(result: object) -> Results:
    return result if isinstance(result, tuple) else (result,)


def _choices(results: Results) -> list[object]:
    return [x.dtype.str if isinstance(x, np.ndarray) else x for x in results]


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
