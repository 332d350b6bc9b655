from contextlib import contextmanager

from ferrule import progress


@contextmanager
def compilations():
    """Gives a list that gets an entry for each program compiled inside."""
    seen = []
    with progress.watching(lambda label, done, total: done == total and seen.append(label)):
        yield seen
