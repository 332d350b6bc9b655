"""Another checkout's Ferrule, to measure this one against in the same run."""

import argparse
import sys
from pathlib import Path
from types import ModuleType


def source_folder(text: str) -> Path:
    if not Path(text, "ferrule", "__init__.py").is_file():
        raise argparse.ArgumentTypeError(f"{text!r} is not the src folder of a checkout")
    return Path(text).resolve()


def add_option(parser: argparse.ArgumentParser) -> None:
    meaning = "the src folder of another checkout, whose Ferrule is measured too"
    parser.add_argument("--baseline", type=source_folder, metavar="SRC", help=meaning)


def import_ferrule(source: Path | None) -> ModuleType:
    """The one in `source`, or else the installed one. A process can use only one."""
    if source:
        for name in [name for name in sys.modules if name.partition(".")[0] == "ferrule"]:
            del sys.modules[name]  # a spawned process has imported its parent's main module
        sys.path.insert(0, str(source))
    import ferrule

    return ferrule
