"""float32 weights that 16 bits hold exactly are stored in those, and no others are."""

import ml_dtypes
import numpy as np
import pytest

import ferrule
from ferrule.codegen import Target
from tests.onnx_format.helpers import noise, parse

HALVES = [ml_dtypes.bfloat16, *[np.float16] * Target.host().has("f16c")]
TIED = """g (int64[n] ids) => (float[n, 256] rows, float[n, 300] y) {
    rows = Gather(w, ids) flipped = Transpose(w) y = MatMul(rows, flipped)}"""


def bytes_a_weight(w):
    model, ids = ferrule.load(parse(TIED, w=w).SerializeToString()), np.arange(len(w))[::-1]
    for count in (1, 2, 3, len(w)):
        rows, y = model.run({"ids": ids[:count]}).values()
        assert rows.tobytes() == w[ids[:count]].tobytes()
        exact, size = rows.astype(float) @ w.T, abs(rows).astype(float) @ abs(w.T)
        assert (abs(y - exact) <= 256 * 2.0**-24 * size).all()  # the bound for any sum of 256
    return round(model.plan({"ids": ids}).weight_bytes / w.size)


@pytest.mark.parametrize("dtype", HALVES)
def test_a_tied_table_is_halved_and_stored_once(dtype):
    w = noise(300, 256)
    w[-1, :3] = 2.0**-24, -0.0, 65280
    assert bytes_a_weight(w.astype(dtype).astype(np.float32)) == 2


@pytest.mark.parametrize("last", [1 + 2.0**-11, 1025 * 2.0**-25, 65536 + 64])
def test_one_weight_that_would_change_keeps_the_matrix_whole(last):
    w = noise(300, 256).astype(np.float16).astype(np.float32)
    w[-1, -1] = last
    assert bytes_a_weight(w) == 4
