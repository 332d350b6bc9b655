"""One subgraph of a file: its tensors by index, and the `Model` that computes them."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import tflite

from ferrule import formats
from ferrule.compat.environment import open_network
from ferrule.compat.litert.details import details
from ferrule.compat.standin import BadCall, BadValue, raising
from ferrule.errors import FerruleError, blame, expect
from ferrule.formats import Selection
from ferrule.formats.tflite.flatten import resources_of
from ferrule.formats.tflite.reader import DAMAGE, File, Subgraph
from ferrule.formats.tflite.tensors import Spec
from ferrule.graph import Array
from ferrule.model import Model
from ferrule.ops import contents
from ferrule.variants.network import Network

Shape = tuple[int, ...]


class Loaded(NamedTuple):
    """A file, and how an interpreter was asked to run it."""

    source: formats.ModelFile
    data: bytes
    file: File
    threads: int
    keep_all: bool  # every result of the first subgraph's operators is an output
    compress: bool  # of zero points, in a tensor's details


class Runner:
    def __init__(self, loaded: Loaded, number: int) -> None:
        self._loaded, self._name = loaded, loaded.source.name
        self._table = tflite.Model.GetRootAs(loaded.data, 0).Subgraphs(number)
        self.graph = graph = loaded.file.subgraphs[number]
        self._indices = {spec: i for i, spec in enumerate(graph.tensors)}
        self._selection, self._inputs, self._outputs = _entry(loaded, graph)
        self._shapes = {spec: spec.shape for spec in graph.tensors}
        self._arrays: dict[Spec, Array] = {}
        self._feeds: dict[str, Array] | None = None  # None until allocated, and after a resize

    def spec(self, index: int) -> Spec:
        if not 0 <= index < len(self.graph.tensors):
            raise BadValue(f"there is no tensor {index}: the last is {len(self._indices) - 1}")
        return self.graph.tensors[index]

    def details(self, spec: Spec) -> dict[str, Any]:
        index = self._indices[spec]
        try:
            return details(
                self._table.Tensors(index), index, self._shapes[spec], self._loaded.compress
            )
        except DAMAGE as error:
            raise BadValue(f"{self._name}: tensor {spec.name!r} is damaged ({error})") from error

    def resize(self, spec: Spec, sizes: Iterable[int], strict: bool) -> None:
        shape = tuple(map(int, sizes))
        with raising(BadCall), blame(f"resizing {spec.name!r} to {list(shape)}"):
            # Any other tensor takes the size too, until allocating works out its own.
            is_fixed = spec.stored is not None or spec.is_variable
            expect(spec in self.graph.inputs or not is_fixed, "it is a constant or a variable")
            expect(min(shape, default=0) >= 0, "a size is negative")
            if strict:
                expect(len(shape) == len(spec.shape), f"its rank is {len(spec.shape)}")
                changed = [i for i, size in enumerate(shape) if size != spec.shape[i]]
                fixed = [axis for axis in changed if axis not in spec.varying]
                expect(not fixed, f"the file fixes the axes {fixed} of {list(spec.shape)}")
        if shape != self._shapes[spec]:
            self._shapes[spec], self._feeds = shape, None

    def allocate(self, infer: bool = True) -> None:
        """`infer` works out the outputs' shapes now, where otherwise a run shows them."""
        if self._feeds is not None:
            return
        with raising(BadCall), blame(self._name):
            fed = {x.name: self._inputs[x.name] for x in self._model.inputs}
            held = list(self.graph.inputs)
            if infer:
                found = self._infer(*(self._shapes[spec] for spec in fed.values()))
                self._shapes.update((self._outputs[name], shape) for name, shape in found.items())
                held += self._outputs.values()
            self._arrays = {spec: self._zeros(spec) for spec in held}
        self._feeds = {name: self._arrays[spec] for name, spec in fed.items()}
        self.reset()

    def array(self, spec: Spec) -> Array:
        """The tensor's own memory. A constant's is read-only."""
        if self._feeds is not None and spec in self._arrays:
            return self._arrays[spec]
        if spec.stored is not None and not spec.is_variable:
            return np.broadcast_to(contents(spec.stored), spec.shape)
        if self._feeds is None:
            raise BadValue(f"tensor {spec.name!r} has no data yet: call allocate_tensors()")
        hint = "" if spec.is_variable else ": pass experimental_preserve_all_tensors=True"
        raise BadValue(f"the inner tensor {spec.name!r} is not kept{hint}")

    def write(self, spec: Spec, value: Any) -> None:
        if spec not in self.graph.inputs:
            raise BadValue(f"cannot set the tensor {spec.name!r}: it is not an input")
        target, given = self.array(spec), np.asarray(value)
        if (given.dtype, given.shape) != (target.dtype, target.shape):
            wanted, got = (f"{x.dtype} {list(x.shape)}" for x in (target, given))
            raise BadValue(f"input {spec.name!r}: expected {wanted}, got {got}")
        target[...] = given

    def invoke(self) -> None:
        if self._feeds is None:
            raise BadCall("call allocate_tensors() first, and again after resizing an input")
        try:
            results = self._model.run(self._feeds)
        except FerruleError as error:
            raise BadCall(str(error)) from error
        for name, result in results.items():
            if (spec := self._outputs[name]) not in self.graph.inputs:
                self._arrays[spec], self._shapes[spec] = result, result.shape

    def reset(self) -> None:
        """As in LiteRT, this is for variable tensors: resource variables keep their values."""
        names = {spec.name for spec in self.graph.tensors if spec.is_variable}
        if self._feeds is not None and names:
            self._model.reset(names)

    @cached_property
    def _model(self) -> Model:
        loaded = self._loaded
        _expect_own_variables(self.graph, loaded.file)
        network = open_network(loaded.source, threads=loaded.threads, **vars(self._selection))
        network.allow_any_shape(self._inputs)
        return Model(network)

    @cached_property
    def _infer(self) -> Callable[..., Mapping[str, Shape]]:
        return lru_cache(1024)(partial(_output_shapes, self._model.network))

    def _zeros(self, spec: Spec) -> Array:
        try:
            return np.zeros(self._shapes[spec], spec.declared)
        except (MemoryError, ValueError) as error:
            raise FerruleError(f"cannot allocate the tensor {spec.name!r}: {error}") from error


def _entry(loaded: Loaded, graph: Subgraph) -> tuple[Selection, dict[str, Spec], dict[str, Spec]]:
    """How to load a subgraph, and the names that its inputs and outputs then have."""
    if graph is not loaded.file.subgraphs[0]:
        for key, signature in loaded.file.signatures.items():
            if signature.subgraph is graph:
                return Selection(signature=key), signature.inputs, signature.outputs
    inner = [x for op in graph.operators if loaded.keep_all for x in op.outputs]
    inner = [x for x in inner if not (x.defect or x.is_list)]
    inputs, outputs = ({x.name: x for x in xs} for xs in (graph.inputs, graph.outputs + inner))
    return Selection(outputs=tuple(outputs) if inner else None), inputs, outputs


def _output_shapes(network: Network, *shapes: Sequence[int]) -> Mapping[str, Shape]:
    """None are known where one depends on the inputs' contents."""
    face = network.interface
    blanks = (np.zeros((), x.stored_as) for x in face.inputs)
    arrays = [*map(np.broadcast_to, blanks, shapes), *face.state.values()]
    pairs = zip(face.outputs, network.output_shapes(arrays), strict=False)
    return {info.name: shape for info, shape in pairs}


def _expect_own_variables(graph: Subgraph, file: File) -> None:
    """Each subgraph is a `Model` with its own state, so it would miss another's writes."""
    used, _ = resources_of(graph, file.subgraphs)
    for key, signature in file.signatures.items() if used else ():
        if signature.subgraph is not graph:
            shared = used & resources_of(signature.subgraph, file.subgraphs)[1]
            expect(not shared, f"signatures cannot share variables, and {key!r} sets {shared}")
