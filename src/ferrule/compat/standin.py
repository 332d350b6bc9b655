"""What the stand-ins share: their errors, and taking the engines' names."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from types import ModuleType

from ferrule.compat import startup
from ferrule.compat.startup.ferrule_finder import STAND_INS, add_finders, real_folders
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


def register(engine: str, *packages: str) -> None:
    """Make the engine's `packages` give its stand-in, here and in `multiprocessing`'s workers."""
    names = [name for name in STAND_INS if name.partition(".")[0] in packages]
    if taken := [name for name in names if _is_real(sys.modules.get(name))]:
        message = f"{taken[0]} is already imported, and code that imported it keeps the real one"
        warnings.warn(message, stacklevel=3)
    for name in list(sys.modules):
        if name.partition(".")[0] in packages and (taken or sys.modules[name] is None):
            del sys.modules[name]
    add_finders(*packages)
    if (folder := str(Path(startup.__file__).with_name(f"{engine}_stand_in"))) not in sys.path:
        # No earlier than it must be, since programs take `sys.path[0]` for their script's folder.
        homes = {Path(x).parent for package in packages for x in real_folders(package)}
        places = (i for i, entry in enumerate(sys.path) if Path(entry).absolute() in homes)
        sys.path.insert(next(places, len(sys.path)), folder)
    for name in names:
        import_module(name)


def _is_real(module: ModuleType | None) -> bool:
    return module is not None and not getattr(module, "__name__", "").startswith("ferrule.")
