"""A reproducer's script rebuilds any graph."""

import numpy as np
import pytest

from ferrule.errors import FerruleError
from ferrule.graph import Graph, apply_many, constant, placeholder
from ferrule.testing.cases import select
from ferrule.testing.trial import build
from ferrule.validate.reproducer import Script
from tests.kernels.effort import seeded

CASES = [case for case in select() if case.name != "custom_operator"]  # it registers nothing


def outcome(graph, arrays):
    try:
        return [(y.dtype, y.shape, y.tobytes()) for y in graph.evaluate(arrays)]
    except FerruleError as error:
        return str(error)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
@seeded(2)
def test_the_script_gives_the_same_answers(case, seed):
    trial, graph = build(case.build, seed)
    script = Script()
    last = f"graph = {script.source(graph)}"
    names = {f.__name__: f for f in (Graph, apply_many, constant, placeholder)}
    names |= {"np": np, "data": {str(i): x for i, x in enumerate(script.arrays)}}
    exec("\n".join([*script.imports, *script.lines, last]), names)
    assert outcome(names["graph"], trial.arrays) == outcome(graph, trial.arrays)
