"""The `ferrule` command."""

import io
import sys
from typing import Annotated

import typer

from ferrule import __version__
from ferrule.cli import cache, execute
from ferrule.cli.bench import bench
from ferrule.cli.check import check
from ferrule.cli.compile import compile
from ferrule.cli.convert import convert
from ferrule.cli.export import export
from ferrule.cli.generate import generate
from ferrule.cli.inspect import inspect
from ferrule.cli.manual import manual
from ferrule.cli.profile import profile
from ferrule.cli.quantize import quantize
from ferrule.cli.run import run
from ferrule.cli.selftest import selftest
from ferrule.cli.terminal import printable
from ferrule.errors import FerruleError

__all__ = ["main"]

app = typer.Typer(
    help="Compile neural networks to machine code, and run them.",
    epilog="`ferrule help` lists the pages of the manual.",
    context_settings={"help_option_names": ["-h", "--help"]},
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
WRITERS = compile, export, convert, quantize
for command in (run, generate, bench, profile, inspect, check, selftest, *WRITERS):
    app.command()(command)
app.command("exec", context_settings=execute.SETTINGS)(execute.execute)
app.add_typer(cache.app, name="cache")
app.command("help")(manual)


def print_version(is_wanted: bool) -> None:
    if is_wanted:
        print(f"ferrule {__version__}")
        raise typer.Exit


Version = Annotated[
    bool,
    typer.Option(
        "--version", "-V", callback=print_version, is_eager=True, help="Show the version."
    ),
]


@app.callback()
def before_any_command(version: Version = False) -> None:
    pass


def main(arguments: list[str] | None = None) -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may be outside the terminal's alphabet
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        # Given no arguments, Typer would expand `*` and `%NAME%` on Windows, even in a prompt.
        app(sys.argv[1:] if arguments is None else arguments, prog_name="ferrule")
    except (FerruleError, MemoryError) as error:
        lines = [printable(line) for line in (str(error) or "out of memory").split("\n")]
        sys.stdout.flush()  # so that the error comes last where both go to one file
        print("error:", "\n  ".join(lines), file=sys.stderr)
        sys.exit(1)
