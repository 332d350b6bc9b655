"""A file's contents as they were when it was opened.

Weights are read from it much later, while someone may be overwriting it. So it is never mapped,
since a mapped file that is cut short kills the process, and each read is checked.
"""

import hashlib
import math
import os
import threading
import time
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from ferrule import system
from ferrule.errors import FerruleError, expect
from ferrule.graph import Array, DType, Value
from ferrule.graph.constants import Lazy

PART = 1 << 20  # the bytes that are hashed together
MOST_READ = 1 << 30  # bytes in one system call
MOST_HASHERS = 8
# Seconds within which two changes to a file may get one time, by whether times have fractions.
FINE_CLOCK, COARSE_CLOCK = 0.05, 2
EARLIEST_CHANGE = 1e9  # read-only images give all their files one made-up time, before this


class Snapshot:
    def __init__(
        self, source: Path | bytes, most_held: int, label: str = "the file", stays_open: bool = True
    ) -> None:
        """Up to `most_held` bytes are read at once. A file that stays open survives deletion."""
        if isinstance(source, Path) and source.stat().st_size <= most_held:
            source = source.read_bytes()
        self._label = label
        self._changed = f"{label} was overwritten after it was loaded: load the model again"
        self._hashes: list[bytes] | None = None
        self.known_digest = ""  # it may be set from a record of a file with this `stamp`
        self._first: object = None  # its marks, if every later change must alter them
        self._held, self._path, self._handle = b"", source if isinstance(source, Path) else None, -1
        if isinstance(source, bytes):
            self._held, self.size = source, len(source)
            return
        if stays_open:
            weakref.finalize(self, (file := system.open_shared(source)).close)
            self._handle = file.fileno()
        with self._opened() as handle:
            *_, self.size, changed = marks = _marks(handle)
        clock = FINE_CLOCK if changed % 10**9 else COARSE_CLOCK
        if EARLIEST_CHANGE < changed / 1e9 < time.time() - clock:
            self._first = marks

    @property
    def digest(self) -> str:
        if not self.known_digest:
            self._part_hashes()
        return self.known_digest

    def stamp(self) -> object:
        """What tells these contents from any others, without hashing them. None if nothing does."""
        if not self._is_untouched():
            return None
        return self._first, hashlib.sha256(self._raw(self.size // 2, 1 << 16)).hexdigest()

    def read(self, offset: int = 0, size: int | None = None) -> bytes:
        end = self.size if size is None else offset + size
        if not self._path:
            return self._held[offset:end]
        if self._is_untouched():
            data = self._raw(offset, end - offset)
            if self._is_untouched():
                return data
        first, last = offset // PART, -(-end // PART)
        hashes, data = self._part_hashes(), self._raw(first * PART, (last - first) * PART)
        parts = (memoryview(data)[i * PART :][:PART] for i in range(last - first))
        expect([hashlib.sha256(p).digest() for p in parts] == hashes[first:last], self._changed)
        return data[offset - first * PART : end - first * PART]

    def constant(self, offset: int, dtype: DType, shape: Sequence[int]) -> Value:
        """A tensor that lies in the file, and is read only when it is needed."""
        end = offset + math.prod(shape) * dtype.itemsize
        expect(0 <= offset <= end <= self.size, f"it is damaged or cut short, at {self.size} bytes")
        return Value(dtype, tuple(shape), constant=_InFile(self, offset, dtype, tuple(shape)))

    def array(self, offset: int, dtype: DType, count: int) -> Array:
        if not self._path:
            return np.frombuffer(self._held, dtype, count, offset)
        return np.frombuffer(self.read(offset, count * dtype.itemsize), dtype)

    def _is_untouched(self) -> bool:
        if self._first is None:
            return False
        with self._opened() as handle:
            return self._first == _marks(handle)

    @contextmanager
    def _opened(self) -> Iterator[int]:
        assert self._path
        try:
            if self._handle >= 0:
                yield self._handle
            else:
                with system.open_shared(self._path) as file:
                    yield file.fileno()
        except OSError as error:
            raise FerruleError(f"cannot read {self._label}: {error.strerror}") from error

    def _raw(self, offset: int, size: int) -> bytes:
        """Unchecked."""
        end = min(offset + size, self.size)
        if not self._path:
            return self._held[offset:end]
        starts = range(offset, end, MOST_READ)
        with self._opened() as handle:
            return b"".join(system.read_at(handle, min(end - at, MOST_READ), at) for at in starts)

    def _part_hashes(self) -> list[bytes]:
        if self._hashes is None:
            hashes = self._hash_parts()
            digest = hashlib.sha256(b"".join(hashes)).hexdigest()
            is_steady = self._first is None or self._is_untouched()
            is_same = digest == self.known_digest if self.known_digest else is_steady
            expect(is_same and all(hashes), self._changed)
            self._hashes, self.known_digest = hashes, digest
        return self._hashes

    def _hash_parts(self) -> list[bytes]:
        """Empty for a part that cannot be read whole."""
        hashes = [b""] * -(-self.size // PART)
        count = min(len(hashes) // 8 + 1, os.cpu_count() or 1, MOST_HASHERS)

        def work(first: int) -> None:
            with suppress(FerruleError):
                for i in range(first, len(hashes), count):
                    if len(part := self._raw(i * PART, PART)) == min(PART, self.size - i * PART):
                        hashes[i] = hashlib.sha256(part).digest()

        # An executor would refuse work once the main thread has ended.
        helpers = [threading.Thread(target=work, args=[i]) for i in range(1, count)]
        for helper in helpers:
            helper.start()
        work(0)
        for helper in helpers:
            helper.join()
        return hashes


class _InFile(Lazy):
    def __init__(self, file: Snapshot, offset: int, dtype: DType, shape: tuple[int, ...]) -> None:
        self._file, self._offset, self._dtype, self._shape = file, offset, dtype, shape

    def _make(self) -> Array:
        flat = self._file.array(self._offset, self._dtype, math.prod(self._shape))
        return flat.reshape(self._shape)

    def first(self, count: int) -> Array:
        return self._file.array(self._offset, self._dtype, min(count, math.prod(self._shape)))

    def _name(self) -> object:
        return self._file.digest, self._offset, self._dtype.str, self._shape


def _marks(handle: int) -> tuple[int, ...]:
    status, changed = os.fstat(handle), system.change_time_ns(handle)
    return status.st_dev, status.st_ino, status.st_mtime_ns, status.st_size, changed
