"""`ferrule convert`."""

from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ferrule import formats
from ferrule.cli import options, terminal
from ferrule.cli.feeds import Feeds
from ferrule.cli.writing import expect_apart, replacing

if TYPE_CHECKING:
    from ferrule.convert import Conversion

Output = Annotated[Path, Option("--output", "-o", metavar="FILE", help="The .onnx file to write.")]
Fixed = Annotated[
    bool, Option("--fixed", help="Take only the sample inputs' shapes, and keep no size varying.")
]

MOST_CONDITIONS = 8  # shown; --json has them all


def convert(
    source: options.Source,
    output: Output,
    inputs: options.Inputs = None,
    shapes: options.Shapes = None,
    mean: options.Mean = None,
    scale: options.Scale = None,
    rate: options.Rate = None,
    fixed: Fixed = False,
    json: options.Json = False,
    signature: options.Signature = None,
    starts: options.Starts = None,
    ends: options.Ends = None,
    operators: options.Operators = None,
) -> None:
    """Write a model as standard ONNX, checked on sample inputs. Any not given are made up."""
    from ferrule.convert import Converter  # it imports `onnx`, which other commands may not need

    with terminal.showing_progress():
        first, last = (tuple(names) if names else None for names in (starts, ends))
        file = formats.fetch(source)
        converter = Converter(file, formats.Selection(first, last, signature))
        feeds = Feeds(converter.inputs, inputs, shapes, mean, scale, rate)
        expect_apart([output], [*file.paths, *feeds.files, *(operators or ())])
        feeds.make_up_the_rest()
        with feeds.explained():
            result = converter.convert(feeds.arrays, fixed)
    with replacing(output) as draft:
        draft.write_bytes(result.data)

    if json:
        report = {
            "file": str(output),
            "bytes": len(result.data),
            "opset": result.opset,
            "inputs": list(map(terminal.tensor_json, result.inputs)),
            "outputs": list(map(terminal.tensor_json, result.outputs)),
            "operators": result.operators,
            "fixed": result.fixed,
            "renamed": result.renamed,
            "conditions": result.conditions,
            "not_qdq": result.not_qdq,
            "samples": feeds.report(),
            "errors": list(map(asdict, result.differences)),
        }
        terminal.print_json(report)
    else:
        print_result(output, result)
        feeds.print("Checked on")
        rows = [(d.output, f"{d.relative:.2g}", f"{d.largest:.2g}") for d in result.differences]
        terminal.print_table("Error", [("output", "relative", "largest"), *rows], right=[1, 2])


def print_result(output: Path, result: "Conversion") -> None:
    size = f"{len(result.data):,} bytes, {sum(result.operators.values())} nodes"
    print(terminal.printable(f"Wrote {output}: {size}, opset {result.opset}"))
    if result.not_qdq:
        print(terminal.printable(f"It keeps the source's arithmetic. As QDQ, {result.not_qdq}."))
    for title, infos in (("Inputs", result.inputs), ("Outputs", result.outputs)):
        terminal.print_table(title, [(x.name, terminal.type_text(x.dtype, x.shape)) for x in infos])
    if result.fixed:
        terminal.print_table("Sizes that no longer vary", result.fixed.items())
    if result.renamed:
        terminal.print_table("Outputs renamed, as inputs have their names", result.renamed.items())
    if conditions := result.conditions:
        more = len(conditions) - MOST_CONDITIONS
        shown = [*conditions[:MOST_CONDITIONS], *[f"and {more} more"] * (more > 0)]
        terminal.print_table("It fails to run unless", [[text] for text in shown])
