import re
import subprocess
import sys

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ferrule
from ferrule import FerruleError
from ferrule.export import export
from ferrule.export.authorship import OBJECT
from ferrule.export.targets import CPUS
from ferrule.formats.custom import REGISTERED
from tests.export.machines import MACHINES
from tests.model.test_serving import counter
from tests.onnx_format.helpers import noise, parse
from tests.tflite_format import models as tflite

HOST = MACHINES["host"]
NETWORK = """g (float[n, 3, 9, 9] x, int64[1] k) => (float[n, 5, 9, 9] y, float16[n, 1, 9, 9] z) {
    c = Conv<pads=[1, 1, 1, 1]>(x, w) y = Softmax<axis=1>(c)
    p = Gather<axis=1>(y, k) z = Cast<to=10>(p)}"""
FEEDS = {"x": noise(2, 3, 9, 9), "k": np.array([4])}


def load(text, **weights):
    return ferrule.load(parse(text, **weights).SerializeToString(), engine="reference")


def network(seed=0):
    return load(NETWORK, w=noise(5, 3, 3, 3, seed=seed))


@pytest.mark.parametrize("machine", MACHINES)
def test_the_example_finds_the_known_answer(tmp_path, machine):
    MACHINES[machine].export(tmp_path, network(), FEEDS, made_up=["x"])
    assert MACHINES[machine].run(tmp_path) == (0, "right answer\n")


def test_the_example_notices_another_answer(tmp_path):
    HOST.export(tmp_path, network(), FEEDS)
    (tmp_path / "net.o").write_bytes(export(network(1), FEEDS)[0]["net.o"])
    assert HOST.run(tmp_path) == (1, "wrong answer\n")


def test_the_object_has_two_symbols_no_variables_and_no_allocator(tmp_path):
    HOST.export(tmp_path, network(), FEEDS, "fox")
    HOST.run(tmp_path)  # skips if there are no tools
    listing = subprocess.check_output(["nm", tmp_path / "fox.o"], text=True)
    symbols = {tuple(line.split()[-2:]) for line in listing.splitlines()}
    shared = {(kind, name) for kind, name in symbols if kind not in "tr"}
    assert shared - {("U", "memset"), ("U", "memcpy")} == {("T", "fox_init"), ("T", "fox_run")}


def test_two_models_link_into_one_program(tmp_path):
    for seed, name in enumerate("ab"):
        HOST.export(tmp_path, network(seed), FEEDS, name)
        example = (tmp_path / "main.c").read_text().replace("int main", f"int main_{name}")
        (tmp_path / f"{name}.c").write_text(example)
    source = "int main_a(void), main_b(void); int main(void) { return main_a() + main_b(); }"
    (tmp_path / "main.c").write_text(source)
    assert HOST.run(tmp_path, "a.c", "b.c") == (0, "right answer\n" * 2)


@pytest.mark.parametrize("machine", ["host", "cortex-m4"])
def test_state_lives_in_the_workspace(tmp_path, machine):
    data, feeds = counter()
    MACHINES[machine].export(tmp_path, ferrule.load(data), feeds)
    answers = MACHINES[machine].answers(tmp_path, [[feeds["x"]]] * 3, [feeds["x"]])
    assert_array_equal(np.ravel(answers), [1, 2, 3])


@pytest.mark.parametrize(
    ("text", "k", "message"),
    [
        ("y = Gather(x, k)", 1, "node 'y': .*out of range"),
        ("y = Reshape(x, k)", 4, r"input 'k' must hold \[4\]"),
    ],
)
def test_a_failure_has_a_status_and_a_message(tmp_path, text, k, message):
    model = load(f"g (float[4] x, int64[1] k) => (float[a] y) {{{text}}}")
    HOST.export(tmp_path, model, {"x": noise(4), "k": np.array([k])})
    example = (tmp_path / "main.c").read_text()
    (tmp_path / "main.c").write_text(example.replace(f"input1[1] = {{{k}}}", "input1[1] = {9}"))
    status, output = HOST.run(tmp_path)
    assert status == 1 and re.search(message, output)


def test_a_failed_call_keeps_the_state_and_init_forgets_it(tmp_path):
    one, state, total = np.ones((1, 1), np.float32), tflite.variable((1, 1)), tflite.T()
    inputs = [tflite.fed(one, name="x"), one, one, np.zeros(1, np.float32), state]
    layer = tflite.Op("RNN", inputs, total, tflite.options("RNN"))
    pick = tflite.Op("GATHER", [total, tflite.fed(np.int32([0]), name="k")], tflite.T())
    model = ferrule.load(tflite.serialize(tflite.Net(layer, pick)))
    HOST.export(tmp_path, model, {"x": one, "k": np.int32([0])})
    (tmp_path / "main.c").write_text("""#include <stdio.h>
        #include "net.h"
        static _Alignas(64) char workspace[NET_WORKSPACE_BYTES];
        static void call(int32_t k) {
            float x = 1, y;
            if (net_run(workspace, (const void *[]){&x, &k}, (void *[]){&y})) printf("failed ");
            else printf("%g ", y);
        }
        int main(void) {
            net_init(workspace), call(0), call(5), call(0), net_init(workspace), call(0);
        }""")
    assert HOST.run(tmp_path) == (0, "1 failed 2 1 ")


def test_the_command_writes_a_header_that_describes_each_tensor(tmp_path):
    x = tflite.fed(noise(2, 3, dtype=np.int8), 0.25, -7, name="x")
    net = tflite.Net(tflite.Op("DEQUANTIZE", [x], tflite.T(name="y")))
    (path := tmp_path / "model.tflite").write_bytes(tflite.serialize(net))
    command = ["export", path, "-o", tmp_path / "out", "--name", "fox"]
    subprocess.run([sys.executable, "-m", "ferrule", *command], check=True)
    assert HOST.run(tmp_path / "out") == (0, "right answer\n")
    (tmp_path / "out/main.c").write_text("""#include <stdio.h>
        #include "fox.h"
        int main(void) {
            int shape[FOX_INPUT0_RANK] = FOX_INPUT0_SHAPE;
            printf("%s %s %dx%d ", FOX_INPUT0_NAME, FOX_INPUT0_DTYPE, shape[0], shape[1]);
            printf("%g %d, ", FOX_INPUT0_SCALE, FOX_INPUT0_ZERO_POINT);
            printf("%s %d %zu", FOX_OUTPUT0_DTYPE, FOX_OUTPUT0_BYTES, sizeof(FOX_OUTPUT0_TYPE));
        }""")
    assert HOST.run(tmp_path / "out") == (0, "x int8 2x3 0.25 -7, float32 24 4")


def test_names_stay_text(tmp_path):
    name, model = '*/ "??/\\\n#error é%s', parse("g (float[1] x) => (float[1] y) {y = Neg(x)}")
    model.graph.input[0].name = model.graph.node[0].input[0] = name
    HOST.export(tmp_path, ferrule.load(model.SerializeToString()), {name: noise(1)})
    source = '#include <stdio.h>\n#include "net.h"\nint main(void) { puts(NET_INPUT0_NAME); }'
    (tmp_path / "main.c").write_text(source)
    assert HOST.run(tmp_path, "-std=c11") == (0, name + "\n")


@pytest.mark.parametrize("cpu", " ".join(CPUS.values()).split())
def test_llvm_knows_every_cpu(cpu, capfd):
    text = "g (int8[2, 8] x) => (int32[2, 3] y) {y = MatMulInteger(x, w)}"
    model = load(text, w=noise(8, 3, dtype=np.int8))
    files, summary = export(model, {"x": noise(2, 8, dtype=np.int8)}, cpu=cpu)
    assert OBJECT.match(files["net.o"]) and summary["cpu"] == cpu
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"name": "my-net"}, "must be a C identifier"),
        ({"triple": "z80-none"}, "unknown target 'z80-none'"),
        ({"cpu": "pentium"}, "unknown CPU 'pentium'"),
        ({"triple": "aarch64", "cpu": "haswell"}, "does not belong"),
    ],
)
def test_a_wrong_option_is_named(options, message):
    with pytest.raises(FerruleError, match=message):
        export(network(), FEEDS, **options)


def test_what_needs_python_is_refused_by_node(monkeypatch):
    monkeypatch.setitem(REGISTERED, "Sign", None)  # to be removed afterwards
    ferrule.operator("Sign", result=lambda x: x.type)(lambda x: np.sign(x))
    with pytest.raises(FerruleError, match="node 'a', 'y': a step in NumPy"):
        export(load("g (float[3] x) => (float[3] y) {a = Sign(x) y = Sign(a)}"), {"x": noise(3)})
    with pytest.raises(FerruleError, match="node 'y': a size depends on data"):
        export(load("g (float[3] x) => (int64[1, n] y) {y = NonZero(x)}"), {"x": noise(3)})
