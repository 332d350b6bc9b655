"""`ferrule quantize`."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from ferrule import formats
from ferrule.cli import options, terminal
from ferrule.cli.check import Html
from ferrule.cli.convert import Output
from ferrule.cli.feeds import Feeds
from ferrule.cli.writing import expect_apart, replacing
from ferrule.errors import FerruleError, expect
from ferrule.graph import Array
from ferrule.model import Model

if TYPE_CHECKING:
    from ferrule.quantizer import Quantized

Data = Annotated[
    Path | None,
    Option(
        metavar="SAMPLES",
        help="Real inputs: a .npz with a row for each, or a folder of .npz files or of images.",
    ),
]
MaxError = Annotated[
    float | None,
    Option(
        metavar="E",
        help="The most relative L2 error on held-out samples: 0.05, or 0.25 with --weights 4.",
    ),
]
Weights = Annotated[
    int | None, Option(metavar="4|8", help="Quantize only the weights, in blocks of these bits.")
]

IMAGES = {
    ".avif",
    ".bmp",
    ".gif",
    ".jpeg",
    ".jpg",
    ".pgm",
    ".png",
    ".ppm",
    ".tif",
    ".tiff",
    ".webp",
}
MOST_LISTED = 12  # float layers; --json has them all


@dataclass(frozen=True)
class Pictures:
    """Samples that are each read as `run` would read it, and only when they are needed."""

    files: list[Path]
    model: Model
    shapes: list[str] | None
    mean: str | None
    scale: str | None

    def __len__(self) -> int:
        return len(self.files)

    def __iter__(self) -> Iterator[dict[str, Array]]:
        [info] = self.model.inputs
        for file in self.files:
            yield Feeds([info], [f"{info.name}={file}"], self.shapes, self.mean, self.scale).arrays


def quantize(
    source: options.Source,
    output: Output,
    data: Data = None,
    max_error: MaxError = None,
    weights: Weights = None,
    shapes: options.Shapes = None,
    mean: options.Mean = None,
    scale: options.Scale = None,
    html: Html = None,
    json: options.Json = False,
    threads: options.Threads = None,
    signature: options.Signature = None,
    starts: options.Starts = None,
    ends: options.Ends = None,
    operators: options.Operators = None,
) -> None:
    """Write a float model as standard ONNX with fewer bits, within a bound on its error."""
    from ferrule import quantizer  # it imports `onnx`, which other commands may not need
    from ferrule.quantizer.html import page
    from ferrule.quantizer.samples import files_in

    with terminal.showing_progress():
        first, last = (tuple(names) if names else None for names in (starts, ends))
        model = quantizer.open_model(source, formats.Selection(first, last, signature), threads)
        files = files_in(data) if data and data.is_dir() else []
        expect_apart([output, html], [*model.files, data, *files, *(operators or ())])
        for path in filter(None, (output, html)):  # before the long work
            expect(path.parent.is_dir(), f"cannot write {path}: its folder does not exist")
        pictures = _pictures(files, model, shapes, mean, scale)
        expect(pictures or not (data and shapes), "--shape applies to images, not to these samples")
        example, failure = (None, None) if data else _made_up(model, shapes)
        result = quantizer.quantize_model(model, pictures or data, max_error, weights, example)
    remarks = [_basis(result, failure), *result.notes]
    with replacing(output) as draft:
        draft.write_bytes(result.data)
    if html:
        with replacing(html) as draft:
            text = page(f"{source}, quantized", result, remarks)
            draft.write_text(text, "utf-8", "backslashreplace")
    if json:
        figures = {name: x for name, x in asdict(result).items() if name != "data"}
        terminal.print_json(
            {"file": str(output), "error": result.error, **figures, "notes": remarks}
        )
    else:
        _print(output, result, remarks)


def _pictures(
    files: list[Path], model: Model, shapes: list[str] | None, mean: str | None, scale: str | None
) -> Pictures | None:
    if not (images := [file for file in files if file.suffix.lower() in IMAGES]):
        expect(mean is None and scale is None, "--mean and --scale apply to a folder of images")
        return None
    has_arrays = any(file.suffix.lower() in (".npz", ".npy") for file in files)
    expect(not has_arrays, "the folder of samples has both images and arrays: keep only one kind")
    names = [info.name for info in model.inputs]
    expect(len(names) == 1, f"an image is one input, but the model takes {names}: give .npz files")
    return Pictures(images, model, shapes, mean, scale)


def _made_up(model: Model, shapes: list[str] | None) -> tuple[dict[str, Array] | None, str | None]:
    """Inputs to judge the model on, or else why there are none."""
    feeds = Feeds(model.inputs, None, shapes)
    try:
        feeds.make_up_the_rest()
        model.run(feeds.arrays)
    except FerruleError as error:
        if shapes:  # the user's own sizes are wrong
            raise
        return None, str(error)
    return feeds.arrays, None


def _basis(result: "Quantized", failure: str | None) -> str:
    calibrating, held = result.samples
    if calibrating:
        return f"Samples: {calibrating} to calibrate, and {held} held out to measure the error."
    if result.errors is None:
        return f"Nothing was calibrated or measured. Made-up inputs need a --shape: {failure}"
    return "Nothing was calibrated. The error is on made-up inputs: give --data for a true one."


def _print(output: Path, result: "Quantized", remarks: list[str]) -> None:
    rows = [("", "before", "after", ""), *result.comparison()]
    terminal.print_table(f"Wrote {output}", rows, right=[1, 2])
    terminal.print_table("Layers", [(n, mode) for mode, n in result.modes().items()], right=[0])
    floats = [layer for layer in result.layers if layer.mode == "float"]
    if left := [(f"{x.weights:,} weights", terminal.shortened(x.name)) for x in floats]:
        more = [("", f"and {len(left) - MOST_LISTED} more")] * (len(left) > MOST_LISTED)
        terminal.print_table("Left in float", [*left[:MOST_LISTED], *more], right=[0])
    for line in remarks:
        print(terminal.printable(line))
