"""What the stand-ins share: their errors, and their names in `sys.modules`."""

import sys
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from types import ModuleType

from ferrule.errors import FerruleError


class BadValue(FerruleError, ValueError):
    """Raised where the real package raises `ValueError`."""


class BadCall(FerruleError, RuntimeError):
    """Raised where the real package raises `RuntimeError`."""


@contextmanager
def raising(kind: type[FerruleError]) -> Iterator[None]:
    """Give any `FerruleError` raised inside the type that clients catch."""
    try:
        yield
    except FerruleError as error:
        raise kind(str(error)) from error


def register(modules: Mapping[str, ModuleType]) -> None:
    """Make `import name` give its module, inside empty packages where none is given."""
    if taken := [
        name for name, ours in modules.items() if sys.modules.get(name) not in (None, ours)
    ]:
        message = f"{taken[0]} is already imported, and code that imported it keeps the real one"
        warnings.warn(message, stacklevel=3)
    made: dict[str, ModuleType] = {}
    for name in modules:
        parts = name.split(".")
        for depth, part in enumerate(parts):
            parent, full = ".".join(parts[:depth]), ".".join(parts[: depth + 1])
            empty = module_from_spec(ModuleSpec(full, None, is_package=True))
            made.setdefault(full, modules.get(full, empty))
            if parent:
                setattr(made[parent], part, made[full])
    sys.modules.update(made)
