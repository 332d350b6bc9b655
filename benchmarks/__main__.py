"""Race Ferrule against its peers, and print a Markdown table. Run nothing else meanwhile."""

import argparse
import sys
from pathlib import Path

from benchmarks import baseline, report
from benchmarks.cases import CASES, Case
from benchmarks.chart import chart
from benchmarks.engines import FERRULE, PEERS, Engine, baseline_engine
from benchmarks.everyday import EVERYDAY
from benchmarks.models import CORPUS
from benchmarks.operators import __main__ as operators
from benchmarks.options import positive
from benchmarks.race import Result, race
from benchmarks.text import __main__ as text

EVERYTHING = CASES + EVERYDAY


def named(word: str) -> list[Case]:
    """The model or set with this name, or else every model whose name contains it."""
    cases = [case for case in EVERYTHING if word in (case.name, case.group)]
    cases = cases or [case for case in EVERYTHING if word in case.name]
    if not cases:
        names = ", ".join(case.name for case in EVERYTHING)
        raise argparse.ArgumentTypeError(
            f"{word!r} is not float, int8, everyday or part of: {names}"
        )
    return cases


def table(cases: list[Case], engines: list[Engine], threads: int, rounds: int) -> list[Result]:
    results = []
    print(report.header(engines), flush=True)
    for case in cases:
        results.append(race(case, engines, threads, rounds))
        print(report.line(results[-1], engines), flush=True)
    print("", *report.means(results), *report.faults(results), "", sep="\n")
    print(report.conditions(engines, threads, rounds), end="\n\n")
    return results


def race_models() -> None:
    more = (
        "As the first word, `operators` races single operators. `text` races text generation, as a"
        " run with no arguments also does."
    )
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__, epilog=more)
    sets = "float, int8, everyday or (part of) a name; by default, every model"
    parser.add_argument("models", nargs="*", type=named, help=sets)
    parser.add_argument("--threads", type=positive, nargs="+", default=[1], help="a race each (1)")
    parser.add_argument("--rounds", type=positive, default=15, help="for each model (15)")
    parser.add_argument("--chart", type=Path, help="an SVG file to draw the speeds in")
    baseline.add_option(parser)
    options = parser.parse_args()
    if not CORPUS.is_dir():
        parser.error(f"no corpus at {CORPUS}: set FERRULE_CORPUS")

    chosen = [c for c in EVERYTHING if any(c in cases for cases in options.models)] or EVERYTHING
    engines = [FERRULE, *([baseline_engine(options.baseline)] if options.baseline else []), *PEERS]
    results = {n: table(chosen, engines, n, options.rounds) for n in options.threads}
    if options.chart:
        options.chart.write_text(chart(results))


def main() -> None:
    match sys.argv[1:]:
        case ["text", *arguments]:
            text.main(arguments)
        case ["operators", *arguments]:
            operators.main(arguments)
        case []:
            race_models()
            if text.models.are_available():
                text.main([])
            else:  # a downloaded corpus has only the models above
                print(f"Left out: {text.NO_MAKER}")
        case _:
            race_models()


if __name__ == "__main__":
    main()
