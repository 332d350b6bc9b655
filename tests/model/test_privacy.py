"""What never reaches the disk, and whose code is never loaded from it."""

import ctypes
import os
import pickle

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import ferrule
from ferrule import FerruleError
from ferrule.compiler.cache import Cache
from tests.model.compiling import compiles, entries, product, saved
from tests.onnx_format.helpers import f32, noise, parse
from tests.support import posix_only


def test_bytes_leave_nothing_on_disk(folder):
    model = ferrule.load(product().SerializeToString())
    assert [compiles(model), compiles(pickle.loads(pickle.dumps(model)))] == [1, 1]
    assert not folder.exists()


@posix_only
def test_a_pipe_leaves_nothing_on_disk(folder):
    reading, writing = os.pipe()
    with open(reading), open(writing, "wb") as pipe:
        pipe.write(product().SerializeToString())
        pipe.close()
        assert compiles(f"/dev/fd/{reading}") == 1
    assert not folder.exists()


@posix_only
def test_a_call_may_name_a_cache_or_refuse_one(path, folder, tmp_path):
    assert [compiles(path, cache=False) for _ in range(2)] == [1, 1]
    assert compiles(pickle.loads(pickle.dumps(ferrule.load(path, cache=False)))) == 1
    named = tmp_path / "named"
    assert [compiles(source, cache=named) for source in (path.read_bytes(), path)] == [1, 0]
    assert not folder.exists()
    assert not any(file.stat().st_mode & 0o077 for file in [named, *entries(named)])


# A model of `x` and a secret `s`, two secrets, the answer, and whether any code can be stored.
REQUESTS = {
    "axes": ("int64[1] s", "y = ReduceMax(x, s)", [[0], [1]], lambda x, s: x.max(s[0]), False),
    "length": (
        "int64[1] s",
        "y = Slice(x, zero, s)",
        [[31], [17]],
        lambda x, s: x[: s[0]],
        True,
    ),
    "scales": (
        "float[2] s",
        'y = Resize<coordinate_transformation_mode="asymmetric", nearest_mode="floor">(x, "", s)',
        [f32(1, 2), f32(1, 3)],
        lambda x, s: x.repeat(int(s[1]), 1),
        True,
    ),
    "duration": (
        "float[1] s",
        "k = Cast<to=7>(s) y = Slice(x, zero, k)",
        [f32(31.5), f32(17.25)],
        lambda x, s: x[: int(s[0])],
        True,
    ),
}


def contents(path):
    """Equal programs need not have equal pickles."""
    fields, data = Cache(path.parent).read(path.stem)
    return fields, pickle.loads(data) if "program" in path.name else data.tobytes()


@pytest.mark.parametrize("kind", REQUESTS)
def test_what_is_stored_does_not_depend_on_a_requests_values(kind, tmp_path):
    declaration, node, secrets, answer, is_storable = REQUESTS[kind]
    model = parse(
        f"g (float[40, 3] x, {declaration}) => (float[] y) {{{node}}}", zero=np.array([0])
    )
    path, stored = saved(model, tmp_path / "model.onnx"), []
    for seed, s in enumerate(map(np.array, secrets)):
        cache, x = tmp_path / str(seed), noise(40, 3, seed=seed)
        y = ferrule.load(path, cache=cache).run({"x": x, "s": s})["y"]
        assert_array_equal(y.squeeze(), answer(x, s))
        stored.append({entry.name: contents(entry) for entry in entries(cache)})
    assert stored[0] == stored[1]
    assert bool(entries(cache, "program")) == is_storable
    if not is_storable:
        with pytest.raises(FerruleError, match="contents of an input, and those are never stored"):
            ferrule.load(path, cache=cache, compile=False).run({"x": x, "s": s})


def give_away(path):
    if os.geteuid():
        pytest.skip("only root can give a file away")
    os.chown(path, 54321, -1)


@posix_only
@pytest.mark.parametrize("kind", ["folder", "interface", "program", "weights"])
@pytest.mark.parametrize(
    "expose",
    [lambda path: path.chmod(0o720), lambda path: path.chmod(0o702), give_away],
    ids=["group", "others", "owner"],
)
def test_what_another_user_could_have_written_is_not_loaded(
    path, folder, caplog, monkeypatch, kind, expose
):
    compiles(path)
    expose(exposed := folder if kind == "folder" else entries(folder, kind)[0])
    if kind == "interface":
        monkeypatch.setattr(pickle, "loads", lambda data: pytest.fail("it was loaded"))
    assert compiles(path) == (kind != "interface")
    if kind == "folder":  # an entry has been replaced by now
        assert compiles(path) == 1
    (message,) = caplog.messages
    assert f"another user could have written {exposed}; run `chmod go-w`" in message


@posix_only
def test_a_user_with_no_home_goes_without_a_cache(path, tmp_path, monkeypatch):
    for name in ("FERRULE_CACHE_DIR", "HOME", "XDG_CACHE_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pwd.getpwuid", {}.__getitem__)
    monkeypatch.chdir(tmp_path)
    assert [compiles(path), compiles(path)] == [1, 1]
    assert os.listdir() == [path.name]


def test_a_stored_variant_does_not_share_weights_with_a_private_one(tmp_path):
    text = """g (float[n, 16] x, int64[1] step) => (float[?, ?] y) {
        a = MatMul(x, w)
        count = Size(x)
        is_large = Greater(count, limit)
        y = If(is_large) <else_branch = e () => (float[?, ?] v) {v = Relu(a)},
            then_branch = t () => (float[?, ?] u) {
                picked = Slice(table, zero, end, zero, step)
                total = ReduceSum(a)
                u = Mul(picked, total)
            }>
    }"""
    table = np.arange(4000, dtype=np.float32)
    source = parse(text, w=noise(16, 16), table=table, zero=[0], end=[4000], limit=64)
    model = ferrule.load(source.SerializeToString(), cache=tmp_path)
    assert model.run({"x": noise(9, 16), "step": np.array([137])})["y"].shape == (1, 30)
    model.run({"x": noise(2, 16), "step": np.array([1])})
    assert entries(tmp_path, "weights")
    assert not any(table[::137].tobytes() in path.read_bytes() for path in entries(tmp_path))


@pytest.mark.skipif(os.name != "nt", reason="this needs Windows")
@pytest.mark.parametrize(("rights", "compiled"), [("FR", 0), ("FA", 1)])
def test_a_cache_that_everyone_may_write_is_not_used(path, folder, rights, compiled):
    compiles(path)
    security, descriptor = ctypes.windll.advapi32, ctypes.c_void_p()
    assert security.ConvertStringSecurityDescriptorToSecurityDescriptorW(
        f"D:(A;;FA;;;BA)(A;;FA;;;OW)(A;;{rights};;;WD)", 1, ctypes.byref(descriptor), None
    )
    assert security.SetFileSecurityW(str(folder), 4, descriptor)
    assert compiles(path) == compiled
