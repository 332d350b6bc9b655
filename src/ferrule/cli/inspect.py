"""`ferrule inspect`."""

from dataclasses import asdict

from ferrule.cli import options, terminal
from ferrule.cli.feeds import Feeds
from ferrule.model import Model, load

MOST_SOURCES = 4  # shown for one step; --json has them all


def inspect(
    source: options.Source,
    inputs: options.Inputs = None,
    shapes: options.Shapes = None,
    json: options.Json = False,
    threads: options.Threads = None,
    target: options.Target = None,
    signature: options.Signature = None,
    starts: options.Starts = None,
    ends: options.Ends = None,
) -> None:
    """Show a model's inputs, outputs and operators, and the fused steps that it compiles to."""
    with terminal.showing_progress():
        model = load(source, threads, "native", starts, ends, signature, target)
    if not json:  # at once: if the shapes must be given, this is what tells the user how
        print_model(model)

    feeds = Feeds(model.inputs, inputs, shapes)
    feeds.make_up_the_rest()
    with terminal.showing_progress(), feeds.explained():
        plan = model.plan(feeds.arrays)
    if json:
        terminal.print_json(model_json(model) | {"plan": {"inputs": feeds.report()} | asdict(plan)})
        return
    feeds.print(f"Compiled for {plan.target}")
    rows = [
        (number, step.name, f"{', '.join(step.inputs)} -> {step.output}", some(step.sources))
        for number, step in enumerate(plan.steps, 1)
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


def some(sources: list[str]) -> str:
    more = f" and {len(sources) - MOST_SOURCES} more" if len(sources) > MOST_SOURCES else ""
    return ", ".join(sources[:MOST_SOURCES]) + more
