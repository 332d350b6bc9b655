"""`ferrule check`."""

from pathlib import Path
from typing import Annotated, Any

from typer import Exit, Option

from ferrule import validate
from ferrule.cli import options, terminal
from ferrule.cli.feeds import Feeds
from ferrule.cli.writing import expect_apart, replacing
from ferrule.codegen import Target
from ferrule.formats.source import DRAWS
from ferrule.model import Model, load
from ferrule.validate.html import figure, step_figures

Against = Annotated[
    str | None,
    Option(metavar="onnxruntime|litert", help="Also compare the outputs with an installed peer's."),
]
Html = Annotated[Path | None, Option(metavar="FILE", help="Write a report with a plot of errors.")]
Reproducer = Annotated[
    Path | None, Option(metavar="FILE.zip", help="Save any fault as a file that Python runs.")
]

HEADINGS = "step", "own", "of tolerance", "inherited"


def check(
    source: options.Source,
    inputs: options.Inputs = None,
    shapes: options.Shapes = None,
    mean: options.Mean = None,
    scale: options.Scale = None,
    rate: options.Rate = None,
    against: Against = None,
    html: Html = None,
    reproducer: Reproducer = None,
    json: options.Json = False,
    threads: options.Threads = None,
    target: options.Target = None,
    cache: options.Cache = None,
    seed: options.Seed = None,
    signature: options.Signature = None,
    starts: options.Starts = None,
    ends: options.Ends = None,
    operators: options.Operators = None,
) -> None:
    """Hold each compiled step to the reference engine. Inputs that are not given are made up."""
    with terminal.showing_progress():
        model = load(
            source, threads, "native", starts, ends, signature, target, cache=cache, seed=seed
        )
        feeds = Feeds(model.inputs, inputs, shapes, mean, scale, rate)
        if html or reproducer:
            expect_apart([html, reproducer], [*model.files, *feeds.files, *(operators or ())])
        feeds.make_up_the_rest()
        with feeds.explained():
            theirs = validate.run_peer(against, model, feeds.arrays) if against else None
            result = validate.check(model, feeds.arrays, cpu := Target.named(target))
            compared = theirs and validate.differences(model.run(feeds.arrays), theirs)
    setting = {"model": source, "target": str(cpu), "inputs": feeds.report()}
    peer = against and {"name": against, "outputs": compared, "note": peer_note(model, against)}
    report = setting | result.to_json() | {"peer": peer}
    if json:
        terminal.print_json(report)
    else:
        feeds.print("Inputs")
        print_report(report)
    if html:
        with replacing(html) as draft:
            draft.write_text(validate.page(report), "utf-8", "backslashreplace")
    if not result.passed:
        if reproducer:
            with replacing(reproducer) as draft:
                validate.write_reproducer(draft, result, target)
        raise Exit(1)


def peer_note(model: Model, peer: str) -> str | None:
    if DRAWS not in model.network.interface.state:
        return None
    return f"{peer} draws other random numbers, so outputs that depend on them are bound to differ."


def print_report(report: dict[str, Any]) -> None:
    rows = [
        (
            *step_figures(s),
            terminal.kernel_text(s["name"]),
            s["output"],
            terminal.sources_text(s["sources"]),
        )
        for s in report["steps"]
    ]
    title = f"Steps, compiled for {report['target']}"
    terminal.print_table(title, [(*HEADINGS, "kernel", "output", "sources"), *rows], range(4))
    print_outputs("the reference engine", report["outputs"])
    if peer := report["peer"]:
        print_outputs(peer["name"], peer["outputs"])
        if peer["note"]:
            print(peer["note"])
    for line in report["findings"]:
        print(terminal.printable(line))


def print_outputs(other: str, outputs: list[dict[str, Any]]) -> None:
    rows = [
        (y["name"], f"error {figure(y['error'])}", f"{y['differing']} of {y['size']} differ")
        for y in outputs
    ]
    terminal.print_table(f"Outputs, against {other}", rows)
