"""A model as its session's options change it: with other weights, or with fixed sizes."""

import posixpath
from collections.abc import Iterator, Mapping

import numpy as np

from ferrule.compat.onnxruntime.options import SessionOptions
from ferrule.errors import blame, expect
from ferrule.formats import ModelFile
from ferrule.formats.onnx.messages import AttributeProto, GraphProto, ModelProto, TensorProto
from ferrule.formats.onnx.tensors import dtype_of, small_float
from ferrule.formats.snapshot import Snapshot
from ferrule.graph import Array


class _Overridden(ModelFile):
    """Side files that are held in memory come before those in the folder."""

    def __init__(self, file: ModelFile, data: bytes, held: Mapping[str, bytes]) -> None:
        # Weights may have been decrypted in memory, so the default cache must not take them.
        super().__init__(file.name, data, file.folder, file.is_from_disk and not held)
        self._held_sides = {posixpath.normpath(name): Snapshot(x, 0) for name, x in held.items()}

    def side_file(self, name: str) -> Snapshot:
        if side := self._held_sides.get(posixpath.normpath(name)):
            return self.sides.setdefault(name, side)
        return super().side_file(name)


def overridden(file: ModelFile, options: SessionOptions) -> ModelFile:
    model: ModelProto = ModelProto.FromString(file.whole())
    _fix_sizes(model.graph, options._denoted_sizes)
    stored = list(_weights(model.graph))
    external = {name for name, x in stored if x and x.data_location == TensorProto.EXTERNAL}
    for name in options._external_initializers:
        expect(name in external, f"it has no initializer {name!r} that is kept in a side file")

    # Sessions share their options, so `add_initializer` may name another model's weight.
    values = options._external_initializers | options._initializers
    held = {name: bytes(data) for name, data in options._side_files.items()}
    for i, (name, tensor) in enumerate(stored):
        if name in values:
            with blame(f"the value given for {name!r}"):
                held[f"(value {i})"] = _redirect(tensor, np.asarray(values[name]), f"(value {i})")
    return _Overridden(file, model.SerializeToString(), held)


def _fix_sizes(graph: GraphProto, sizes: Mapping[str, int]) -> None:
    for x in graph.input:
        for dim in x.type.tensor_type.shape.dim:
            if (size := sizes.get(dim.denotation.lower())) is not None:
                fits = not dim.HasField("dim_value") or dim.dim_value == size
                expect(
                    fits, f"input {x.name!r} has a {dim.denotation} of {dim.dim_value}, not {size}"
                )
                dim.dim_value = size


def _weights(graph: GraphProto) -> Iterator[tuple[str, TensorProto | None]]:
    """In branches and loops too. ONNX Runtime counts a `Constant` node as an initializer."""
    yield from ((x.name, x) for x in graph.initializer)
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.type == AttributeProto.GRAPH:
                yield from _weights(attribute.g)
            elif node.op_type == "Constant" and node.output:
                yield node.output[0], attribute.t if attribute.HasField("t") else None


def _redirect(tensor: TensorProto | None, value: Array, location: str) -> bytes:
    """Make the tensor refer to a side file, and give that file's contents."""
    expect(tensor is not None, "the model does not store it as a tensor")
    assert tensor is not None
    dtype, shape = small_float(tensor.data_type) or dtype_of(tensor.data_type), list(tensor.dims)
    wrong = f"expected {dtype} {shape}, got {value.dtype} {list(value.shape)}"
    expect((value.dtype, list(value.shape)) == (dtype, shape), wrong)
    empty = TensorProto(name=tensor.name, data_type=tensor.data_type, dims=shape)
    tensor.CopyFrom(empty)
    tensor.data_location = TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value=location)
    tensor.external_data.add(key="length", value=str(value.nbytes))
    return value.tobytes()
