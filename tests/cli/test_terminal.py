"""What reaches the terminal: names as text, errors without tracebacks, progress only there."""

import os
import subprocess
import sys
from contextlib import suppress

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ferrule.cli.terminal import printable
from tests.support import posix_only

COMMAND = [sys.executable, "-m", "ferrule"]
ODD = "[bold]a[/oops]\x1b[2J\x07\u202e"


@given(st.text(st.characters()))
def test_printable_escapes_only_what_it_must(text):
    assert printable(text).isprintable()
    assert (printable(text) == text) == text.isprintable()


@pytest.mark.parametrize(
    "command", [["inspect"], ["bench", "--seconds", "0"], ["run", f"{ODD}=1"], ["run", "absent=1"]]
)
def test_names_stay_text(cli, onnx_file, command):
    model = onnx_file({ODD: ("float32", [2])}, ("Neg", ODD, f"{ODD}!"))
    _, out, err = cli(command[0], model, *command[1:])
    assert r"[bold]a[/oops]\x1b[2J\x07\u202e" in out + err
    assert (out + err).replace("\n", "").isprintable()


@pytest.mark.parametrize("command", ["run", "bench", "inspect"])
def test_a_missing_model_is_named(cli, command):
    assert "absent.onnx" in cli(command, "absent.onnx").error


def test_a_damaged_model_gives_a_message_and_no_traceback(tmp_path):
    path = tmp_path / "damaged.onnx"
    path.write_bytes(b"\x08\x07\x3a\xff\xff")
    done = subprocess.run([*COMMAND, "run", path, "--json"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.startswith("error: ") and "damaged.onnx" in done.stderr
    assert "Traceback" not in done.stderr


@posix_only
def test_progress_is_drawn_on_a_terminal_and_not_in_the_output(negate):
    screen, terminal = os.openpty()
    command = [*COMMAND, "bench", negate(4), "--seconds", "0", "--json"]
    environment = os.environ | {"TERM": "xterm"}
    drawn = b""
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, stderr=terminal, env=environment
    ) as child:
        os.close(terminal)
        with suppress(OSError):  # how Linux says that the other end has closed
            while chunk := os.read(screen, 4096):
                drawn += chunk
        out = child.stdout.read()
    os.close(screen)
    assert b"Timing" in drawn
    assert out.startswith(b"{") and b"\x1b" not in out


def test_start_up_imports_no_optional_or_format_library():
    script = "import sys, ferrule.cli; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"PIL", "huggingface_hub", "onnx", "tflite", "rich.progress"} & set(modules)


def test_a_long_source_is_shortened_except_in_json(cli, onnx_file):
    name = f"first/{'middle/' * 30}last"
    path = onnx_file({"x": ("f4", [2])}, ("Neg", "x", name), ("Exp", name, "y"))
    (line,) = [line for line in cli("inspect", path).out.splitlines() if "first/" in line]
    assert "..." in line and "/last" in line and len(line) < 140
    assert name in cli("inspect", path, "--json").json["plan"]["steps"][0]["sources"]
