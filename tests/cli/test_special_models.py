"""The commands on models with random operators, small floats or strings."""

import json
import re
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest

import ferrule
from ferrule import validate
from ferrule.cli.files import save_arrays
from ferrule.cli.run import print_outputs
from ferrule.formats.source import DRAWS
from tests.export.machines import MACHINES
from tests.onnx_format.helpers import parse

NOISY = "g (float[3] x) => (float[3] y) {a = RandomNormalLike(x) y = Add(x, a)}"
SMALL = {"bfloat16": 16, "float8e4m3fn": 17, "float8e5m2": 19}


def saved(text):
    onnx.save(parse(text), "model.onnx")
    return "model.onnx"


def negating(kind):
    nodes = f"a = Cast<to=1>(x) b = Neg(a) y = Cast<to={SMALL[kind]}>(b)"
    return saved(f"g ({kind}[3] x) => ({kind}[3] y) {{{nodes}}}")


def test_a_seed_repeats_the_draws_of_load(cli):
    def run(*options):
        return cli("run", saved(NOISY), "x=0", "--json", *options).values

    seeded = run("--seed", 7)
    assert seeded == ferrule.load("model.onnx", seed=7).run({"x": np.zeros(3, "f4")})["y"].tolist()
    assert seeded != run("--seed", 8) and run() != run()


@pytest.mark.parametrize("command", ["check --seed 1", "bench --seconds 0 --seed 1", "compile"])
def test_the_draws_are_no_state_to_a_user(cli, command):
    outcome = cli(*command.split(), saved(NOISY))
    assert outcome.status == 0 and DRAWS not in outcome.out


def test_check_says_that_a_peer_draws_otherwise(cli):
    outcome = cli("check", saved(NOISY), "--against", "onnxruntime", "--html", "r.html")
    for text in (outcome.out, Path("r.html").read_text("utf-8")):
        assert "onnxruntime draws other random numbers" in text


def test_an_export_draws_as_load_does_with_the_seed_that_c_sets(cli, tmp_path):
    cli("export", saved(NOISY), "-o", "out", "--seed", 3)
    assert MACHINES["host"].run(tmp_path / "out") == (0, "right answer\n")
    Path("out/main.c").write_text("""#include <stdio.h>
        #include <string.h>
        #include "net.h"
        static _Alignas(64) unsigned char workspace[NET_WORKSPACE_BYTES];
        int main(void) {
            float x[3] = {0}, y[3];
            net_init(workspace);
            memcpy(workspace + NET_SEED_OFFSET, &(uint64_t){9}, 8);
            for (int i = 0; i < 2; i++) {
                net_run(workspace, (const void *[]){x}, (void *[]){y});
                printf("%.9g\\n", y[2]);
            }
        }""")
    model = ferrule.load("model.onnx", seed=9)
    expected = [model.run({"x": np.zeros(3, "f4")})["y"][2] for _ in range(2)]
    _, text = MACHINES["host"].run(tmp_path / "out")
    np.testing.assert_allclose(np.float32(text.split()), expected, rtol=1e-6)


@pytest.mark.parametrize("kind", SMALL)
def test_small_floats_are_printed_and_saved_as_numbers(cli, kind):
    outcome = cli("run", negating(kind), "x=1,-2.5,0.3751", "--save", "y.npz", "--json")
    y = np.load("y.npz")["y"]
    assert outcome.values == y.tolist() == [-1, 2.5, -0.375] and y.dtype == np.float32
    assert "2.5" in cli("run", "model.onnx", "x=2.5").out
    assert "do not fit" in cli("run", "model.onnx", "x=1e39").error
    assert cli("check", "model.onnx", "--json").json["outputs"][0]["error"] == 0


def test_an_array_of_bfloat16_as_numpy_saves_it(cli):
    np.save("x.npy", np.array([1, -2.5, 3], ml_dtypes.bfloat16))
    assert cli("run", negating("bfloat16"), "x.npy", "--json").values == [-1, 2.5, -3]


@pytest.mark.parametrize("kind", ["bfloat16", "float8e4m3fn"])
def test_the_example_compares_small_floats_by_value(cli, tmp_path, kind):
    cli("export", negating(kind), "x=1,2,3", "-o", "out")
    assert re.search(r'OUTPUT0_DTYPE "(bfloat16|float8_e4m3fn)"', Path("out/net.h").read_text())
    assert MACHINES["host"].run(tmp_path / "out") == (0, "right answer\n")
    example = Path("out/main.c")
    example.write_text(example.read_text().replace("{-1.0, -2.0, -3.0}", "{-1.0, -2.0, -3.5}"))
    assert MACHINES["host"].run(tmp_path / "out") == (1, "wrong answer\n")


def test_strings_are_compared_saved_and_printed(tmp_path, capsys):
    ours, theirs = {"y": np.array(["cat", "é\x1b"])}, {"y": np.array(["cat", "dog"])}
    assert validate.differences(ours, theirs)[0]["differing"] == 1
    save_arrays(tmp_path / "y.npz", ours)
    assert np.load(tmp_path / "y.npz")["y"].tolist() == ["cat", "é\x1b"]
    for as_json in (True, False):
        print_outputs([ferrule.TensorInfo("y", np.dtype(str), (2,))], ours, as_json)
    report, title, values = capsys.readouterr().out.splitlines()
    assert json.loads(report)["outputs"][0]["values"] == ["cat", "é\x1b"]
    assert (title, values) == ("y  string[2]", r"  ['cat' 'é\x1b']")
