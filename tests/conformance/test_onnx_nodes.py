"""ONNX's own operator tests. Each passes at its tolerance, or is listed in `onnx_gaps`."""

import re
import warnings

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case.node import collect_testcases

from ferrule.compat import onnx_backend
from ferrule.errors import FerruleError
from ferrule.formats.onnx.tensors import SMALL_FLOATS
from tests.conformance.onnx_gaps import OUT_OF_SCOPE, RANDOM, REFUSED, WRONGLY_RECORDED

with warnings.catch_warnings(action="ignore"):
    ALL_CASES = collect_testcases(None)


def arrays(items):
    return [numpy_helper.to_array(x) if isinstance(x, TensorProto) else x for x in items]


def is_plain(x):
    is_tensor = isinstance(x, np.ndarray | np.generic)
    is_numpys = is_tensor and x.dtype.kind in "biuf" and x.dtype.type.__module__ == "numpy"
    return is_numpys or (is_tensor and x.dtype.name in SMALL_FLOATS.values())


def is_counted(case):
    """Whether it is in ONNX's domains, and takes and gives floats or whole-byte integers."""
    tensors = [x for part in case.data_sets[0] for x in arrays(part)]
    domains = {node.domain for node in case.model.graph.node}
    return domains <= {"", "ai.onnx.ml"} and all(map(is_plain, tensors))


CASES = list(filter(is_counted, ALL_CASES))


def listed(table, case):
    return [entry for pattern, entry in table.items() if re.match(f"test_({pattern})", case.name)]


def assert_matches(actual, expected, case):
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
    rtol = max(case.rtol, 2**-6 * (actual.dtype.name == "bfloat16"))  # as ONNX's own runner has it
    if actual.dtype.name in SMALL_FLOATS.values():
        actual, expected = actual.astype(np.float32), expected.astype(np.float32)
    if actual.dtype.kind == "f":
        np.testing.assert_allclose(actual, expected, rtol, case.atol)
    else:
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_node(engine, case):
    inputs, recorded = map(arrays, case.data_sets[0])
    for message in listed(OUT_OF_SCOPE | REFUSED, case):
        with pytest.raises(FerruleError, match=message):
            onnx_backend.run_model(case.model, inputs, engine=engine)
        pytest.xfail(f"refused: {message}")
    results = onnx_backend.run_model(case.model, inputs, engine=engine)
    if listed(RANDOM, case):
        assert [(y.dtype, y.shape) for y in results] == [(y.dtype, y.shape) for y in recorded]
        return
    for answer in listed(WRONGLY_RECORDED, case):
        right = answer(*inputs).astype(recorded[0].dtype)
        assert_matches(results[0], right, case)
        assert not np.allclose(right, recorded[0], case.rtol, case.atol)
        assert not np.allclose(results[0], recorded[0], case.rtol, case.atol)
        pytest.xfail("the recording is wrong")
    for actual, expected in zip(results, recorded, strict=True):
        assert_matches(actual, expected, case)


@pytest.mark.parametrize("pattern", OUT_OF_SCOPE | RANDOM | REFUSED | WRONGLY_RECORDED)
def test_each_gap_names_a_case(pattern):
    assert any(listed({pattern: True}, case) for case in CASES)


@pytest.mark.parametrize(
    "case", [case for case in ALL_CASES if not is_counted(case)], ids=lambda case: case.name
)
def test_other_types_and_domains_are_refused(case):
    with pytest.raises(FerruleError, match=r"not supported|unsupported operators|got object"):
        onnx_backend.run_model(case.model, arrays(case.data_sets[0][0]), engine="reference")
