"""`ferrule exec`."""

import os
import sys

import typer

from ferrule.compat import startup
from ferrule.errors import expect
from ferrule.system import become

SETTINGS = {
    "allow_extra_args": True,
    "allow_interspersed_args": False,
    "help_option_names": [],  # or `-h` would be found inside `-mthis`
    "ignore_unknown_options": True,
}


def execute(context: typer.Context) -> None:
    """Run a Python program on the stand-ins: SCRIPT or -m MODULE, and then its arguments."""
    if context.args[:1] in (["-h"], ["--help"]):
        print(context.get_help())
        return
    expect(context.args, "name a script, or a module with -m")
    paths = filter(None, [os.path.dirname(startup.__file__), os.environ.get("PYTHONPATH")])
    become([sys.executable, *context.args], os.environ | {"PYTHONPATH": os.pathsep.join(paths)})
