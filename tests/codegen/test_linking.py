"""LLVM's linker maps each object by itself, wherever the process has room."""

import subprocess
import sys

from tests.onnx_format.helpers import noise, parse
from tests.support import linux_only

# Leaves no small gaps in the address space but some that are 5 GB apart, as large mapped files can.
SCATTERED = """
import ctypes, mmap, sys
import numpy as np
import ferrule

def reserve(size):
    return libc.mmap(None, ctypes.c_size_t(size), 0, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS, -1, 0)

libc = ctypes.CDLL(None)
libc.mmap.restype = ctypes.c_void_p
feeds = {"x": np.linspace(0, 1, 90_000, dtype="f4").reshape(-1, 90)}
expected = ferrule.load(sys.argv[1], threads=2).run(feeds)["y"]
model = ferrule.load(sys.argv[1], threads=2, compile=False)
start = reserve(100 << 30)
assert start < 1 << 63, "no room"
for _ in range(1 << 17):
    if reserve(2 * mmap.PAGESIZE) < start:  # Linux fills the highest gap first
        break
for gap in range(start, start + (100 << 30), 5 << 30):
    libc.munmap(ctypes.c_void_p(gap), ctypes.c_size_t(3 * mmap.PAGESIZE))
assert model.run(feeds)["y"].tobytes() == expected.tobytes()
"""


@linux_only
def test_kernels_may_lie_far_from_their_entry_point(tmp_path):
    text = "g (float[n, 90] x) => (float[n, 70] y) {p = MatMul(x, w) y = Softmax(p)}"
    (path := tmp_path / "model.onnx").write_bytes(parse(text, w=noise(90, 70)).SerializeToString())
    done = subprocess.run([sys.executable, "-c", SCATTERED, path], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
