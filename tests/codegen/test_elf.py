"""Ferrule's own linker, which Windows uses. It takes any x86-64 ELF, so Linux can test it too."""

import ctypes
import sys

import numpy as np
import pytest

import ferrule
from ferrule import FerruleError, system
from ferrule.codegen import Function, Target
from ferrule.codegen.elf import Image
from ferrule.codegen.llvm import compile_object
from tests.onnx_format.helpers import noise, parse

HOST = Target.host()
pytestmark = pytest.mark.skipif(
    HOST.architecture != "x86_64" or sys.platform == "darwin", reason="it links x86-64 ELF"
)


def calling(name, is_hot=True):
    f = Function(HOST, 1)
    f.is_hot = is_hot
    f.return_if(True, f.call_c(name, f.parameters[0]) + f.table(np.arange(9))[f.parameters[0] & 7])
    return compile_object(f.finish("entry")[1], HOST)


@pytest.mark.parametrize("is_hot", [True, False])
def test_it_reaches_its_own_data_and_the_c_library(is_hot):
    image = Image([calling("llabs", is_hot)])
    assert ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(image["entry"])(-13) == 13 + 3


def test_a_missing_function_is_named():
    with pytest.raises(FerruleError, match="lacks 'no_such_function'"):
        Image([calling("no_such_function")])


def test_a_model_gives_the_same_bytes(monkeypatch):
    text = "g (double[n, 90] x) => (double[n, 70] y) {p = MatMul(x, w) s = Sin(p) y = Softmax(s)}"
    data = parse(text, w=noise(90, 70, dtype="f8")).SerializeToString()
    feeds = {"x": noise(300, 90, dtype="f8")}
    expected = ferrule.load(data, threads=2).run(feeds)["y"]
    monkeypatch.setattr(system, "HAS_JIT_LINK", False)
    assert ferrule.load(data, threads=2).run(feeds)["y"].tobytes() == expected.tobytes()
