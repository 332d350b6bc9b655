"""One model's entries in the cache: its interface, its programs and their weights."""

from __future__ import annotations

import hashlib
import io
import pickle
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from ferrule.codegen import Target, llvm
from ferrule.compiler.cache import OURS, Cache, digest
from ferrule.compiler.weights import WeightStore
from ferrule.errors import FerruleError
from ferrule.formats.custom import UserOperator
from ferrule.graph import Array
from ferrule.runtime import Program, Segment


@cache
def generator_digest() -> str:
    """Changes whenever the code that Ferrule would write might. `onnx` defines some operators."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    sources = [hashlib.sha256(file.read_bytes()).digest() for file in files]
    return digest(llvm.VERSION, _onnx_release(), sources)


def _onnx_release() -> str:
    """The name of its metadata's folder, which has the version. `importlib.metadata` is slow."""
    patterns = "onnx-*-info", "onnx_weekly-*-info"
    found = (path for folder in sys.path for each in patterns for path in Path(folder).glob(each))
    return next((path.name for path in found), "")


class StoredProgram(NamedTuple):
    program: Program
    uses: Any  # fingerprints of the custom operators, which must still match


@dataclass(frozen=True)
class Stored:
    cache: Cache
    key: str  # covers the model's file, the part of it that runs, and `generator_digest`
    operators: Mapping[str, UserOperator]  # the custom ones that the model uses
    side_digest: str = ""
    # Whether any code for an older CPU may be used, or only shipped code.
    takes_lesser: bool = False

    def programs(self, shapes: object, target: Target, is_default: bool) -> Iterator[StoredProgram]:
        """Cached programs for these shapes: the target's, then others that run here, best first."""
        prefix = f"{self.key}-program-{digest(self._variant, shapes)}-"
        own = self.cache.names(f"{prefix}{digest(target.settings)}")
        yield from self._read_programs(own, True)
        if is_default:
            others = [name for name in self.cache.names(prefix) if name not in own]
            found = self._read_programs(others, self.takes_lesser)
            usable = [entry for entry in found if entry.program.target.runs_here]
            yield from sorted(usable, key=lambda entry: -len(entry.program.target.features))

    def read_weights(self, program: Program, store: WeightStore) -> bool:
        """Map the program's weights into the store, if they are all still there."""
        return all(self._read_segment(name, store) for name in program.segments)

    def read_all_weights(self, store: WeightStore) -> None:
        for name in self.cache.names(self._weights):
            self._read_segment(name.removeprefix(self._weights), store)

    def write_weights(self, store: WeightStore, names: Iterable[str]) -> None:
        """Write segments to the cache and map them from there, so that processes share a copy."""
        for name in names:
            segment, entry = store.segments[name], self._weights + name
            is_written = self.cache.write(entry, segment.extents, segment.data)
            if is_written and (mapped := self.cache.peek(entry, is_checked=False)):
                store.segments[name] = Segment(*mapped)

    def write(
        self, program: Program, uses: Any, store: WeightStore, kernels: Mapping[str, bytes]
    ) -> None:
        """Cache a program, its weights and its kernels. If `uses` is None, only its kernels."""
        for name, code in kernels.items():
            self.cache.write(name, None, code)
        if uses is not None and (data := _pickled(StoredProgram(program, uses))):
            present = self.cache.names(self._weights)
            self.write_weights(
                store, [n for n in program.segments if self._weights + n not in present]
            )
            place = digest(self._variant, program.pattern.shapes), digest(program.target.settings)
            fields = {"target": str(program.target), "is_shipped": self.cache.is_shipped}
            name = "-".join([self.key, "program", *place, digest(program.identity)])
            self.cache.write(name, fields, data)
        self.cache.evict(spared=self.key)

    def share(self) -> None:
        """Let every user read these entries, and enter the folder if it holds nothing else."""
        folder = self.cache.folder
        assert folder
        try:
            for name in self.cache.names(self.key):
                self.cache.path(name).chmod(0o644)
            if all(OURS.fullmatch(path.name) for path in folder.iterdir()):
                folder.chmod(0o755)
        except OSError as error:
            raise FerruleError(f"cannot share the cache {folder}: {error.strerror}") from error

    @property
    def size(self) -> int:
        """In bytes, without the kernels that it shares with other models."""
        return sum(status.st_size for _, status in self.cache.groups().get(self.key, []))

    @property
    def _variant(self) -> str:
        return digest(self.side_digest, sorted(self.operators))

    @property
    def _weights(self) -> str:
        return f"{self.key}-weights-{digest(self.side_digest)}-"

    def _read_segment(self, name: str, store: WeightStore) -> bool:
        if name not in store.segments and (entry := self.cache.read(self._weights + name)):
            store.segments[name] = Segment(*entry)
        return name in store.segments

    def _read_programs(self, names: list[str], takes_any: bool) -> Iterator[StoredProgram]:
        for entry in filter(None, map(self.cache.read, names)):
            if takes_any or entry.fields["is_shipped"]:
                yield _unpickled(entry.data, self.operators)


@dataclass(frozen=True)
class Summary:
    """What the cache holds of one model."""

    model: str  # where its file was
    programs: int
    targets: list[str]
    bytes: int
    is_current: bool  # whether this version of Ferrule stored it


def summaries(cache: Cache) -> Iterator[Summary]:
    """The most recently used first."""
    for key, files in cache.groups().items():
        if interface := cache.peek(f"{key}-interface"):
            programs = filter(None, map(cache.peek, cache.names(f"{key}-program-")))
            targets = [entry.fields["target"] for entry in programs]
            yield Summary(
                interface.fields["model"],
                len(targets),
                sorted(set(targets)),
                sum(status.st_size for _, status in files),
                interface.fields.get("generator") == generator_digest(),
            )


class _Pickler(pickle.Pickler):
    def persistent_id(self, item: object) -> str | None:
        return item.name if isinstance(item, UserOperator) else None


def _pickled(item: object) -> bytes | None:
    """A custom operator is stored as its name. None if its attributes cannot be stored."""
    try:
        _Pickler(file := io.BytesIO()).dump(item)
    except (pickle.PicklingError, AttributeError, TypeError):
        return None
    return file.getvalue()


def _unpickled(data: Array, operators: Mapping[str, UserOperator]) -> Any:
    """The cache is trusted with machine code, so it can be trusted with pickles."""

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, name: str) -> UserOperator:
            return operators[name]

    return Unpickler(io.BytesIO(data.data)).load()
