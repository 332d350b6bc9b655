"""`ferrule inspect`."""

from dataclasses import asdict
from typing import Annotated

from typer import Option

from ferrule.cli import options, terminal
from ferrule.cli.feeds import Feeds
from ferrule.cli.terminal import sources_text
from ferrule.codegen import Target
from ferrule.errors import FerruleError
from ferrule.model import Model, load
from ferrule.profiling import list_steps

Ir = Annotated[int | None, Option(min=1, metavar="STEP", help="Print only this step's LLVM IR.")]
Assembly = Annotated[
    int | None, Option(min=1, metavar="STEP", help="Print only this step's assembly.")
]


def inspect(
    source: options.Source,
    inputs: options.Inputs = None,
    shapes: options.Shapes = None,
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
    with terminal.showing_progress():
        model = load(source, threads, "native", starts, ends, signature, target, cache=cache)
    listed = ir or assembly
    if not json and not listed:  # at once: if the shapes must be given, this tells the user how
        print_model(model)

    feeds = Feeds(model.inputs, inputs, shapes)
    feeds.make_up_the_rest()
    if listed:
        print_code(model, feeds, Target.named(target), listed, "ir" if ir else "assembly", json)
    else:
        print_plan(model, feeds, json)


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
        terminal.print_json(model_json(model) | {"plan": {"inputs": feeds.report()} | asdict(plan)})
        return
    feeds.print(f"Compiled for {plan.target}")
    rows = [
        (i, step.name, f"{', '.join(step.inputs)} -> {step.output}", sources_text(step.sources))
        for i, step in enumerate(plan.steps, 1)
    ]
    terminal.print_table("Steps", rows)
    memory = {"arena": plan.arena_bytes, "weights": plan.weight_bytes}
    terminal.print_table("Memory", [(name, f"{size:,} bytes") for name, size in memory.items()])


def print_model(model: Model) -> None:
    print(f"Format: {model.format}")
    for title, tensors in (("Inputs", model.inputs), ("Outputs", model.outputs)):
        rows = [
            (x.name, terminal.type_text(x.dtype, x.shape), terminal.quantization_text(x))
            for x in tensors
        ]
        terminal.print_table(title, rows)
    terminal.print_table("Operators", sorted(model.operators.items(), key=lambda item: -item[1]))


def model_json(model: Model) -> dict[str, object]:
    return {
        "format": model.format,
        "inputs": [terminal.tensor_json(x) for x in model.inputs],
        "outputs": [terminal.tensor_json(x) for x in model.outputs],
        "operators": model.operators,
    }
