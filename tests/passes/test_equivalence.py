"""The passes never change an answer."""

import pytest

from ferrule.codegen import Target
from ferrule.passes import optimize
from ferrule.testing.cases import select
from ferrule.testing.judge import assert_close
from ferrule.testing.runner import Case
from ferrule.testing.trial import build
from tests.kernels.effort import EFFORT, seeded
from tests.passes.graphs import random_graph

QUANTIZED = [case.build for case in select("quantized")]


def assert_passes_keep_the_answer(case, seed, target):
    trial, graph = build(case, seed)
    optimized = optimize(graph, Target.named(target))
    assert_close(optimized.evaluate(trial.arrays), graph.evaluate(trial.arrays), trial)


@seeded(300)
def test_random_graphs_on_the_reference_kernels(seed):
    assert_passes_keep_the_answer(random_graph, seed, "host")


@pytest.mark.parametrize("target", ["x86-64", "aarch64-dotprod", "host"])
@seeded(100)
def test_quantized_graphs_on_the_reference_kernels(target, seed):
    """Each target narrows products in its own way, and none has to be able to run here."""
    assert_passes_keep_the_answer(QUANTIZED[seed % len(QUANTIZED)], seed, target)


def test_whole_graphs_on_the_native_kernels():
    Case("random_graph", random_graph, 40).verify(EFFORT)
