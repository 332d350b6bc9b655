"""What a profile counts, and that its figures agree with each other. Nothing here judges speed."""

import itertools
import time

import numpy as np
import onnx.parser
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from onnx import numpy_helper

import ferrule
from ferrule.codegen import Target
from ferrule.codegen.dot import byte_dot, choose_dot, pair_dot
from ferrule.profiling import chrome_trace, peaks, profile
from ferrule.profiling.clock import Clock
from ferrule.profiling.native import Routine
from tests.codegen.harness import every_target

FLOAT = np.dtype(np.float32)


def model_of(text, engine="native", **constants):
    proto = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["": 18]> test {text}')
    proto.graph.initializer.extend(numpy_helper.from_array(x, k) for k, x in constants.items())
    return ferrule.load(proto.SerializeToString(), threads=1, engine=engine)


def noise(*shape):
    return np.random.default_rng(0).random(shape, np.float32)


@settings(max_examples=8, deadline=None, derandomize=True, database=None)
@given(st.integers(1, 9), st.integers(2, 40), st.integers(2, 40))
def test_a_product_counts_its_multiply_adds_and_each_tensor_once(rows, depth, width):
    x, w = noise(rows, depth), noise(depth, width)
    model = model_of("(float[M,K] x) => (float[M,N] y) { p = MatMul(x, w) y = Tanh(p) }", w=w)
    (step,) = profile(model, {"x": x}, 0).steps
    assert step.operations == 2 * rows * depth * width
    assert step.bytes == x.nbytes + w.nbytes + 4 * rows * width
    assert not step.is_narrow


@pytest.mark.parametrize(("size", "groups"), [(3, 1), (1, 1), (3, 32), (3, 2)])
def test_a_convolution_counts_as_the_direct_algorithm(size, groups):
    w, side = noise(32, 32 // groups, size, size), 18 - size + 1
    text = f"(float[1,32,18,18] x) => (float[N,C,H,W] y) {{ y = Conv<group={groups}>(x, w) }}"
    result = profile(model_of(text, w=w), {"x": noise(1, 32, 18, 18)}, 0)
    assert result.operations == 2 * side * side * w.size


def test_an_integer_product_is_held_to_its_own_peak():
    w = np.arange(64, dtype=np.int8).reshape(16, 4)
    model = model_of("(uint8[3,16] x) => (int32[3,4] y) { y = MatMulInteger(x, w) }", w=w)
    steps = profile(model, {"x": np.ones((3, 16), np.uint8)}, 0).steps
    assert [step.operations for step in steps if step.is_narrow] == [2 * 3 * 16 * 4]


def test_a_gather_reads_only_the_rows_that_it_picks():
    model = model_of("(int64[2] i) => (float[2,8] y) { y = Gather(w, i) }", w=noise(1000, 8))
    steps = profile(model, {"i": np.array([3, 5])}, 0).steps
    assert 2 * 64 <= sum(step.bytes for step in steps) < 4 * 64


@pytest.mark.parametrize("flag", [True, False])
def test_a_branch_that_is_not_taken_costs_nothing(flag):
    model = model_of("""(float[4] x, bool c) => (float[4] y) { y = If(c) <
        then_branch = a () => (float[4] p) { p = Exp(x) },
        else_branch = b () => (float[4] q) { q = Sin(x) }> }""")
    result = profile(model, {"x": noise(4), "c": np.array(flag)}, 0)
    taken, skipped = ("exp", "sin") if flag else ("sin", "exp")
    steps = {step.name: step for step in result.steps}
    assert (steps[taken].launches, steps[taken].operations) == (1, 4)
    assert (steps[skipped].launches, steps[skipped].seconds, steps[skipped].bytes) == (0, 0, 0)
    assert skipped not in [event["name"] for event in chrome_trace(result)["traceEvents"]]


def test_a_loop_sums_its_turns_and_its_trace_has_no_overlap():
    text = """(float[50,1,8] x) => (float[50,1,1,8] y) { y = RNN<hidden_size=8>(x, w, r) }"""
    model = model_of(text, w=noise(1, 8, 8), r=noise(1, 8, 8))
    result = profile(model, {"x": noise(50, 1, 8)}, 0)
    products = [step for step in result.steps if "matmul" in step.name]
    assert 50 in [step.launches for step in products]
    assert sum(step.operations for step in products) == 2 * 50 * 2 * 8 * 8
    for first, second in itertools.pairwise(chrome_trace(result)["traceEvents"]):
        assert first["ts"] + first["dur"] <= second["ts"]


def test_sizes_computed_from_data_are_those_of_the_inputs():
    model = model_of("(float[6] x) => (int64[1,N] y) { i = NonZero(x) y = Neg(i) }")
    feeds = {"x": np.float32([0, 1, 0, 2, 3, 0])}
    steps = profile(model, feeds, 0).steps
    assert [step.name for step in steps] == [step.name for step in model.plan(feeds).steps]
    assert steps[-1].output == "int64[3]" and 0 < steps[-1].operations <= 2 * 3


def test_a_step_lies_within_its_call():
    model = model_of("(float[N] x) => (float[N] y) { y = Exp(x) }")
    result = profile(model, {"x": noise(100_000)}, 0)
    assert 0 < result.seconds <= result.call_seconds


def test_the_clock_agrees_with_python():
    clock = Clock()
    time.sleep(0.02)
    rate = clock.seconds_per_tick()
    time.sleep(0.02)
    (first, start), (last, end) = clock._start, clock._read()
    assert (last - first) * rate == pytest.approx(end - start, rel=0.01)


def test_the_reference_engine_has_no_steps():
    model = model_of("(float[4] x) => (float[4] y) { y = Exp(x) }", "reference")
    with pytest.raises(ferrule.FerruleError, match="reference engine"):
        profile(model, {"x": noise(4)}, 0)


@every_target
@pytest.mark.parametrize("kind", ["float", "integer"])
def test_the_peak_kernels_do_all_the_arithmetic_that_is_counted(target, kind):
    cpu = Target.named(target)
    dot = choose_dot(cpu, FLOAT, FLOAT) if kind == "float" else byte_dot(cpu) or pair_dot(cpu)
    words = np.ones((1 + 5, cpu.lanes), dot.word)
    Routine(peaks.multiply_adds(cpu, dot, 5))(words.ctypes.data, 6)
    np.testing.assert_array_equal(words[1:], 2**6)


@every_target
def test_the_bandwidth_kernel_reads_every_byte(target):
    cpu = Target.named(target)
    numbers = np.arange(peaks.STREAMS * 7 * cpu.lanes, dtype=np.int32)
    assert Routine(peaks.read_through(cpu))(numbers.ctypes.data, 7) == numbers.sum()
