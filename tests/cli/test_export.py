"""`ferrule export`."""

from pathlib import Path

import numpy as np
import pytest

from tests.export.machines import MACHINES


def test_the_example_for_a_given_input_builds_and_passes(cli, negate, tmp_path):
    np.save("x.npy", np.float32([[1, 2, 3]]))
    outcome = cli("export", negate("n", 3), "x.npy", "-o", "new/out", "--name", "minus")
    assert "Wrote minus.o, minus.h, main.c" in outcome.out
    assert "x.npy" in outcome.out and "float32[1,3]" in outcome.out
    status, text = MACHINES["host"].run(tmp_path / "new/out")
    assert status == 0, text


def test_json_for_another_cpu(cli, negate):
    options = "-o out --shape 5,3 --target aarch64-linux-gnu --cpu cortex-a76 --json"
    report = cli("export", negate("n", 3), *options.split()).json
    assert (report["cpu"], report["inputs"][0]["shape"]) == ("cortex-a76", [5, 3])
    assert report["object_bytes"] == Path("out/net.o").stat().st_size
    assert sorted(report["files"]) == sorted(path.name for path in Path("out").iterdir())


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("-o out --name 9lives", "must be a C identifier"),
        ("-o out --cpu abacus", "abacus"),
        ("-o model.onnx", "cannot make the folder model.onnx"),
    ],
)
def test_a_failure_is_named_and_writes_nothing(cli, negate, options, message):
    assert message in cli("export", negate(3), *options.split()).error
    assert [path.name for path in Path().iterdir()] == ["model.onnx"]
