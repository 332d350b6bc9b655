"""The hot loops keep their values in registers on CPUs that this one cannot run."""

import pytest

from benchmarks.hot_loops import CPUS, LAYERS, hot_loop, listings, spills
from ferrule import ops
from ferrule.codegen import Target


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("cpu", CPUS)
def test_nothing_spills(cpu, layer):
    assert not spills(hot_loop(LAYERS[layer], CPUS[cpu]))


def test_spilled_vectors_are_aligned():
    """One that straddled two pages would make a process twice as slow, by where its stack lies."""
    avx2 = Target.named("x86-64-v3")
    code = listings(lambda x: ops.log_softmax(ops.reshape(x, [4, -1])), avx2)
    wide = [line for line in spills("\n".join(code).splitlines()) if "ymm" in line]
    assert wide and not [line for line in wide if "vmovu" in line]
