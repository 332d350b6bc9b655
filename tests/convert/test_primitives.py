"""Random graphs of primitives, written as ONNX, against their reference kernels."""

import numpy as np
import pytest

from ferrule import ops
from ferrule.convert.interface import make_model
from ferrule.convert.tracing import guarded
from ferrule.errors import FerruleError
from ferrule.formats import TensorInfo
from ferrule.graph import Graph, Sym
from ferrule.graph.formulas import holds
from ferrule.ops.elementwise import FUNCTIONS, elementwise
from ferrule.testing.cases import select
from ferrule.testing.trial import Trial
from ferrule.testing.values import INTEGERS, between, extreme, small, whole
from tests.convert.peer import session
from tests.kernels.effort import seeded
from tests.passes.graphs import random_graph


class Tame(Trial):
    """Keeps to what ONNX defines and ONNX Runtime has: float32, and no NaN or empty tensor."""

    def size(self, *options, **_):
        return super().size(*options, empty=0)

    def pick(self, options):
        choice = super().pick(options)
        return "f4" if isinstance(choice, str) and choice in ("f2", "f8", "u8") else choice

    def tensor(self, dtype, shape, values=small):
        return super().tensor("f4" if dtype == "f8" else dtype, shape, values)

    def array(self, dtype, shape, values=small, variant=0):
        return super().array(dtype, shape, small if values is extreme else values, variant)


def written(graph, scope):
    places = {
        repr(dim): (x, axis)
        for x in graph.inputs
        for axis, dim in enumerate(x.shape)
        if isinstance(dim, Sym) and repr(dim) in scope.examples
    }
    inputs = [TensorInfo(x.name, x.dtype, None) for x in graph.inputs]
    outputs = [TensorInfo(f"y{i}", y.dtype, None) for i, y in enumerate(graph.outputs)]
    return make_model(guarded(graph, scope, [], places), inputs, outputs).SerializeToString()


def judge(case, seed, kind=Tame):
    """At other sizes the file gives the right answer where its guards hold, and else none."""
    first = kind(seed)
    graph = Graph(outputs=case(first), inputs=first.inputs)
    print(f"at {first.scope.examples}:\n{graph}")
    peer = session(written(graph, first.scope))
    for variant in range(3 if first.scope.examples else 1):
        trial = kind(seed, variant)
        graph = Graph(outputs=case(trial), inputs=trial.inputs)
        feeds = {x.name: array for x, array in zip(trial.inputs, trial.arrays, strict=True)}
        if not all(holds(guard, trial.scope.examples) for guard in first.scope.guards):
            with pytest.raises(Exception, match="ONNXRuntimeError"):
                peer.run(None, feeds)
            continue
        try:
            expected = graph.evaluate(trial.arrays)
        except FerruleError:
            continue  # ONNX's indices may count from the end
        for a, b in zip(peer.run(None, feeds), expected, strict=True):
            if b.dtype.kind == "f":
                # ONNX Runtime's pools give the least float for minus infinity.
                a, b = (np.maximum(x, np.finfo(x.dtype).min) for x in (a, b))
                scale = abs(b[abs(b) < 1e38]).max(initial=1)
                np.testing.assert_allclose(a, b, 1e-4, 1e-5 * scale, strict=True)
            else:
                np.testing.assert_array_equal(a, b, strict=True)


# The elementwise functions have tests of their own below. ONNX lacks the others.
CASES = [
    case
    for case in select()
    if case.name
    not in (*FUNCTIONS, "cast", "custom_operator", "bitcast", "matmul_of_blocks", "trees")
]


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
@seeded(5)
def test_kernel_cases(case, seed):
    judge(case.build, seed)


@seeded(40)
def test_random_graphs(seed):
    judge(random_graph, seed)


def arity(function):
    binary = "add sub mul div rem pow max min equal less less_equal and or xor shift_left"
    others = "shift_right atan2 high_mul round_shift"
    return 3 if function == "rescale" else 1 + (function in f"{binary} {others}".split())


@pytest.mark.parametrize("function", FUNCTIONS)
def test_each_function_on_each_type(function):
    def case(t):
        kinds = FUNCTIONS[function].kinds
        dtypes = ["i4"] if function in ("high_mul", "rescale") else ["f4", "?", *INTEGERS]
        outputs = []
        for dtype in (dtype for dtype in map(np.dtype, dtypes) if dtype.kind in kinds):
            values = [between(-3, 3) if dtype.kind == "f" else extreme] * arity(function)
            if dtype.kind != "f" and function in ("div", "rem", "pow"):
                values = [whole(-5 * (dtype.kind == "i"), 5), whole(1, 3)]
            outputs.append(elementwise(function, *(t.input(dtype, [64], v) for v in values)))
        return outputs

    judge(case, 0, Trial)


SPECIAL = np.float32([0, -0.0, 1e-20, -1e-9, 0.49999997, 0.5, -0.5, 2.5, -1, 100, np.inf, -np.inf])


@pytest.mark.parametrize("function", ["expm1", "log1p", "round_away", "rsqrt", "atan2"])
def test_formulas_keep_small_and_special_values(function):
    trial = Trial(0)
    arrays = [SPECIAL[:, None], SPECIAL[None]][: arity(function)]
    inputs = [trial.input("f4", array.shape) for array in arrays]
    graph = Graph(inputs, [elementwise(function, *inputs)])
    feeds = {x.name: array for x, array in zip(inputs, arrays, strict=True)}
    (actual,) = session(written(graph, trial.scope)).run(None, feeds)
    np.testing.assert_allclose(actual, graph.evaluate(arrays)[0], 1e-6)


def test_a_cast_to_bytes_saturates():
    judge(lambda t: [ops.cast(t.input("f4", [50], between(-400, 400)), d) for d in "bB"], 0)


def test_a_failed_check_fails_the_run():
    trial = Trial(0)
    x = trial.input("i4", [2])
    peer = session(written(Graph([x], [ops.check(x, x < 5, "too large")]), trial.scope))
    assert peer.run(None, {"x0": np.int32([1, 4])})[0].tolist() == [1, 4]
    with pytest.raises(Exception, match="too large"):
        peer.run(None, {"x0": np.int32([1, 5])})


def test_signed_inputs_with_unsigned_weights_do_not_saturate():
    def case(t):
        x = t.input("i1", [1, 2, 5, 8], whole(120, 127))
        weights = t.constant("i4", [1, 3, 8, 2], whole(-200, 50))
        return [ops.conv(x, weights, ops.Window.of([1, 3], pads=[(1, 3), (0, 1)]))]

    judge(case, 0)
