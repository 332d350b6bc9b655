"""The arguments that the commands share."""

import math
import runpy
import traceback
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from ferrule.errors import FerruleError

LOADING, MEDIA = "Loading", "Images and sounds"


def finite(seconds: float) -> float:
    if not math.isfinite(seconds):
        raise FerruleError(f"--seconds must be finite, not {seconds}")
    return seconds


def run_files(paths: list[Path] | None) -> list[Path] | None:
    """Run while the options are parsed, so that their operators come before any model."""
    for path in paths or []:
        try:
            runpy.run_path(str(path))
        except (Exception, SystemExit) as error:
            frames = traceback.extract_tb(error.__traceback__)
            lines = [f", line {frame.lineno}" for frame in frames if frame.filename == str(path)]
            cause = f"{type(error).__name__}: {error}"
            raise FerruleError(f"cannot run {path}{''.join(lines[-1:])}: {cause}") from error
    return paths


Source = Annotated[
    str,
    Argument(
        metavar="MODEL", help="A model file, or hf://owner/repo/path. hf://owner/repo lists them."
    ),
]
Inputs = Annotated[
    list[str] | None,
    Argument(
        metavar="INPUT",
        help="FILE, NAME=FILE, NAME=0 or NAME=1,2,3. A file is .npy, .npz, .wav or an image.",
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

Mean = Annotated[
    str | None,
    Option(
        metavar="N[,N,N]",
        help="Subtracted from an image's pixels, which are 0 to 255.",
        rich_help_panel=MEDIA,
    ),
]
Scale = Annotated[
    str | None,
    Option(metavar="N[,N,N]", help="The pixels are then divided by it.", rich_help_panel=MEDIA),
]
Rate = Annotated[
    int | None,
    Option(
        min=1,
        metavar="HZ",
        help="Resample a .wav file to the rate that the model wants.",
        rich_help_panel=MEDIA,
    ),
]

Seed = Annotated[
    int | None,
    Option(min=0, help="The seed of a model's random operators.", rich_help_panel=LOADING),
]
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
Cache = Annotated[
    Path | None,
    Option(
        "--cache",
        metavar="DIR",
        help="The folder for compiled code. By default FERRULE_CACHE_DIR, or else the platform's.",
        rich_help_panel=LOADING,
    ),
]
Signature = Annotated[
    str | None, Option(help="Which of the model's signatures to run.", rich_help_panel=LOADING)
]
Operators = Annotated[
    list[Path] | None,
    Option(
        "--operators",
        metavar="FILE",
        callback=run_files,
        help="Run this Python file first, to register custom operators. Repeatable.",
        rich_help_panel=LOADING,
    ),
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
