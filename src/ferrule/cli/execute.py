"""`ferrule exec`."""

import os
import subprocess
import sys
from pathlib import Path

import typer

from ferrule import compat
from ferrule.errors import expect

SETTINGS = {"allow_extra_args": True, "ignore_unknown_options": True}
SETTINGS |= {"allow_interspersed_args": False}


def execute(context: typer.Context) -> None:
    """Run a Python program on the stand-ins: SCRIPT or -m MODULE, and then its arguments."""
    expect(context.args, "name a script, or a module with -m")
    paths = [str(Path(compat.__file__).with_name("startup")), os.environ.get("PYTHONPATH")]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}
    raise typer.Exit(subprocess.call([sys.executable, *context.args], env=environment))
