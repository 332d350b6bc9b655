"""The hot loops keep their values in registers on CPUs that this one cannot run."""

import pytest

from benchmarks.hot_loops import CPUS, LAYERS, hot_loop, spills


@pytest.mark.parametrize("layer", LAYERS)
@pytest.mark.parametrize("cpu", CPUS)
def test_nothing_spills(cpu, layer):
    assert not spills(hot_loop(LAYERS[layer], CPUS[cpu]))
