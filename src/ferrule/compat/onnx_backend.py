"""ONNX's standard backend interface: `prepare(model).run(inputs)`.

Pass this module wherever a backend is wanted, such as to `onnx.backend.test.BackendTest`.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper
from onnx.backend import base

from ferrule import formats
from ferrule.compat.environment import open_network
from ferrule.errors import FerruleError, blame
from ferrule.model import Model

__all__ = ["is_compatible", "prepare", "run_model", "run_node", "supports_device"]

OPTIONS = ("threads", "engine", "target", "shapes", "cache", "compile")


class Prepared(base.BackendRep):
    def __init__(self, model: Model) -> None:
        self._model = model
        self._inputs = [x.name for x in model.inputs]
        self._outputs = base.namedtupledict("Outputs", [x.name for x in model.outputs])

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """Takes a list in the model's order, a dict, or one array. Results index by name too."""
        results = self._model.run(_named(self._inputs, inputs))
        return self._outputs(*(results[x.name] for x in self._model.outputs))


def supports_device(device: str) -> bool:
    return device.partition(":")[0] == "CPU"


def prepare(model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> Prepared:
    """The keywords in `OPTIONS` are those of `ferrule.load`. Test runners pass others."""
    if not supports_device(device):
        raise FerruleError(f"the device must be 'CPU', not {device!r}")
    options = {name: kwargs[name] for name in OPTIONS if name in kwargs}
    file = formats.fetch(model.SerializeToString())
    with blame(file.name):
        return Prepared(Model(open_network(file, **options)))


def is_compatible(model: onnx.ModelProto, device: str = "CPU", **kwargs: Any) -> bool:
    """Whether the model loads."""
    try:
        prepare(model, device, **kwargs)
    except FerruleError:
        return False
    return True


def run_model(
    model: onnx.ModelProto, inputs: Any, device: str = "CPU", **kwargs: Any
) -> tuple[Any, ...]:
    return prepare(model, device, **kwargs).run(inputs)


def run_node(
    node: onnx.NodeProto,
    inputs: Any,
    device: str = "CPU",
    outputs_info: Sequence[tuple[Any, tuple[int, ...]]] | None = None,
    **kwargs: Any,
) -> tuple[Any, ...]:
    """Run one node, at `opset_version` or the newest. Its outputs' types are worked out."""
    named = _named([name for name in node.input if name], inputs)
    feeds = {name: np.asarray(x) for name, x in named.items()}
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in feeds.items()
    ]
    results = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
    version = kwargs.get("opset_version", onnx.defs.onnx_opset_version())
    model = helper.make_model(
        helper.make_graph([node], "node", declared, results),
        opset_imports=[helper.make_opsetid(node.domain, version)],
    )
    return run_model(model, feeds, device, **kwargs)


def _named(names: list[str], inputs: Any) -> Mapping[str, Any]:
    if isinstance(inputs, Mapping):
        return inputs
    listed = inputs if isinstance(inputs, list | tuple) else [inputs]
    if len(listed) != len(names):
        raise FerruleError(f"expected {len(names)} inputs, {names}, got {len(listed)}")
    return dict(zip(names, listed, strict=True))
