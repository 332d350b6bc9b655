"""The benchmark's sweep of operators reaches every kernel, and gives ONNX Runtime's answers."""

import onnx

import ferrule
from benchmarks.operators.table import OPERATORS
from benchmarks.race import FLOAT_LIMIT, distance
from ferrule.compiler.emit import Probe
from ferrule.kernels.algorithms import SELECTORS
from tests.onnx_format.helpers import peer

NO_OPERATOR = {"Custom", "Splice"}  # a user's own, and one that the text benchmark times


def test_every_kernel_is_in_the_sweep():
    reached = set()
    for operator in OPERATORS:
        data, feeds = operator.model(1)
        model, probe = ferrule.load(data, threads=1), Probe()
        ours = model.network.probed(model.arguments(feeds), probe, 1)()
        theirs = peer(onnx.load_from_string(data), feeds)
        assert distance(*([dict(enumerate(x))] for x in (ours, theirs))) < FLOAT_LIMIT, (
            operator.name
        )
        reached |= {type(node.op) for launch in probe.launches for node in launch.op.anchors}
    assert {op.__name__ for op in SELECTORS.keys() - reached} <= NO_OPERATOR
