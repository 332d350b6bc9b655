"""Writing the user's files, without losing or exposing any."""

import os
import tempfile
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ferrule.errors import FerruleError
from ferrule.system import replace_file


def expect_apart(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """Refuse an output that is an input or another output, under whatever name."""
    taken = {identity(path): f"the input {path}" for path in filter(None, inputs)}
    for path in filter(None, outputs):
        if other := taken.get(key := identity(path)):
            raise FerruleError(f"cannot write {path}: it is the same file as {other}")
        taken[key] = f"the output {path}"


def identity(path: Path) -> Hashable:
    """Equal for all names of one file, whether or not it exists yet."""
    target = destination(path)
    try:
        status = target.stat()
    except OSError:
        return identity(target.parent), target.name
    return status.st_dev, status.st_ino


def destination(path: Path) -> Path:
    """Where `replacing` writes. Unlike `Path.resolve`, this does not raise on a loop of links."""
    return Path(os.path.realpath(path))


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A draft to write, in a private folder. It takes the file's place only once it is whole."""
    try:
        target = destination(path)
        if (os.path.lexists(target) or path.exists()) and not target.is_file():
            raise FerruleError(f"cannot write {path}: it is not a regular file")
        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            yield (draft := Path(scratch, target.name))
            replace_file(draft, target)
    except OSError as error:
        raise FerruleError(f"cannot write {path}: {error.strerror}") from error
