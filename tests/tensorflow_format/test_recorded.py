"""Single nodes beside the results that TensorFlow gave."""

import json

import numpy as np
import pytest

from tests.tensorflow_format.graphs import Graph, type_of
from tests.tensorflow_format.recorded_cases import CASES, PATH

RECORDED = json.loads(PATH.read_text())


@pytest.mark.parametrize("name", CASES)
def test_node(engine, name):
    op, inputs, attributes = CASES[name]
    types = {k: type_of(np.zeros(0, v)) for k, v in attributes.items() if isinstance(v, np.dtype)}
    if op == "Bitcast":
        types["T"] = type_of(inputs[0])
    g = Graph()
    feeds = {g.input(f"x{i}", type_of(x)): np.asarray(x) for i, x in enumerate(inputs)}
    node = getattr(g, op)(*feeds, **attributes | types)
    outputs = [g.Identity(f"{node}:{i}", T=kind(y)) for i, y in enumerate(RECORDED[name])]
    for actual, (dtype, listed) in zip(
        g.run(engine, outputs, **feeds), RECORDED[name], strict=True
    ):
        expected = np.array(listed, dtype)
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if expected.dtype.kind in "iu" or "Uniform" in op or expected.itemsize == 2:
            assert actual.tobytes() == expected.tobytes()
        else:
            tolerance = 1e-5 if dtype == "float32" else 1e-13
            np.testing.assert_allclose(actual, expected, tolerance, tolerance)


def kind(recorded):
    return type_of(np.zeros(0, recorded[0]))
