"""`ferrule run`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated

import numpy as np
from typer import Option

from ferrule.cli import options, terminal
from ferrule.cli.casting import plain
from ferrule.cli.feeds import Feeds
from ferrule.cli.files import save_arrays
from ferrule.cli.labels import Match, best_matches, read_labels
from ferrule.cli.writing import expect_apart
from ferrule.errors import blame
from ferrule.formats import TensorInfo
from ferrule.graph import Array
from ferrule.model import load

Labels = Annotated[Path | None, Option(help="Class names, one a line: print the best of them.")]
Top = Annotated[int, Option(min=1, help="How many labels to print.")]
Save = Annotated[Path | None, Option(help="Write the outputs to this .npz file.")]


def run(
    source: options.Source,
    inputs: options.Inputs = None,
    shapes: options.Shapes = None,
    mean: options.Mean = None,
    scale: options.Scale = None,
    rate: options.Rate = None,
    labels: Labels = None,
    top: Top = 5,
    save: Save = None,
    json: options.Json = False,
    threads: options.Threads = None,
    engine: options.Engine = "native",
    target: options.Target = None,
    cache: options.Cache = None,
    seed: options.Seed = None,
    signature: options.Signature = None,
    starts: options.Starts = None,
    ends: options.Ends = None,
    operators: options.Operators = None,
) -> None:
    """Run a model once, and print its outputs or its best labels."""
    names = read_labels(labels) if labels else None
    with terminal.showing_progress():
        model = load(
            source, threads, engine, starts, ends, signature, target, cache=cache, seed=seed
        )
        feeds = Feeds(model.inputs, inputs, shapes, mean, scale, rate)
        if save:
            expect_apart([save], [*model.files, *feeds.files, labels, *(operators or ())])
        with feeds.explained():
            results = model.run(feeds.arrays)
    if save:
        save_arrays(save, results)
    if feeds.has_sound and not json:  # the model does not say its rate, so the user must see it
        feeds.print("Inputs")
    if names is None:
        print_outputs(model.outputs, results, json)
    else:
        with blame(str(labels)):
            print_matches(best_matches(names, model.outputs, results, top), json)


def print_outputs(outputs: Sequence[TensorInfo], results: Mapping[str, Array], json: bool) -> None:
    pairs = [(info, plain(results[info.name])) for info in outputs]
    if json:
        report = [
            terminal.tensor_json(i) | {"shape": x.shape, "values": x.tolist()} for i, x in pairs
        ]
        terminal.print_json({"outputs": report})
        return
    for info, array in pairs:
        kind = terminal.type_text(info.dtype, array.shape)
        title = f"{info.name}  {kind}  {terminal.quantization_text(info)}".rstrip()
        text = np.array2string(array, max_line_width=98, precision=6, threshold=100)
        terminal.print_table(title, [[line] for line in text.splitlines() if line])


def print_matches(matches: list[Match], json: bool) -> None:
    if json:
        top = [{"class": m.number, "label": m.label, "score": m.score} for m in matches]
        terminal.print_json({"top": top})
    else:
        rows = [(f"{m.score:9.4f}", m.number, m.label) for m in matches]
        terminal.print_table("Best labels (score, class, label)", rows)
