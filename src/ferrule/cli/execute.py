"""`ferrule exec`."""

import ctypes
import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from typing import NoReturn

import typer

from ferrule.compat import startup
from ferrule.errors import expect

SETTINGS = {"allow_extra_args": True, "ignore_unknown_options": True}
SETTINGS |= {"allow_interspersed_args": False}


def execute(context: typer.Context) -> None:
    """Run a Python program on the stand-ins: SCRIPT or -m MODULE, and then its arguments."""
    expect(context.args, "name a script, or a module with -m")
    paths = filter(None, [os.path.dirname(startup.__file__), os.environ.get("PYTHONPATH")])
    become([sys.executable, *context.args], os.environ | {"PYTHONPATH": os.pathsep.join(paths)})


def become(command: list[str], environment: Mapping[str, str]) -> NoReturn:
    """Replace this process with the command, which then gets its signals and gives its status."""
    if os.name == "posix":
        os.execve(command[0], command, environment)
    # Windows cannot replace a process. Its console sends Ctrl-C to both, and the child decides.
    for name in ("SIGINT", "SIGBREAK"):
        signal.signal(getattr(signal, name), lambda *_: None)
    sys.exit(ctypes.c_int32(subprocess.call(command, env=environment)).value)
