"""Random operators: their distributions, and what their draws may and may not depend on."""

import multiprocessing
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import ferrule
from ferrule.graph import constant
from ferrule.ops import draws
from tests.onnx_format.helpers import apply, f32, parse, run, single
from tests.support import needs_fork

COUNT = 200_000
NOISE = "g (float[n] x) => (float[n] y, float[n] z) {y = RandomUniformLike(x) z = %s(x)}"
FEEDS = {"x": np.zeros(COUNT, np.float32)}


def load(text=NOISE % "RandomUniformLike", **options):
    return ferrule.load(parse(text).SerializeToString(), **options)


def test_the_generator_is_splitmix64():
    states = np.uint64(1234567) + draws.GAMMA * np.arange(1, 4, dtype=np.uint64)
    expected = [6457827717110365317, 3203168211198807973, 9817491932198370423]
    assert draws._mixed(constant(states)).data.tolist() == expected


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_distributions(engine, dtype):
    x = np.zeros(COUNT, dtype)
    u = apply(engine, "RandomUniformLike", x, seed=1.0)
    assert u.dtype == dtype and u.min() >= 0 and u.max() < 1
    assert np.abs(np.histogram(u.astype(float), 8, (0, 1))[0] / COUNT - 1 / 8).max() < 0.004
    z = (apply(engine, "RandomNormalLike", x, mean=3.0, scale=2.0, seed=1.0).astype(float) - 3) / 2
    np.testing.assert_allclose([np.mean(z**k) for k in (1, 2, 3)], [0, 1, 0], atol=0.03)
    assert abs(np.mean(z**4) - 3) < 0.1 and abs(np.mean(z[1:] * z[:-1])) < 0.01


def test_shapes_from_attributes(engine):
    u = apply(engine, "RandomUniform", shape=[50, 40], low=-3.0, high=-1.0, seed=0.0)
    assert u.shape == (50, 40) and -3 <= u.min() < -2.99 and -1.01 < u.max() <= -1
    assert apply(engine, "RandomNormal", shape=[0, 2], dtype=11).dtype == np.float64


def test_classes_follow_their_probabilities(engine):
    logits = np.array([[np.log(0.2), -np.inf, np.log(0.8)], [-np.inf, 900, -np.inf]], np.float32)
    y = apply(engine, "Multinomial", logits, sample_size=20_000, seed=2.0)
    assert y.dtype == np.int32 and set(y[0]) == {0, 2} and set(y[1]) == {1}
    assert abs(np.mean(y[0] == 0) - 0.2) < 0.01
    y = apply(engine, "Bernoulli", np.tile(f32(0, 0.3, 1), (20_000, 1)), seed=2.0)
    assert not y[:, 0].any() and y[:, 2].all() and abs(y[:, 1].mean() - 0.3) < 0.01


def test_dropout_draws_only_in_training(engine):
    x = np.ones(COUNT, np.float32)
    for training, share in [(True, 0.75), (False, 1)]:
        node = single("Dropout", x, np.float32(0.25), training, fed=3, outputs=2, seed=5)
        y, kept = run(*node, engine)
        assert abs(kept.mean() - share) < 0.005 and np.allclose(y, kept / share)
    model, _ = single("Dropout", x, np.float32(0.25), False)
    assert not ferrule.load(model.SerializeToString()).network.interface.state


def test_calls_nodes_and_models_draw_apart():
    model = load()
    rows = [y for each in (model, model, load(), model.session()) for y in each.run(FEEDS).values()]
    assert np.abs(np.corrcoef(rows) - np.eye(8)).max() < 0.02


@settings(max_examples=5)
@given(st.integers(0, 2**64 - 1))
def test_a_seed_gives_the_same_draws_on_any_threads_and_engine(seed):
    models = [load(seed=seed, threads=1), load(seed=seed, threads=3)]
    models += [load(seed=seed, engine="reference"), models[0].session()]
    calls = [{model.run(FEEDS)["y"].tobytes() for model in models} for _ in range(2)]
    assert len(calls[0]) == len(calls[1]) == 1 and calls[0] != calls[1]
    models[0].reset()
    assert models[0].run(FEEDS)["y"].tobytes() in calls[0]
    assert pickle.loads(pickle.dumps(models[0])).run(FEEDS)["y"].tobytes() in calls[1]
    assert load(seed=seed ^ 1).run(FEEDS)["y"].tobytes() not in calls[0]


def test_a_nodes_own_seed_needs_no_other():
    a, b = (load(NOISE % "RandomNormalLike <seed = 4.0> ", seed=seed) for seed in (None, 9))
    first, second = (model.run(FEEDS)["z"] for model in (a, b))
    assert np.array_equal(first, second) and not np.array_equal(first, a.run(FEEDS)["z"])


def test_concurrent_calls_take_different_numbers():
    model, other = load(seed=1), load(seed=1)
    with ThreadPoolExecutor(4) as pool:
        results = set(pool.map(lambda _: model.run(FEEDS)["y"].tobytes(), range(24)))
    assert results == {other.run(FEEDS)["y"].tobytes() for _ in range(24)}


@needs_fork
def test_forks_draw_apart():
    model, context = load(), multiprocessing.get_context("fork")
    model.run(FEEDS)
    queue = context.SimpleQueue()
    child = context.Process(target=lambda: queue.put(model.run(FEEDS)["y"][:9].tolist()))
    child.start()
    assert queue.get() != model.run(FEEDS)["y"][:9].tolist()
    child.join()


@pytest.mark.parametrize("seed", ["", ", seed = 1.0"])
@pytest.mark.parametrize(
    "loop",
    [
        "Loop (n, ) <body = b (int64 i, bool c) => (bool d, float[4] r) {d = Identity(c) r = %s}>",
        "Scan (x) <num_scan_inputs = 1, body = b (float e) => (float[4] r) {r = %s}>",
    ],
)
def test_each_turn_of_a_loop_draws_anew(loop, seed):
    node = loop.replace("(n, )", '(n, "")') % f"RandomUniform <shape = [4]{seed}> ()"
    text = f"g (int64 n, float[t] x) => (float[t, 4] y) {{y = {node}}}"
    feeds = {"n": np.array(30), "x": np.zeros(30, np.float32)}
    y, expected = (load(text, seed=3, engine=e).run(feeds)["y"] for e in ("native", "reference"))
    assert len(np.unique(y)) == 120 and np.array_equal(y, expected)


def test_a_size_may_be_drawn():
    nodes = "u = RandomUniformLike(x) m = Less(u, x) y = Compress(u, m)"
    model = load(f"g (float[n] x) => (float[?] y) {{{nodes}}}", seed=0)
    sizes = {len(model.run({"x": np.full(1000, 0.5, np.float32)})["y"]) for _ in range(9)}
    assert len(sizes) > 3 and min(sizes) > 400 and max(sizes) < 600


@pytest.mark.parametrize("seed", [-1, 2**64, 1.5, "1"])
def test_bad_seeds(seed):
    with pytest.raises(ferrule.FerruleError, match="seed must be"):
        load(seed=seed)


@pytest.mark.parametrize(("dtype", "low"), [(16, 0.0), (10, 1.0), (1, 1e6)])
def test_rounding_never_reaches_the_upper_bound(dtype, low):
    model, _ = single("RandomUniform", shape=[COUNT], dtype=dtype, low=low, high=low + 1)
    model.graph.output[0].type.tensor_type.elem_type = dtype
    (y,) = run(model, {})
    assert low <= y.astype(float).min() < y.astype(float).max() < low + 1


def test_an_infinite_logit_is_certain():
    assert set(apply("reference", "Multinomial", f32(0, np.inf, 0)[None], sample_size=9)[0]) == {1}


@pytest.mark.parametrize(("flag", "is_random"), [("same", False), ("t", True)])
def test_dropouts_mode_is_followed_into_functions(flag, is_random):
    text = f"""g (float[9] x, bool t) => (float[9] y) {{same = Identity(no) y = local.f(x, {flag})}}
        <domain: "local", opset_import: ["": 21]> f (a, no) => (b) {{b = Dropout(a, , no)}}"""
    model = ferrule.load(parse(text, no=False).SerializeToString())
    assert bool(model.network.interface.state) == is_random
    assert model.run({"x": np.ones(9, np.float32), "t": np.array(False)})["y"].all()
