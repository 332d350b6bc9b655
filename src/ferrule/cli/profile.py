"""`ferrule profile`."""

import json as json_format
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from ferrule import profiling
from ferrule.cli import options, terminal
from ferrule.cli.feeds import Feeds
from ferrule.cli.writing import expect_apart, replacing
from ferrule.codegen import Target
from ferrule.model import load
from ferrule.profiling import Peaks, Profile, Step

Trace = Annotated[
    Path | None, Option(metavar="FILE", help="Write a Chrome trace, which Perfetto opens.")
]

HEADINGS = "step", "ms", "share", "GFLOP/s", "of peak", "GB/s", "of peak"
NOTE = """\
GFLOP/s counts the direct algorithm's operations, so Winograd or skipping zeros can exceed the peak.
GB/s counts each tensor once, so a step whose data is in a cache can exceed it too."""


def profile(
    source: options.Source,
    inputs: options.Inputs = None,
    shapes: options.Shapes = None,
    mean: options.Mean = None,
    scale: options.Scale = None,
    rate: options.Rate = None,
    seconds: options.Seconds = 2.0,
    trace: Trace = None,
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
    """Time each fused step, against this machine's peaks. Inputs that are not given are made up."""
    with terminal.showing_progress():
        model = load(
            source, threads, "native", starts, ends, signature, target, cache=cache, seed=seed
        )
        feeds = Feeds(model.inputs, inputs, shapes, mean, scale, rate)
        if trace:
            expect_apart([trace], [*model.files, *feeds.files, *(operators or ())])
        feeds.make_up_the_rest()
        with feeds.explained():
            result = profiling.profile(model, feeds.arrays, seconds)
        peaks = profiling.measure_peaks(cpu := Target.named(target), model.threads)
    if trace:
        with replacing(trace) as draft:
            draft.write_text(json_format.dumps(profiling.chrome_trace(result)))

    report = {"target": str(cpu), "threads": model.threads} | summary(result, peaks)
    if json:
        terminal.print_json({"inputs": feeds.report()} | report)
    else:
        feeds.print("Inputs")
        print_report(report)


def summary(result: Profile, peaks: Peaks) -> dict[str, Any]:
    total = result.seconds
    return {
        "runs": result.runs,
        "call_ms": result.call_seconds * 1e3,
        "steps_ms": total * 1e3,
        "peaks": {
            "float_gflops": peaks.float_operations / 1e9,
            "integer_gflops": peaks.integer_operations / 1e9,
            "memory_gbps": peaks.memory_bytes / 1e9,
        },
        "steps": [step_summary(step, total, peaks) for step in result.steps],
    }


def step_summary(step: Step, total: float, peaks: Peaks) -> dict[str, Any]:
    arithmetic, memory = ratio(step.operations, step.seconds), ratio(step.bytes, step.seconds)
    peak = peaks.integer_operations if step.is_narrow else peaks.float_operations
    return {
        "number": step.number,
        "name": step.name,
        "output": step.output,
        "sources": step.sources,
        "launches": step.launches,
        "ms": step.seconds * 1e3,
        "share": ratio(step.seconds, total),
        "operations": step.operations,
        "arithmetic": "integer" if step.is_narrow else "float",
        "gflops": arithmetic / 1e9,
        "of_arithmetic_peak": arithmetic / peak,
        "bytes": step.bytes,
        "gbps": memory / 1e9,
        "of_memory_peak": memory / peaks.memory_bytes,
    }


def ratio(amount: float, seconds: float) -> float:
    """A step takes no time if it is never reached, or is over between two ticks."""
    return amount / seconds if seconds else 0.0


def print_report(report: dict[str, Any]) -> None:
    peaks = report["peaks"]
    rates = [
        ("float multiply-add", f"{peaks['float_gflops']:.1f}", "GFLOP/s"),
        ("8-bit dot product", f"{peaks['integer_gflops']:.1f}", "GFLOP/s"),
        ("reading memory", f"{peaks['memory_gbps']:.1f}", "GB/s"),
    ]
    title = f"Measured peaks of {report['target']}, threads: {report['threads']}"
    terminal.print_table(title, rates, right=[1])
    rows = [(*HEADINGS, "kernel", "output", "sources"), *map(step_row, report["steps"])]
    terminal.print_table(f"Steps (median of {report['runs']} runs)", rows, range(len(HEADINGS)))
    totals = {"all steps": report["steps_ms"], "whole call": report["call_ms"]}
    terminal.print_table("Totals", [(k, f"{ms:.4f} ms") for k, ms in totals.items()], right=[1])
    print(NOTE)


def step_row(step: dict[str, Any]) -> tuple[str, ...]:
    name = terminal.kernel_text(step["name"])
    return (
        str(step["number"]),
        f"{step['ms']:.4f}",
        f"{step['share']:.1%}",
        f"{step['gflops']:.1f}",
        f"{step['of_arithmetic_peak']:.0%}",
        f"{step['gbps']:.1f}",
        f"{step['of_memory_peak']:.0%}",
        name if step["launches"] == 1 else f"{name} (x{step['launches']})",
        step["output"],
        terminal.sources_text(step["sources"]),
    )
