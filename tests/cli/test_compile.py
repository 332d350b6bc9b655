"""`ferrule compile`, and `ferrule cache`."""

import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
import platformdirs
import pytest
from numpy.testing import assert_allclose

import ferrule
from ferrule import FerruleError
from ferrule.codegen import Target
from ferrule.compiler import stored
from ferrule.variants import coverage
from tests.model.compiling import add, broadcast, compiles, entries, product, saved
from tests.model.test_serving import counter, forks, passes_in_a_child
from tests.onnx_format.helpers import noise, parse
from tests.support import posix_only
from tests.tensorflow_format import test_files as tensorflow
from tests.tflite_format.test_source import with_a_signature

CACHE = Path("cache")
PLAINEST = Target.host().architecture.replace("_", "-")


def shipped(cli, model, *arguments):
    """The command's report, and the model as a server would load it."""
    report = cli("compile", saved(model, "m.onnx"), "--cache", CACHE, "--json", *arguments).json
    return report, ferrule.load("m.onnx", cache=CACHE, compile=False)


def test_every_size_is_covered_whatever_the_example(cli):
    report, model = shipped(cli, broadcast(), "--shape", "a=3", "--shape", "b=4")  # no valid call
    assert not report["gaps"] and len(report["variants"]) == len(entries(CACHE, "program"))
    for n, m in [(5, 5), (1, 1), (0, 0), (1, 900), (7, 1), (0, 1), (1, 0)]:
        assert add(model, n, m) == 0


@pytest.mark.parametrize(
    ("nodes", "inputs", "calls"),
    [
        (  # a bound that only the guards tell of
            "y = Slice(x, zero, far)",
            "",
            [{"x": noise(n)} for n in (0, 1, 77776, 77777, 77778, 90000)],
        ),
        (  # a size from data
            "r = Relu(x) i = NonZero(r) j = Squeeze(i, zero) y = Gather(x, j)",
            "",
            [{"x": x} for x in (noise(9), noise(700), -abs(noise(4)), noise(0), abs(noise(1)))],
        ),
        (  # a size that is given, with either sign
            "y = Slice(x, k, far)",
            ", int64[1] k",
            [{"x": noise(n), "k": np.array([k])} for n in (0, 6) for k in (0, 2, 9, -1, -3, -9)],
        ),
        (  # bounds that mean "to the end"
            "y = Slice(x, j, k)",
            ", int64[1] j, int64[1] k",
            [
                {"x": noise(6), "j": np.array([j]), "k": np.array([k])}
                for j in (1, -(2**63), 2**62)
                for k in (3, 2**62, 2**63 - 1)
            ],
        ),
        (  # pads of either sign
            "y = Pad(x, k)",
            ", int64[2] k",
            [{"x": noise(6), "k": np.array([a, b])} for a in (0, 2, -1, -3) for b in (0, 5, -2)],
        ),
        (  # a branch that the example's sizes make fail, and whose results differ in rank
            """y = If(k) <then_branch = a () => (float[] p) {p = Reshape(x, pairs)},
                else_branch = b () => (float[] q) {q = Neg(x)}>""",
            ", bool k",
            [{"x": noise(n), "k": np.array(k)} for n, k in [(10, True), (10, False), (3, False)]],
        ),
    ],
)
def test_every_path_is_covered(cli, nodes, inputs, calls):
    constants = {"zero": np.array([0]), "far": np.array([77777]), "pairs": np.array([5, 2])}
    proto = parse(f"g (float[n] x {inputs}) => (float[] y) {{{nodes}}}", **constants)
    report, model = shipped(cli, proto)
    assert not report["gaps"]
    for feeds in calls:
        expected = ferrule.load("m.onnx", engine="reference").run(feeds)["y"]
        assert_allclose(model.run(feeds)["y"], expected, strict=True)


@pytest.mark.parametrize(
    ("text", "arguments", "gap"),
    [
        ("(float[] x) => (float[] y) {y = Neg(x)}", ["--shape", "2,3"], "a rank other than 2"),
        ("(float[n, n] x) => (float[] y) {y = Neg(x)}", [], "the axes named 'n'"),
        ("(float[n] x, float[n] z) => (float[] y) {y = Add(x, z)}", [], "the axes named 'n'"),
        ("(float[2, 3] x, int64[1] k) => (float[] y) {y = ReduceMax(x, k)}", [], "never stored"),
    ],
)
def test_what_it_cannot_cover_it_says(cli, text, arguments, gap):
    outcome = cli("compile", saved(parse(f"g {text}"), "m.onnx"), "--cache", CACHE, *arguments)
    assert outcome.status == 0 and gap in outcome.out.partition("would still compile")[2]


def test_an_axis_that_is_compiled_in_is_a_gap(cli, monkeypatch):
    monkeypatch.setitem(ferrule.formats.custom.REGISTERED, "Neg", None)  # to be removed afterwards
    ferrule.operator("Neg")(lambda x: x * float(int(x.shape[0])))
    report, _ = shipped(cli, parse("g (float[n] x) => (float[n] y) {y = Neg(x)}"))
    assert report["gaps"] == ["other sizes of the axis 'n': each needs code of its own"]
    assert len(report["variants"]) == 2


@pytest.mark.parametrize("stack", ["", ", s"])
def test_a_loop_that_grows_takes_one_variant(cli, stack):
    entry = ", float o" if stack else ""
    text = f"""g (float[n] x, int64 k) => (float[] y {stack and ", float[] s"}) {{
        y {stack} = Loop(k, , x) <body = b (int64 i, bool c, float[?] a)
            => (bool d, float[?] e {entry}) {{
            d = Identity(c) o = Cast<to=1>(i) u = Unsqueeze(o, zero)
            e = Concat<axis=0>(a, u)}}>}}"""
    report, model = shipped(cli, parse(text, zero=np.array([0])))
    assert len(report["variants"]) == 1
    for k in (-2, 0, 1, 300):
        y = model.run({"x": noise(3), "k": np.array(k)})["y"]
        assert_allclose(y, [*noise(3), *range(k)])


def test_an_unrolled_loop_is_a_gap_and_ends_the_search(cli):
    text = """g (float[2] x, int64 k) => (float[] y) {
        y = Loop(k, , x) <body = b (int64 i, bool c, float[] a) => (bool d, float[] e) {
            d = Identity(c) e = Unsqueeze(a, zero)}>}"""
    report, _ = shipped(cli, parse(text, zero=np.array([0])), "k=2")
    assert len(report["variants"]) == 1 and "must be unrolled" in report["gaps"][0]


def test_pads_from_an_input_take_few_variants(cli):
    report, _ = shipped(cli, parse("g (float[n, m] x, int64[4] k) => (float[] y) {y = Pad(x, k)}"))
    assert len(report["variants"]) <= 4 and not report["gaps"]


def test_a_bound_that_is_a_size_too_keeps_its_value():
    text = """g (float[n] x, int64[1] k) => (float[] y, int64[] z) {
        y = Slice(x, zero, k) e = Squeeze(k) s = Sub(e, two) z = Range(s, e, one)}"""
    data = parse(text, zero=np.array([0]), one=np.array(1), two=np.array(2)).SerializeToString()
    model = ferrule.load(data)
    for k in (4, 2**62):
        y, z = model.run({"x": noise(6), "k": np.array([k])}).values()
        assert (y.tolist(), z.tolist()) == (noise(6)[:k].tolist(), [k - 2, k - 1])


def test_a_search_that_is_cut_short_says_so(cli, monkeypatch):
    monkeypatch.setattr(coverage, "MOST_STORED", 1)
    assert "further paths" in shipped(cli, broadcast())[0]["gaps"][0]


def test_other_signatures_are_gaps(cli):
    def gaps(*arguments):
        return cli("compile", *arguments, "--cache", CACHE, "--json").json["gaps"]

    Path("m.tflite").write_bytes(with_a_signature())
    assert gaps("m.tflite") == ["the signature 'second'"]
    assert gaps("m.tflite", "--signature", "second") == []
    Path("saved").mkdir()
    tensorflow.counter(Path("saved"))
    assert "the signature 'add'" in gaps("saved", "--to", "y", "--shape", "x=2")


def test_pins_are_those_of_load(cli):
    shipped(cli, broadcast(), "--pin", "a=4", "--pin", "b=?")
    model = ferrule.load("m.onnx", cache=CACHE, compile=False, shapes={"a": [4]})
    assert add(model, 4, 4) + add(model, 4, 1) == 0


def test_a_model_with_state(cli):
    data, feeds = counter()
    Path("m.tflite").write_bytes(data)
    assert cli("compile", "m.tflite", "--cache", CACHE, "--json").json["gaps"] == []
    model = ferrule.load(data, cache=CACHE, compile=False)
    assert [model.run(feeds)["y"].item() for _ in range(3)] == [1, 2, 3]


@posix_only
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--pin", "x=1,a"], "--pin: expected a name and sizes"),
        (["--pin", "z=1"], "unknown input 'z'"),
        (["--pin", "x=?,64", "--pin", "x=1,?"], "'x' is given twice"),
        (["--target", "z80"], "unknown target"),
        (["--cache", "m.onnx"], "cannot write to the cache"),
        (["--cache", "open"], "another user could have written"),
    ],
)
def test_mistakes(cli, arguments, message):
    Path("open").mkdir()
    Path("open").chmod(0o777)
    assert message in cli("compile", saved(product(), "m.onnx"), *arguments).error


def test_a_model_that_refuses_every_call_is_an_error(cli):
    proto = parse("g (float[n, 2] x) => (float[] y) {y = MatMul(x, w)}", w=noise(3, 3))
    assert "node 'y'" in cli("compile", saved(proto, "m.onnx")).error


def test_code_for_a_lesser_cpu_serves_and_code_for_another_does_not(cli, monkeypatch):
    monkeypatch.setenv("FERRULE_CACHE_DIR", str(CACHE))
    other = "aarch64" if PLAINEST == "x86-64" else "x86-64"
    with pytest.raises(FerruleError, match="compile=False"):
        compiles(shipped(cli, product(), "--target", other)[1])
    shipped(cli, product(), "--target", PLAINEST)
    model = ferrule.load("m.onnx")
    assert compiles(model, rows=(0, 1, 50)) == 0
    assert model.plan({"x": noise(4, 64)}).target == str(Target.named(PLAINEST))


@forks
@pytest.mark.skipif(
    os.name != "posix" or os.geteuid() != 0, reason="only root can become another user"
)
def test_the_folder_serves_another_user_read_only_at_another_path(cli, caplog):
    def serves():
        os.setgid(54321)
        os.setuid(54321)
        model = ferrule.load(image / "m.onnx", cache=image / "cache", compile=False)
        return compiles(model, rows=(1, 33)) == 0 and not caplog.records

    compiles(shipped(cli, product())[1])  # the other user may be unable to import anything more
    with tempfile.TemporaryDirectory() as name:
        (image := Path(name)).chmod(0o755)
        Path(shutil.move("m.onnx", image)).chmod(0o644)
        shutil.move(CACHE, image)
        assert passes_in_a_child(serves)


@posix_only
def test_only_this_model_is_shared_and_never_in_the_platforms_folder(cli, monkeypatch):
    def shared():
        return {path for path in [CACHE, *CACHE.iterdir()] if path.stat().st_mode & 0o077}

    compiles(product(1).SerializeToString(), seed=1, cache=CACHE)
    private = set(CACHE.iterdir())
    with monkeypatch.context() as patch:
        patch.setattr(platformdirs, "user_cache_dir", lambda name: CACHE.absolute())
        shipped(cli, product())
    assert not shared()
    shipped(cli, product())
    assert shared() == {CACHE, *CACHE.iterdir()} - private - set(entries(CACHE, "kernel"))


@posix_only
def test_a_folder_is_shared_only_if_the_command_names_it(cli, monkeypatch):
    monkeypatch.setenv("FERRULE_CACHE_DIR", str(CACHE))
    assert "No permissions were changed" in cli("compile", saved(product(), "m.onnx")).out
    assert not any(path.stat().st_mode & 0o077 for path in [CACHE, *entries(CACHE)])
    assert "Every user" in cli("compile", "m.onnx", "--cache", CACHE).out
    assert all(path.stat().st_mode & 0o004 for path in [CACHE, *entries(CACHE, "weights")])


def test_a_tilde_that_names_no_user_is_part_of_the_path(cli):
    assert cli("compile", saved(product(), "m.onnx"), "--cache", "~no-such-user/x").status == 0
    assert compiles("m.onnx", cache="~no-such-user/x", compile=False) == 0


@pytest.mark.parametrize("command", ["run x=1", "inspect", "check", "bench --seconds 0"])
def test_other_commands_take_a_cache(cli, command):
    name, *arguments = command.split()
    assert cli(name, saved(product(), "m.onnx"), *arguments, "--cache", CACHE).status == 0
    assert entries(CACHE, "interface")


def test_list_and_clear(cli, monkeypatch):
    assert cli("cache", "list", "--cache", CACHE, "--json").json["models"] == []
    report, _ = shipped(cli, product(), "--target", PLAINEST)
    times = [entry.stat().st_mtime_ns for entry in entries(CACHE)]
    listed = cli("cache", "list", "--cache", CACHE, "--json").json
    assert times == [entry.stat().st_mtime_ns for entry in entries(CACHE)]  # it is no use of them
    assert listed["bytes"] == sum(entry.stat().st_size for entry in entries(CACHE))
    assert listed["models"] == [
        {
            "model": str(Path("m.onnx").absolute()),
            "programs": len(report["variants"]),
            "targets": [report["target"]],
            "bytes": report["bytes"],
            "is_current": True,
        }
    ]
    monkeypatch.setattr(stored, "generator_digest", lambda: "edited")
    assert "m.onnx (from another version)" in cli("cache", "list", "--cache", CACHE).out

    theirs = {CACHE / "notes.txt", CACHE / "notes.ferrule"}
    for path in theirs:
        path.write_text("mine")
    assert cli("cache", "clear", "--cache", CACHE, "--json").json["bytes"] == listed["bytes"]
    assert set(CACHE.iterdir()) == theirs
