"""Every case of `ferrule selftest`, on each target that runs here."""

import pytest

from ferrule import kernels
from ferrule.codegen import Target
from ferrule.compiler.schedule import schedule
from ferrule.compiler.steps import Launch, flatten
from ferrule.kernels.pointwise import EMITTERS
from ferrule.ops.elementwise import Pointwise
from ferrule.ops.reductions import Reduce, Softmax
from ferrule.passes import optimize
from ferrule.testing.cases import select
from ferrule.testing.trial import build
from tests.kernels.effort import EFFORT

CASES = select()


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_case(case):
    case.verify(EFFORT)


def launched(case, number):
    trial, graph = build(case.build, f"{case.name} {number}")
    steps = flatten(schedule(optimize(graph, Target.host()), Target.host(), trial.scope))
    return [node.op for step in steps if isinstance(step, Launch) for node in step.op.body.nodes]


def test_every_kernel_and_emitter_is_reached():
    pointwise = [op for op in Pointwise.__subclasses__() if op.__module__.startswith("ferrule.ops")]
    missing = {*kernels.SELECTORS, *EMITTERS, *pointwise, Reduce, Softmax}
    examples = [(case, number) for case in CASES for number in range(case.examples)]
    for case, number in sorted(examples, key=lambda example: example[1]):
        for op in launched(case, number) if missing else ():
            missing -= {type(op), op.name}
    assert not missing
