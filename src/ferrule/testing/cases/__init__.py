"""The cases for Ferrule's own kernels. Importing a module adds its cases to `CASES`."""

import importlib
import pkgutil

from ferrule.errors import FerruleError
from ferrule.testing.runner import CASES, Case

for _module in pkgutil.iter_modules(__path__):
    importlib.import_module(f"{__name__}.{_module.name}")


def select(words: str | None = None) -> list[Case]:
    """The cases that have these words in their name."""
    found = [
        case for case in CASES if not words or f"_{words}_".lower() in f"_{case.name}_".lower()
    ]
    if not found:
        names = ", ".join(sorted(case.name for case in CASES))
        raise FerruleError(f"no case is named after {words!r}: choose from {names}")
    return found
