"""Tiny valid TFLite models: the operator tests' own, and a few that need more than one node."""

import numpy as np

from tests.tflite_format.models import Net, Op, T, fed, serialize
from tests.tflite_format.quantized import CASES
from tests.tflite_format.test_control import add, branch, counting, like, loop
from tests.tflite_format.test_detection import post_process
from tests.tflite_format.test_layers import LAYERS
from tests.tflite_format.test_operators import GROUPS
from tests.tflite_format.test_source import any_size_net, composite


def control_flow():
    def one(kind, x):
        return Net(Op(kind, [fed(x)], T(shape=np.shape(x))))

    x, states = fed([1.0, 2.0]), [fed([0]), fed([3])]
    yield [Net(composite(x, T(), 1)), one("SQUARE", [0.0, 0.0])]
    paths = one("NEG", [0.0, 0.0]), one("ABS", [0.0, 0.0])
    yield [Net(branch([fed([True]), x], like(x))), *paths]
    count, end = inner = like(*states)
    turn = Net(step := add(count, [1], *like(count)), inputs=inner, outputs=[*step.outputs, end])
    yield [Net(loop([[0], [3]], like(*states))), counting(*states), turn]


def models():
    rng = np.random.default_rng(0)
    # One of each kind, or the many elementwise operators would crowd out the others.
    quantized = {name.partition("-")[0]: make for name, make in CASES.items() if "int8" in name}
    plain = {op.kind: op for group in GROUPS.values() for op in group}
    nets = [[Net(op)] for op in (*plain.values(), *(make(rng) for make in quantized.values()))]
    nets += [[Net(make(rng, hybrid))] for make in LAYERS for hybrid in (False, True)]
    nets.append([any_size_net(np.float32)])
    nets += [[Net(post_process(rng, 3, use_regular_nms=regular))] for regular in (False, True)]
    transform = Op("RFFT2D", [fed(np.ones((2, 4), "f4")), [2, 4]], T(np.complex64))
    nets.append([Net(transform, Op("COMPLEX_ABS", transform.outputs, T()))])
    nets += control_flow()
    return [serialize(*subgraphs) for subgraphs in nets]
