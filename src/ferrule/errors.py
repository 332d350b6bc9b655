"""The one exception that Ferrule raises on purpose."""

from collections.abc import Iterator
from contextlib import contextmanager

NO_MEMORY = "there is not enough memory for these inputs"


class FerruleError(Exception):
    """A bad model, input or option. The message names the place and the cause."""


@contextmanager
def blame(place: str) -> Iterator[None]:
    """Prefix any `FerruleError` raised inside with the file, node or input it concerns."""
    try:
        yield
    except FerruleError as error:
        error.args = (f"{place}: {error}",)
        raise
