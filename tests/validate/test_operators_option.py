"""`--operators FILE`."""

from pathlib import Path

import pytest

TWICE = "import ferrule\nferrule.operator({!r})(lambda x: x + x)"


def test_each_file_is_run_before_the_model_loads(cli, onnx_file):
    path = onnx_file({"x": ("f4", [2])}, ("One", "x", "y"), ("Two", "y", "z"))
    assert "unsupported operators" in cli("run", path, "x=3").error
    for name in ("One", "Two"):
        Path(f"{name}.py").write_text(TWICE.format(name))
    options = ["--operators", "One.py", "--operators", "Two.py"]
    assert cli("run", path, "x=3", "--json", *options).values == [12, 12]


@pytest.mark.parametrize("command", ["run", "bench", "profile", "inspect", "check", "selftest"])
def test_the_commands_take_it(cli, command):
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
