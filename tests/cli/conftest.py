import json
from typing import NamedTuple

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper

from ferrule.cli import main


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status == 0, self.err
        return json.loads(self.out, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))

    @property
    def values(self):
        return self.json["outputs"][0]["values"]

    @property
    def error(self):
        assert self.status == 1
        assert self.err.startswith("error: ")
        return self.err


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs the command line in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def call(*arguments):
        with pytest.raises(SystemExit) as stop:
            main([str(argument) for argument in arguments])
        return Outcome(stop.value.code or 0, *capsys.readouterr())

    return call


@pytest.fixture
def onnx_file(tmp_path):
    """Writes a model. An input is name: (dtype, shape); a node is (operator, *inputs, output)."""

    def write(inputs, *nodes, constants=None):
        declared = [
            helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(t)), shape)
            for name, (t, shape) in inputs.items()
        ]
        graph = helper.make_graph(
            [helper.make_node(op, names[:-1], names[-1:], names[-1]) for op, *names in nodes],
            "test",
            declared,
            [helper.make_empty_tensor_value_info(nodes[-1][-1])],
            [numpy_helper.from_array(x, name) for name, x in (constants or {}).items()],
        )
        path = tmp_path / "model.onnx"
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)]), path)
        return path

    return write


@pytest.fixture
def negate(onnx_file):
    """Writes a model of one input, "x", that gives minus it."""
    return lambda *shape, dtype="float32": onnx_file({"x": (dtype, shape)}, ("Neg", "x", "y"))
