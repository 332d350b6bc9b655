"""`ferrule export`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from ferrule import export as exporting
from ferrule.cli import options, terminal
from ferrule.cli.export_folder import users_files, write_files
from ferrule.cli.feeds import Feeds
from ferrule.cli.writing import expect_apart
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
    mean: options.Mean = None,
    scale: options.Scale = None,
    rate: options.Rate = None,
    json: options.Json = False,
    seed: options.Seed = None,
    signature: options.Signature = None,
    starts: options.Starts = None,
    ends: options.Ends = None,
    operators: options.Operators = None,
) -> None:
    """Write an object file that needs no runtime, its C header, and an example."""
    with terminal.showing_progress():
        model = load(source, 1, "reference", starts, ends, signature, seed=seed)
        feeds = Feeds(model.inputs, inputs, shapes, mean, scale, rate)
        names = exporting.file_names(name)
        expect_apart([folder / n for n in names], [*model.files, *feeds.files, *(operators or ())])
        users_files(folder, names)  # to refuse before compiling
        feeds.make_up_the_rest()
        made_up = [key for key, origin in feeds.origins.items() if origin == "random"]
        with feeds.explained():
            files, summary = exporting.export(model, feeds.arrays, name, triple, cpu, made_up)
    kept = users_files(folder, names)
    files = {file: contents for file, contents in files.items() if file not in kept}
    backups = write_files(folder, files)
    if json:
        report = {"files": list(files), "kept": kept, "backups": backups, "inputs": feeds.report()}
        terminal.print_json(summary | report)
    else:
        feeds.print("Inputs")
        rows = [(key.replace("_", " "), value) for key, value in summary.items()]
        terminal.print_table(f"Wrote {', '.join(files)}", rows)
        for file in kept:
            print(f"Kept your {file}. To get the example, move it and export again.")
        for file, backup in backups.items():
            print(f"Saved the old {file} as {backup}, in case you had edited it.")
