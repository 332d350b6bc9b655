"""How long work tells whoever is watching, such as the command line, how far it has come."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")
Watcher = Callable[[str, int, int], None]  # the kind of work, items done, items in all

_watcher: ContextVar[Watcher] = ContextVar("watcher", default=lambda label, done, total: None)


@contextmanager
def watching(watcher: Watcher) -> Iterator[None]:
    token = _watcher.set(watcher)
    try:
        yield
    finally:
        _watcher.reset(token)


def track(label: str, items: Sequence[Item]) -> Iterator[Item]:
    for done, item in enumerate(items):
        _watcher.get()(label, done, len(items))
        yield item
    _watcher.get()(label, len(items), len(items))
