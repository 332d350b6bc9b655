"""A model of one operator, from a line of ONNX's text form and its tensors."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import helper, numpy_helper

from benchmarks.cases import Array, Feeds

HEADER = '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1, "ai.onnx.ml": 3]>'


class Tensors:
    """Seeded tensors. `n` is the scale: 1 for the usual size."""

    def __init__(self, n: int) -> None:
        self.n, self.random = n, np.random.default_rng(0)

    def floats(self, *shape: int, low: float = -1, high: float = 1) -> Array:
        return self.random.uniform(low, high, shape).astype(np.float32)

    def integers(self, high: int, *shape: int, dtype: str = "int64") -> Array:
        return self.random.integers(high, size=shape).astype(dtype)

    def weights(self, *shape: int) -> Array:
        """8-bit weights, spread as trained ones are."""
        return self.random.normal(0, 35, shape).clip(-127, 127).astype(np.int8)


@dataclass(frozen=True)
class Operator:
    """Tensors whose names start with x are inputs, y outputs, and the others constants.

    A number after a $ grows with the scale.
    """

    name: str
    nodes: str
    tensors: Callable[[Tensors], dict[str, object]]

    def model(self, scale: int) -> tuple[bytes, Feeds]:
        arrays = {name: _array(x) for name, x in self.tensors(Tensors(scale)).items()}
        feeds = {name: x for name, x in arrays.items() if name.startswith("x")}
        nodes = re.sub(r"\$(\d+)", lambda size: str(int(size[1]) * scale), self.nodes)
        model = onnx.parser.parse_model(f"{HEADER} g () => () {{ {nodes} }}")
        for name, x in arrays.items():
            if name in feeds:
                dtype = helper.np_dtype_to_tensor_dtype(x.dtype)
                model.graph.input.append(helper.make_tensor_value_info(name, dtype, x.shape))
            else:
                model.graph.initializer.append(numpy_helper.from_array(x, name))
        outputs = dict.fromkeys(re.findall(r"\by\d?\b", self.nodes))
        model.graph.output.extend(map(helper.make_empty_tensor_value_info, outputs))
        return model.SerializeToString(), feeds


def _array(x: object) -> Array:
    """Python's floats are float32, and its integers int64."""
    array = np.asarray(x)
    return array.astype(np.float32) if array.dtype == np.float64 else array
