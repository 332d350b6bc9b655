"""The one exception that Ferrule raises on purpose."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

NO_MEMORY = "there is not enough memory for these inputs"


class FerruleError(Exception):
    """A bad model, input or option. The message names the place and the cause."""


def expect(condition: object, message: str) -> None:
    if not condition:
        raise FerruleError(message)


@contextmanager
def blame(place: str) -> Iterator[None]:
    """Prefix any `FerruleError` raised inside with the file, node or input it concerns."""
    try:
        yield
    except FerruleError as error:
        error.args = (f"{place}: {error}",)
        raise


@contextmanager
def compiling(place: Callable[[], str]) -> Iterator[None]:
    """Report a bug that is met while compiling as an error that names the model's nodes."""
    try:
        yield
    except FerruleError:
        raise
    except MemoryError as error:
        raise FerruleError(f"{place()}: there is not enough memory to compile it") from error
    except Exception as error:
        cause = "compiling failed. This is Ferrule's fault, not the model's: please report it"
        raise FerruleError(f"{place()}: {cause} ({error!r})") from error
