"""The `ferrule` command."""

import io
import sys

import typer

from ferrule.cli import cache, execute
from ferrule.cli.bench import bench
from ferrule.cli.check import check
from ferrule.cli.compile import compile
from ferrule.cli.convert import convert
from ferrule.cli.export import export
from ferrule.cli.generate import generate
from ferrule.cli.inspect import inspect
from ferrule.cli.profile import profile
from ferrule.cli.run import run
from ferrule.cli.selftest import selftest
from ferrule.cli.terminal import printable
from ferrule.errors import FerruleError

__all__ = ["main"]

app = typer.Typer(
    help="Compile neural networks to machine code, and run them.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
for command in (run, generate, bench, profile, inspect, check, selftest, compile, export, convert):
    app.command()(command)
app.command("exec", context_settings=execute.SETTINGS)(execute.execute)
app.add_typer(cache.app, name="cache")


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may be outside the terminal's alphabet
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(arguments, prog_name="ferrule")
    except (FerruleError, MemoryError) as error:
        lines = [printable(line) for line in (str(error) or "out of memory").split("\n")]
        print("error:", "\n  ".join(lines), file=sys.stderr)
        sys.exit(1)
