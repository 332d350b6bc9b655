"""`ferrule bench` and `ferrule inspect`, and the inputs that they make up."""

import numpy as np
import pytest

QUICK = "--seconds", "0"


def shapes(outcome):
    return {x["name"]: x["shape"] for x in outcome.json["inputs"]}


def test_bench_reports_latency(cli, negate, engine):
    report = cli("bench", negate(4), *QUICK, "--engine", engine, "--threads", 1, "--json").json
    assert (report["engine"], report["threads"], report["runs"]) == (engine, 1, 3)
    assert 0 < report["min_ms"] <= report["median_ms"] <= report["p90_ms"]


@pytest.mark.parametrize(
    ("declared", "chosen"),
    [
        (["n", 3, "h", "w"], [1, 3, 224, 224]),
        (["n", "tokens"], [1, 128]),
        (["time", "batch", 8], [1, 1, 8]),
        ([2, None, 8], [2, 1, 8]),
        ([1, None, 8], [1, 128, 8]),
        ([None], [128]),
        ([], []),
    ],
)
def test_sizes_that_vary_have_defaults(cli, negate, declared, chosen):
    assert shapes(cli("bench", negate(*declared), *QUICK, "--json")) == {"x": chosen}


def test_a_default_is_stated(cli, negate):
    out = cli("bench", negate("n", "tokens"), *QUICK).out
    assert "float32[1,128]" in out and "--shape" in out


@pytest.mark.parametrize("shape", ["2,5", "b=2x5"])
def test_a_shape_settles_the_sizes_of_the_same_name(cli, onnx_file, shape):
    model = onnx_file(dict.fromkeys("ab", ("float32", ["n", "m"])), ("Add", "a", "b", "y"))
    outcome = cli("bench", model, "--shape", shape, *QUICK, "--json")
    assert shapes(outcome) == {"a": [2, 5], "b": [2, 5]}


def test_a_default_that_fails_asks_for_a_shape(cli, onnx_file):
    weights = {"w": np.ones((7, 2), np.float32)}
    model = onnx_file({"x": ("float32", [1, "k"])}, ("MatMul", "x", "w", "y"), constants=weights)
    assert "'x' [1, 128]. Set them with --shape" in cli("bench", model, *QUICK).error
    assert cli("bench", model, "--shape", "1,7", *QUICK).status == 0


@pytest.mark.parametrize(
    ("shape", "message"),
    [
        ("1,two", "takes sizes"),
        ("x=-1,4", "takes sizes"),
        ("1,5", "does not fit"),
        ("4", "does not fit"),
        ("z=1,4", "no input is named 'z'"),
        ("999999999999,4", "past the limit"),
    ],
)
def test_bad_shapes_are_named(cli, negate, shape, message):
    assert message in cli("bench", negate("n", 4), "--shape", shape).error


def test_made_up_indices_are_in_range(cli, onnx_file):
    table = {"table": np.ones((1, 4), np.float32)}
    model = onnx_file({"ids": ("int64", [1, 9])}, ("Gather", "table", "ids", "y"), constants=table)
    assert cli("bench", model, *QUICK, "--json").json["inputs"][0]["values"] == "all 0"


def test_a_made_up_mask_hides_nothing(cli, onnx_file):
    model = onnx_file({"attention_mask": ("int64", [1, 9])}, ("Neg", "attention_mask", "y"))
    assert cli("bench", model, *QUICK, "--json").json["inputs"][0]["values"] == "all 1"


def test_inspect_shows_the_fused_steps(cli, onnx_file):
    weights = {"w": np.ones((16, 32), np.float32)}
    nodes = ("MatMul", "x", "w", "product"), ("Relu", "product", "y")
    model = onnx_file({"x": ("float32", ["n", 16])}, *nodes, constants=weights)
    report = cli("inspect", model, "--shape", "5,16", "--json").json
    assert report["operators"] == {"MatMul": 1, "Relu": 1}
    assert report["inputs"] == [
        {"name": "x", "dtype": "float32", "shape": ["n", 16], "quantization": None}
    ]
    (step,) = report["plan"]["steps"]
    assert step["output"] == "float32[5,32]"
    assert report["plan"]["weight_bytes"] >= weights["w"].nbytes

    out = cli("inspect", model).out
    assert all(word in out for word in ("float32[n,16]", "MatMul", "-> float32[1,32]", "arena"))


def test_inspect_shows_quantization(cli, corpus):
    out = cli("inspect", corpus / "tflite/mlperf_vww_96_int8.tflite").out
    assert "scale 0.00392157, zero point -128" in out
