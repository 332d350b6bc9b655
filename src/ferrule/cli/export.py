"""`ferrule export`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from ferrule import export as exporting
from ferrule.cli import options, terminal
from ferrule.cli.feeds import Feeds
from ferrule.cli.files import replacing
from ferrule.errors import FerruleError
from ferrule.model import load

Folder = Annotated[Path, Option("--output", "-o", metavar="DIR", help="The folder to write to.")]
Name = Annotated[str, Option(help="The prefix of the files, functions and macros.")]
Triple = Annotated[
    str | None,
    Option("--target", metavar="TRIPLE", help="Such as aarch64-linux-gnu. By default, this one."),
]
Cpu = Annotated[
    str | None,
    Option(help="Such as cortex-a76. By default this CPU, or with --target its plainest one."),
]


def export(
    source: options.Source,
    folder: Folder,
    inputs: options.Inputs = None,
    name: Name = "net",
    triple: Triple = None,
    cpu: Cpu = None,
    shapes: options.Shapes = None,
    json: options.Json = False,
    signature: options.Signature = None,
    starts: options.Starts = None,
    ends: options.Ends = None,
    operators: options.Operators = None,
) -> None:
    """Write an object file that needs no runtime, its C header, and an example."""
    with terminal.showing_progress():
        model = load(source, 1, "reference", starts, ends, signature)
        feeds = Feeds(model.inputs, inputs, shapes)
        feeds.make_up_the_rest()
        made_up = [key for key, origin in feeds.origins.items() if origin == "random"]
        with feeds.explained():
            files, summary = exporting.export(model, feeds.arrays, name, triple, cpu, made_up)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FerruleError(f"cannot make the folder {folder}: {error.strerror}") from error
    for file, contents in files.items():
        with replacing(folder / file) as draft:
            draft.write_bytes(contents)
    if json:
        terminal.print_json(summary | {"files": list(files), "inputs": feeds.report()})
    else:
        feeds.print("Inputs")
        rows = [(key.replace("_", " "), value) for key, value in summary.items()]
        terminal.print_table(f"Wrote {', '.join(files)}", rows)
