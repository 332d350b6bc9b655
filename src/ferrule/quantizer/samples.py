"""The user's examples, read one at a time, and checked."""

import math
import os
import zipfile
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from ferrule import progress
from ferrule.errors import FerruleError, blame, expect
from ferrule.formats import TensorInfo
from ferrule.graph import Array
from ferrule.variants.interface import Interface

Feeds = dict[str, Array]
Given = str | os.PathLike[str] | Array | Mapping[str, Any] | Iterable[Mapping[str, Any] | Array]
Named = Iterator[tuple[str, Any]]  # each sample, after the words that name it in a message

HOLD_OUT = 5  # one sample in so many judges the result, and takes no part in calibration


class Samples:
    def __init__(self, given: Given, interface: Interface) -> None:
        self._interface = interface
        self.count, self._read = _opened(given)
        few = f"{self.count} given, but one must calibrate and another judge the result"
        expect(self.count >= 2, f"there are too few samples: {few}")
        self.held = max(self.count // HOLD_OUT, 1)
        self.calibrating = self.count - self.held
        for _ in self._taken("Checking samples", range(self.count)):  # before any long work
            pass

    def calibration(self, label: str) -> Iterator[Feeds]:
        held = set(self._held())
        return self._taken(label, [i for i in range(self.count) if i not in held])

    def held_out(self, label: str) -> Iterator[Feeds]:
        return self._taken(label, self._held())

    def _held(self) -> list[int]:
        """Drawn at random, since samples may be sorted or repeat a pattern."""
        return sorted(np.random.default_rng(0).choice(self.count, self.held, False).tolist())

    def _taken(self, label: str, numbers: Sequence[int]) -> Iterator[Feeds]:
        samples, passed = self._read(), 0
        for number in progress.track(label, numbers):
            found = next(islice(samples, number - passed, None), None)
            if found is None:
                raise FerruleError(f"the samples end before number {number} of {self.count}")
            passed = number + 1
            with blame(found[0]):
                feeds = checked(found[1], self._interface)
            yield feeds


def checked(sample: Any, interface: Interface) -> Feeds:
    """A sample as a call's inputs. It may lack their batch axis, and have wider types."""
    infos = {info.name: info for info in interface.inputs}
    arrays = dict(sample) if isinstance(sample, Mapping) else {"": sample}
    if len(arrays) == len(infos) == 1:  # `np.savez(file, x)` calls it "arr_0"
        arrays = dict(zip(infos, arrays.values(), strict=True))
    expect("" not in arrays, f"expected a dict with the inputs {list(infos)}")
    for name in arrays.keys() & infos.keys():
        with blame(f"input {name!r}"):
            arrays[name] = _fitted(arrays[name], infos[name])
    interface.check(arrays)
    return arrays


def _fitted(given: Any, info: TensorInfo) -> Array:
    try:
        x = np.asarray(given)
    except (TypeError, ValueError) as error:
        raise FerruleError(f"expected an array: {error}") from error
    if x.dtype != info.dtype:
        expect(x.dtype.kind in "biuf", f"expected numbers, got {x.dtype}")
        with np.errstate(all="ignore"):
            x, original = x.astype(info.dtype), x
        is_kept = info.dtype.kind not in "biu" or np.array_equal(x, original)
        expect(is_kept, f"some of its {original.dtype} values do not fit in {info.dtype}")
    expect(np.isfinite(x).all(), "it has values that are not finite")
    return x[None] if info.shape is not None and x.ndim == len(info.shape) - 1 else x


def files_in(folder: Path) -> list[Path]:
    """At any depth, in order, without hidden ones."""
    found = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return [x for x in found if not any(part[0] == "." for part in x.relative_to(folder).parts)]


def _opened(given: Given) -> tuple[int, Callable[[], Named]]:
    """How many samples there are, and a function that goes through them."""
    if isinstance(given, str | os.PathLike):
        if not (path := Path(given)).is_dir():
            return _table(path)
        files = [file for file in files_in(path) if file.suffix.lower() in (".npz", ".npy")]
        expect(files, f"{path} has no .npz files")
        return len(files), lambda: ((str(file), _load(file)) for file in files)
    if isinstance(given, Mapping):
        counts = {
            name: len(x) if np.iterable(x) and isinstance(x, Sized) else 0
            for name, x in given.items()
        }
        return _common(counts), lambda: _rows("sample", dict(given))
    expect(np.iterable(given), f"samples cannot be of type {type(given).__name__}")
    samples = given if isinstance(given, Sized) else list(given)
    return len(samples), lambda: ((f"sample {i}", x) for i, x in enumerate(samples))


def _common(counts: Mapping[str, int]) -> int:
    unequal = f"the arrays need a row for each sample, but their rows number {dict(counts)}"
    expect(len(set(counts.values())) <= 1, unequal)
    return max(counts.values(), default=0)


def _rows(word: str, columns: Mapping[str, Iterable[Any]]) -> Named:
    for number, row in enumerate(zip(*columns.values(), strict=True)):
        yield f"{word} {number}", dict(zip(columns, row, strict=True))


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # NumPy and zipfile raise all sorts on a damaged file
        cause = getattr(error, "strerror", None) or error
        raise FerruleError(f"cannot read {path} as NumPy data: {cause}") from error


def _load(path: Path) -> Array | Feeds:
    with _reading(path), path.open("rb") as file:
        loaded = np.load(file, allow_pickle=False)
        return loaded if isinstance(loaded, np.ndarray) else dict(loaded)


def _table(path: Path) -> tuple[int, Callable[[], Named]]:
    """A file with a row for each sample."""
    with _reading(path):
        if path.suffix.lower() == ".npy":
            rows = np.load(path, "r", allow_pickle=False)
            return len(rows), lambda: _rows(f"{path}, row", {"": rows})
        with zipfile.ZipFile(path) as archive:
            members = {name.removesuffix(".npy"): name for name in archive.namelist()}
            shapes = {name: _header(archive.open(member))[0] for name, member in members.items()}
    with blame(str(path)):
        count = _common({name: shape[0] if shape else 0 for name, shape in shapes.items()})
    return count, lambda: _rows(f"{path}, row", {k: _stream(path, x) for k, x in members.items()})


def _header(file: Any) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    is_short = npy.read_magic(file) == (1, 0)
    return (npy.read_array_header_1_0 if is_short else npy.read_array_header_2_0)(file)


def _stream(path: Path, member: str) -> Iterator[Array]:
    """The rows of an array in a .npz file, which `np.load` would read all at once."""
    with _reading(path), zipfile.ZipFile(path) as archive, archive.open(member) as file:
        (count, *shape), is_fortran, dtype = _header(file)
        if is_fortran:  # its rows are interleaved
            yield from np.frombuffer(file.read(), dtype).reshape(*shape[::-1], count).T
            return
        for _ in range(count):
            yield np.frombuffer(file.read(math.prod(shape) * dtype.itemsize), dtype).reshape(shape)
