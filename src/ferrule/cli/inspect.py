"""`ferrule inspect`."""

from contextlib import suppress
from dataclasses import asdict
from typing import Annotated

from typer import Option

from ferrule.cli import options, terminal
from ferrule.cli.feeds import Feeds
from ferrule.cli.terminal import sources_text
from ferrule.codegen import Target
from ferrule.errors import FerruleError, blame
from ferrule.formats import TensorInfo, fetch, hub
from ferrule.formats.outline import Declared, Outline, outline
from ferrule.model import Model
from ferrule.profiling import list_steps
from ferrule.variants.network import Network
from ferrule.variants.options import Options

MISSING = "not supported"

Ir = Annotated[int | None, Option(min=1, metavar="STEP", help="Print only this step's LLVM IR.")]
Assembly = Annotated[
    int | None, Option(min=1, metavar="STEP", help="Print only this step's assembly.")
]


def inspect(
    source: options.Source,
    inputs: options.Inputs = None,
    shapes: options.Shapes = None,
    mean: options.Mean = None,
    scale: options.Scale = None,
    rate: options.Rate = None,
    ir: Ir = None,
    assembly: Assembly = None,
    json: options.Json = False,
    threads: options.Threads = None,
    target: options.Target = None,
    cache: options.Cache = None,
    signature: options.Signature = None,
    starts: options.Starts = None,
    ends: options.Ends = None,
    operators: options.Operators = None,
) -> None:
    """Show a model's inputs, outputs and operators, and the fused steps that it compiles to."""
    if ir and assembly:
        raise FerruleError("give --ir or --assembly, not both")
    if hub.is_repo(source):
        return print_models(hub.Repo.of(source).models(), json)
    chosen = Options.checked(
        threads=threads,
        inputs=starts,
        outputs=ends,
        signature=signature,
        target=target,
        cache=cache,
    )
    model = load_or_outline(source, chosen, json)
    listed = ir or assembly
    if not json and not listed:  # at once: if the shapes must be given, this tells the user how
        print_model(outline_of(model))

    try:
        feeds = Feeds(model.inputs, inputs, shapes, mean, scale, rate)
        feeds.make_up_the_rest()
        if listed:
            print_code(model, feeds, Target.named(target), listed, "ir" if ir else "assembly", json)
        else:
            print_plan(model, feeds, json)
    except FerruleError as error:
        if json and not listed:
            terminal.print_json(model_json(outline_of(model)) | {"error": str(error)})
        raise


def print_models(addresses: list[str], json: bool) -> None:
    if json:
        terminal.print_json({"models": addresses})
    else:
        terminal.print_table("Models", [[address] for address in addresses or ["none"]])


def load_or_outline(source: str, chosen: Options, json: bool) -> Model:
    """A model that is refused is described first."""
    chosen.runnable_target()
    with terminal.showing_progress():
        file = fetch(source)
    try:
        with terminal.showing_progress(), blame(file.name):
            return Model(Network(file, chosen))
    except FerruleError as error:
        with suppress(FerruleError):  # if it is no model, the first error says so
            found = outline(file, chosen.signature)
            if json:
                terminal.print_json(model_json(found) | {"error": str(error)})
            else:
                print_model(found)
        raise


def outline_of(model: Model) -> Outline:
    return Outline(model.format, [*model.inputs], [*model.outputs], model.operators, set())


def print_code(
    model: Model, feeds: Feeds, target: Target, step: int, form: str, json: bool
) -> None:
    with terminal.showing_progress(), feeds.explained():
        listings = list_steps(model, feeds.arrays, target)
    if step > len(listings):
        raise FerruleError(f"there is no step {step}: the model has {len(listings)}")
    text = listings[step - 1].ir() if form == "ir" else listings[step - 1].assembly()
    if json:
        terminal.print_json({"step": step, form: text})
    else:
        print(text.rstrip())


def print_plan(model: Model, feeds: Feeds, json: bool) -> None:
    with terminal.showing_progress(), feeds.explained():
        plan = model.plan(feeds.arrays)
    if json:
        steps = {"inputs": feeds.report()} | asdict(plan)
        terminal.print_json(model_json(outline_of(model)) | {"plan": steps})
        return
    feeds.print(f"Compiled for {plan.target}")
    rows = [
        (i, step.name, f"{', '.join(step.inputs)} -> {step.output}", sources_text(step.sources))
        for i, step in enumerate(plan.steps, 1)
    ]
    terminal.print_table("Steps", rows)
    memory = {"arena": plan.arena_bytes, "weights": plan.weight_bytes}
    terminal.print_table("Memory", [(name, f"{size:,} bytes") for name, size in memory.items()])


def print_model(model: Outline) -> None:
    print(f"Format: {model.format}")
    terminal.print_table("Inputs", map(tensor_row, model.inputs))
    terminal.print_table("Outputs", map(tensor_row, model.outputs))
    rows = [
        (name, count, MISSING * (name in model.missing)) for name, count in model.operators.items()
    ]
    terminal.print_table("Operators", sorted(rows, key=lambda row: (not row[2], -row[1])))


def tensor_row(x: TensorInfo | Declared) -> tuple[str, str, str]:
    if isinstance(x, TensorInfo):
        return x.name, terminal.type_text(x.dtype, x.shape), terminal.quantization_text(x)
    kind = x.dtype if x.shape is None else terminal.type_text(x.dtype, x.shape)
    return x.name, kind, MISSING * x.is_missing


def model_json(model: Outline) -> dict[str, object]:
    tensors = *model.inputs, *model.outputs
    types = {x.dtype for x in tensors if isinstance(x, Declared) and x.is_missing}
    return {
        "format": model.format,
        "inputs": list(map(tensor_json, model.inputs)),
        "outputs": list(map(tensor_json, model.outputs)),
        "operators": model.operators,
        "missing": {"operators": sorted(model.missing), "types": sorted(types)},
    }


def tensor_json(x: TensorInfo | Declared) -> dict[str, object]:
    return (
        terminal.tensor_json(x) if isinstance(x, TensorInfo) else asdict(x) | {"quantization": None}
    )
