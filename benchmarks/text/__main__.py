"""Race text generation against its peers, and print Markdown tables. Run nothing else meanwhile."""

import argparse
import platform
from importlib.metadata import version

from benchmarks import report
from benchmarks.options import positive
from benchmarks.text import first_token, models, perplexity, rates, whisper
from benchmarks.text.engines import ENGINES

NO_MAKER = f"the text benchmark needs {models.MAKER}: set FERRULE_CORPUS"
PARTS = {
    "rates": lambda o: rates.print_tables(o.model, o.threads, o.rounds or 3),
    "first-token": lambda o: first_token.print_table(o.model[0], max(o.threads), o.rounds or 3),
    "whisper": lambda o: whisper.print_table(o.threads, o.rounds or 7),
    "perplexity": lambda o: perplexity.print_table(o.model, max(o.threads)),
}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks text", description=__doc__)
    add = parser.add_argument
    add("--only", choices=PARTS, nargs="+", default=PARTS, help="by default, every part")
    sizes = "of SmolLM2 (both); first-token takes the first"
    add("--model", choices=models.SIZES, nargs="+", default=models.SIZES, help=sizes)
    add("--threads", type=positive, nargs="+", default=[1, 2], help="a race each (1 2)")
    add("--rounds", type=positive, help="for each figure (3, and 7 for whisper)")
    options = parser.parse_args(arguments)
    if not models.are_available():
        parser.error(NO_MAKER)

    for part in options.only:
        PARTS[part](options)
        print(flush=True)
    versions = ", ".join(f"{e.package} {version(e.package)}" for e in [*ENGINES, whisper.PEER])
    print(f"Hardware: {report.hardware()}.\nPython {platform.python_version()}, {versions}.")


if __name__ == "__main__":
    main()
