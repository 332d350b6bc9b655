import numpy as np
import pytest

from ferrule.formats.custom import REGISTERED
from ferrule.testing.cases import CASES
from tests.cli.conftest import cli as cli
from tests.cli.conftest import onnx_file as onnx_file


@pytest.fixture(autouse=True)
def forget_what_files_register():
    operators, cases = dict(REGISTERED), list(CASES)
    yield
    REGISTERED.clear()
    REGISTERED.update(operators)
    CASES[:] = cases


@pytest.fixture
def network(onnx_file):
    """Three products, of which only the second has a tanh, and a scaled softmax."""
    weights = np.random.default_rng(0).normal(0, 0.3, (3, 20, 20)).astype("f4")
    return onnx_file(
        {"x": ("f4", [6, 20])},
        ("MatMul", "x", "a", "first"),
        ("MatMul", "first", "b", "second"),
        ("Tanh", "second", "squash"),
        ("MatMul", "squash", "c", "third"),
        ("Mul", "third", "half", "scale"),
        ("Softmax", "scale", "scores"),
        constants=dict(zip("abc", weights, strict=True)) | {"half": np.float32(0.5)},
    )
