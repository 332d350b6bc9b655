"""`ferrule selftest`."""

import textwrap
from dataclasses import asdict
from typing import Annotated

from typer import Argument, Exit, Option

from ferrule import progress
from ferrule.cli import options, terminal
from ferrule.codegen import Target
from ferrule.errors import FerruleError

Op = Annotated[
    str | None, Argument(metavar="[OP]", help="Only the cases named after this, such as softmax.")
]
Effort = Annotated[float, Option(help="Try this many times as many examples, and at least one.")]
Seed = Annotated[int, Option(min=0, help="The number of the first example.")]
MOST_EFFORT = 1e6


def selftest(
    op: Op = None,
    effort: Effort = 1,
    seed: Seed = 0,
    json: options.Json = False,
    target: options.Target = None,
    operators: options.Operators = None,
) -> None:
    """Hold the kernels to their references on this CPU, with random shapes, types and layouts."""
    from ferrule.testing.cases import select  # here, so that other commands start sooner

    if not 0 <= effort <= MOST_EFFORT:
        raise FerruleError(f"--effort must be from 0 to {MOST_EFFORT:.0f}, not {effort}")
    cpu = Target.named(target)
    with terminal.showing_progress():
        cases = progress.track("Testing", select(op))
        outcomes = [case.run(effort, target or "host", seed) for case in cases]
    failed = [outcome for outcome in outcomes if outcome.fault]
    if json:
        report = {"target": str(cpu), "passed": not failed, "cases": [*map(asdict, outcomes)]}
        terminal.print_json(report)
    else:
        rows = [
            (o.name, "FAILED" if o.fault else "ok", o.passed, tolerances_text(o.tolerances))
            for o in outcomes
        ]
        heading = "case", "result", "passed", "tolerance"
        terminal.print_table(f"Kernels for {cpu}", [heading, *rows], right=[2])
        for outcome in failed:
            text = f"{outcome.name}: {outcome.fault}\n{textwrap.indent(outcome.example, '  ')}"
            print(*map(terminal.printable, text.splitlines()), sep="\n")
        print(f"{len(outcomes) - len(failed)} of {len(outcomes)} cases passed.")
    if failed:
        raise Exit(1)


def tolerances_text(tolerances: dict[str, float]) -> str:
    inexact = [f"{dtype} {most:.0f} eps" for dtype, most in sorted(tolerances.items()) if most]
    return ", ".join(inexact) or "exact"
