import tracemalloc

import numpy as np
import pytest

import ferrule
from ferrule import FerruleError
from ferrule.quantizer.samples import Samples
from tests.quantize.nets import convolution, mlp, net, noise

X, IDS = noise(10, 2, 3), np.arange(40).reshape(10, 4)
PAIR = net("(float[n, 2, 3] x, int32[n, 4] ids) => (float[n, 2, 3] y)", "y = Neg(x)")


def read(given):
    samples = Samples(given, ferrule.load(PAIR).network.interface)
    return list(samples.calibration("")), list(samples.held_out(""))


def table(path, save=np.savez, **arrays):
    save(file := path / "table.npz", **({"x": X, "ids": IDS} | arrays))
    return file


def folder(path):
    for number in range(10):
        np.savez(path / f"{number}.npz", x=X[number, None], ids=IDS[number])
    (path / "._0.npz").write_bytes(b"what macOS leaves")
    (path / "notes.txt").write_text("ten samples")
    return path


@pytest.mark.parametrize(
    "make",
    [
        lambda path: {"x": X, "ids": IDS},
        lambda path: ({"x": x.tolist(), "ids": ids} for x, ids in zip(X, IDS, strict=True)),
        table,
        lambda path: str(table(path, np.savez_compressed, x=X.astype(">f8"))),
        lambda path: table(path, x=np.asfortranarray(X)),
        lambda path: np.load(table(path)),
        folder,
    ],
)
def test_every_form_gives_each_sample_once(make, tmp_path):
    calibrating, held = read(make(tmp_path))
    assert (len(calibrating), len(held)) == (8, 2)
    found = sorted(calibrating + held, key=lambda feeds: feeds["ids"][0, 0])
    for name, expected in {"x": X, "ids": IDS.astype("i4")}.items():
        np.testing.assert_array_equal(
            np.concatenate([x[name] for x in found]), expected, strict=True
        )


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda path: path / "absent.npz", "cannot read .*absent.npz.*No such file"),
        (lambda path: path, "has no .npz files"),
        (lambda path: table(path, ids=IDS[:9]), "table.npz: .*{'x': 10, 'ids': 9}"),
        (lambda path: table(path, x=X[..., :2]), r"row 0: input 'x': expected shape \[n, 2, 3\]"),
        (lambda path: table(path, x=np.where(X[7, 0, 0] == X, np.nan, X)), "row 7: .*not finite"),
        (lambda path: table(path, x=X.astype("f8") * 1e60), "row 0: .*not finite"),
        (lambda path: table(path, ids=IDS / 3), "'ids': .*do not fit in int32"),
        (lambda path: table(path, labels=IDS), "unknown input 'labels'"),
        (lambda path: table(path, x=X.astype(object)), "cannot read .*table.npz"),
        (lambda path: {"x": X}, "sample 0: missing input 'ids'"),
        (lambda path: {"x": X[:1], "ids": IDS[:1]}, "too few samples: 1 given"),
        (lambda path: X, "expected a dict with the inputs"),
        (lambda path: 3, "cannot be of type int"),
    ],
)
def test_bad_samples_are_named(make, message, tmp_path):
    with pytest.raises(FerruleError, match=message):
        read(make(tmp_path))


def test_held_out_samples_take_no_part_in_calibration():
    x = noise(20, 128)
    held = next(Samples(x, ferrule.load(mlp()).network.interface).held_out(""))["x"]
    other = np.where(x == held, 3 * x, x)
    first, second = (ferrule.quantize(mlp(), rows, max_error=9) for rows in (x, other))
    assert first.data == second.data
    assert first.error != second.error


def test_memory_does_not_grow_with_the_samples(tmp_path):
    def peak(count):
        np.savez(tmp_path / "x.npz", noise(count, 1, 16, 32, 32))
        tracemalloc.start()
        ferrule.quantize(convolution(noise(32, 16, 1, 1)), tmp_path / "x.npz")
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    assert peak(10) + 2e6 > peak(300)  # whose samples are 20 MB
