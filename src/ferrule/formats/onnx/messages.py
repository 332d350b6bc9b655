"""ONNX's protobuf messages.

They come from the `onnx` package's generated module, which is loaded by itself. Importing the whole
package can take over a second, and only a few models need the rest of it.
"""

from importlib.machinery import PathFinder
from importlib.util import find_spec, module_from_spec
from types import ModuleType
from typing import TYPE_CHECKING

__all__ = [
    "AttributeProto",
    "FunctionProto",
    "GraphProto",
    "ModelProto",
    "NodeProto",
    "OperatorSetIdProto",
    "TensorProto",
    "TypeProto",
    "ValueInfoProto",
]


def _generated() -> ModuleType:
    package = find_spec("onnx")
    assert package
    spec = PathFinder.find_spec("onnx.onnx_ml_pb2", package.submodule_search_locations)
    assert spec and spec.loader
    spec.loader.exec_module(module := module_from_spec(spec))
    return module


if TYPE_CHECKING:
    from onnx import (
        AttributeProto,
        FunctionProto,
        GraphProto,
        ModelProto,
        NodeProto,
        OperatorSetIdProto,
        TensorProto,
        TypeProto,
        ValueInfoProto,
    )
else:
    globals().update((name, x) for name, x in vars(_generated()).items() if name in __all__)
