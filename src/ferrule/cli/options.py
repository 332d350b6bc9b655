"""The arguments that the commands share."""

import math
from typing import Annotated

from typer import Argument, Option

from ferrule.errors import FerruleError

LOADING = "Loading"


def finite(seconds: float) -> float:
    if not math.isfinite(seconds):
        raise FerruleError(f"--seconds must be finite, not {seconds}")
    return seconds


Source = Annotated[str, Argument(metavar="MODEL", help="A model file, or hf://owner/repo/path.")]
Inputs = Annotated[
    list[str] | None,
    Argument(
        metavar="INPUT",
        help="FILE, NAME=FILE or NAME=NUMBER. A file is .npy, .npz or an image.",
        show_default=False,
    ),
]
Shapes = Annotated[
    list[str] | None,
    Option(
        "--shape",
        metavar="[NAME=]1,3,224,224",
        help="The shape of an input whose size varies; with no name, of the first. Repeatable.",
    ),
]
Seconds = Annotated[
    float, Option(min=0, callback=finite, help="How long to keep calling the model.")
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]

Threads = Annotated[
    int | None, Option(min=1, help="By default, one for each CPU.", rich_help_panel=LOADING)
]
Engine = Annotated[
    str, Option(help="native, or reference for the NumPy kernels.", rich_help_panel=LOADING)
]
Target = Annotated[
    str | None,
    Option(help="The CPU to compile for, such as x86-64-v3.", rich_help_panel=LOADING),
]
Signature = Annotated[
    str | None, Option(help="Which of the model's signatures to run.", rich_help_panel=LOADING)
]
Starts = Annotated[
    list[str] | None,
    Option(
        "--from",
        metavar="TENSOR",
        help="Make this tensor an input. Repeatable.",
        rich_help_panel=LOADING,
    ),
]
Ends = Annotated[
    list[str] | None,
    Option(
        "--to",
        metavar="TENSOR",
        help="Make this tensor an output. Repeatable.",
        rich_help_panel=LOADING,
    ),
]
