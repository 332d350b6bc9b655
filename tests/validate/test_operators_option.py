"""`--operators FILE`."""

from pathlib import Path

import pytest
from typer.main import get_command

from ferrule.cli import app

TWICE = "import ferrule\nferrule.operator({!r})(lambda x: x + x)"


def test_each_file_is_run_before_the_model_loads(cli, onnx_file):
    path = onnx_file({"x": ("f4", [2])}, ("One", "x", "y"), ("Two", "y", "z"))
    assert "unsupported operators" in cli("run", path, "x=3").error
    for name in ("One", "Two"):
        Path(f"{name}.py").write_text(TWICE.format(name))
    options = ["--operators", "One.py", "--operators", "Two.py"]
    assert cli("run", path, "x=3", "--json", *options).values == [12, 12]


@pytest.mark.parametrize("command", ["export", "convert"])
def test_a_lowering_goes_into_what_is_written(cli, onnx_file, command):
    arguments = command, onnx_file({"x": ("f4", [2])}, ("One", "x", "y")), "-o", "out"
    assert "unsupported operators" in cli(*arguments).error
    Path("One.py").write_text(TWICE.format("One"))
    assert cli(*arguments, "--operators", "One.py").status == 0
    assert Path("out").exists()


@pytest.mark.parametrize(
    "command", sorted({*get_command(app).commands} - {"cache", "exec", "help"})
)
def test_every_command_that_loads_a_model_takes_it(cli, command):
    assert "cannot run none.py: FileNotFoundError" in cli(command, "--operators", "none.py").error


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("\n1 / 0", "cannot run bad.py, line 2: ZeroDivisionError"),
        ("def", "cannot run bad.py: SyntaxError"),
        ("raise SystemExit(0)", "cannot run bad.py, line 1: SystemExit"),
    ],
)
def test_a_bad_file_is_named(cli, network, text, message):
    Path("bad.py").write_text(text)
    assert message in cli("inspect", network, "--operators", "bad.py").error
