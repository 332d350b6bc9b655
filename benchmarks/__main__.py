"""Race Ferrule against its peers, and print a Markdown table. Run nothing else meanwhile."""

import argparse

from benchmarks import report
from benchmarks.cases import CASES, Case
from benchmarks.engines import FERRULE, PEERS
from benchmarks.models import CORPUS
from benchmarks.race import race


def named(word: str) -> list[Case]:
    """The model or set with this name, or else every model whose name contains it."""
    cases = [case for case in CASES if word in (case.name, case.group)]
    cases = cases or [case for case in CASES if word in case.name]
    if not cases:
        names = ", ".join(case.name for case in CASES)
        raise argparse.ArgumentTypeError(f"{word!r} is not float, int8 or part of: {names}")
    return cases


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument(
        "models", nargs="*", type=named, help="float, int8 or (part of) a name; by default, all"
    )
    parser.add_argument("--threads", type=positive, default=1, help="for each engine (1)")
    parser.add_argument("--rounds", type=positive, default=15, help="for each model (15)")
    options = parser.parse_args()
    if not CORPUS.is_dir():
        parser.error(f"no corpus at {CORPUS}: set FERRULE_CORPUS")

    engines, results = [FERRULE, *PEERS], []
    print(report.header(engines), flush=True)
    for case in CASES:
        if not options.models or any(case in chosen for chosen in options.models):
            results.append(race(case, engines, options.threads, options.rounds))
            print(report.line(results[-1], engines), flush=True)
    print("", *report.means(results), *report.faults(results), "", sep="\n")
    print(report.conditions(engines, options.threads, options.rounds))


if __name__ == "__main__":
    main()
