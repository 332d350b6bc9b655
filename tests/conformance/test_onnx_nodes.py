"""ONNX's own operator tests. Each passes at its tolerance, or is a known gap listed here."""

import re
import warnings

import numpy as np
import pytest
from onnx import TensorProto, numpy_helper
from onnx.backend.test.case.node import collect_testcases

import ferrule
from ferrule.errors import FerruleError

# Patterns of case names, less "test_", and what the refusal must say.
UNSUPPORTED = (
    "bitcast|col2im|compress|(basic_)?deform_conv|dequantizepacked|det_|dft|maxunpool|"
    "melweightmatrix|nonmaxsuppression|nonzero|optional_|roialign|scan_sum|stft|tfidfvectorizer|"
    "unique|image_decoder|bernoulli"
)
REFUSED = {
    UNSUPPORTED: "unsupported operators",
    "batchnorm_.*_training_mode|training_dropout(_default)?(_mask)?$": "training mode",
    "loop11": "changes inside a loop",
    "scatter(_elements|nd)_mean": "reduction is 'mean'",
}

# Cases whose recorded outputs Ferrule misses. Shapes and types must still agree, and values must
# be within the absolute bound.
DIFFERENT = {
    # The recording counts the overhang of `ceil_mode` as padding. ONNX Runtime does not either.
    "averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": None,
    # These ask for log(1 + x) where x is lost in the sum: a rounding error at the scale of 1.
    "(logsoftmax_small_log_probability|sce_small_loss)_float64": 2**-52,
    "logsoftmax_small_log_probability_float32": 2**-23,
    "sce_small_loss_float32": 6 * 2**-24,  # its weights add up to 6
    "logsoftmax_small_log_probability_float16.*expanded": 2**-10,
    # GELU's 1 + erf(x) cancels at x = -4, which magnifies the last bits of the native erf.
    "geglu(_approximate_none)?(_expanded)?$": 2**-20,
    # The tolerance is about one float16 step, and the recording rounds at other places.
    "attention_4d_causal_fp16": 2**-10,
}


def arrays(items):
    return [numpy_helper.to_array(x) if isinstance(x, TensorProto) else x for x in items]


def is_plain(x):
    is_tensor = isinstance(x, np.ndarray | np.generic)
    return is_tensor and x.dtype.kind in "biuf" and x.dtype.type.__module__ == "numpy"


def plain_cases():
    """Those in the default domain whose inputs and outputs are NumPy's own numbers."""
    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    return [
        case
        for case in cases
        if all(not node.domain for node in case.model.graph.node)
        and all(is_plain(x) for part in case.data_sets[0] for x in arrays(part))
    ]


def listed(table, case):
    return [entry for pattern, entry in table.items() if re.match(f"test_({pattern})", case.name)]


def outputs(case, engine):
    model = ferrule.load(case.model.SerializeToString(), engine=engine)
    inputs = zip(model.inputs, arrays(case.data_sets[0][0]), strict=True)
    return model.run({info.name: np.asarray(x) for info, x in inputs}).values()


@pytest.mark.parametrize("case", plain_cases(), ids=lambda case: case.name)
def test_node(engine, case):
    for message in listed(REFUSED, case):
        with pytest.raises(FerruleError, match=message):
            outputs(case, engine)
        pytest.xfail(f"refused: {message}")
    for actual, expected in zip(outputs(case, engine), arrays(case.data_sets[0][1]), strict=True):
        assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape)
        if actual.dtype.kind != "f":
            np.testing.assert_array_equal(actual, expected)
        elif not np.allclose(actual, expected, case.rtol, case.atol, equal_nan=True):
            for bound in listed(DIFFERENT, case):
                assert bound is None or abs(actual - expected).max() <= bound
                pytest.xfail("differs from the recording")
            np.testing.assert_allclose(actual, expected, case.rtol, case.atol)
