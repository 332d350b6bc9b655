"""Compiled programs and packed weights on disk.

The cache is disposable. An entry that is missing, stale or damaged is built again, and a folder
that cannot be written only costs time. Every file is JSON, then raw bytes, with a checksum.
"""

import contextlib
import hashlib
import json
import mmap
import os
import struct
import tempfile
import zlib
from collections.abc import Iterator
from dataclasses import asdict, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import platformdirs

from ferrule.codegen import Target, llvm
from ferrule.codegen.memory import CACHE_LINE
from ferrule.compiler.weights import Segment, WeightStore
from ferrule.graph import Array
from ferrule.runtime import Pattern, PlanStep, Program, Stage

MOST_BYTES = 4 << 30
SUFFIX = ".ferrule"  # eviction touches no other file
_BLOCK = 4096
_HEAD = struct.Struct("<QQ")  # the checksum of all that follows, and the JSON's length


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


@cache
def generator_digest() -> str:
    """Changes whenever the code that Ferrule would write might."""
    files = sorted(Path(__file__).parents[1].rglob("*.py"))
    return digest(llvm.VERSION, [hashlib.sha256(file.read_bytes()).digest() for file in files])


class Cache:
    """One model's entries, for one target and choice of inputs and outputs."""

    def __init__(self, *key: object) -> None:
        chosen = os.environ.get("FERRULE_CACHE_DIR")
        self.folder = Path(chosen or platformdirs.user_cache_dir("ferrule")).absolute()
        self.key = digest(generator_digest(), *key)

    def compile(self, text: str, target: Target) -> bytes:
        return llvm.compile_object(text, target)

    def read_interface(self) -> Any:
        entry = self._read(f"{self.key}-interface")
        return entry and entry[0]

    def write_interface(self, interface: Any) -> None:
        self._write(f"{self.key}-interface", interface, b"")

    def programs(self, shapes: object) -> Iterator[Program]:
        """The stored variants with these input shapes."""
        for path in sorted(self.folder.glob(f"{self.key}-{digest(shapes)}-*{SUFFIX}")):
            if entry := self._read(path.stem):
                yield _program(*entry)

    def read_weights(self, program: Program, store: WeightStore) -> bool:
        """Map the program's weights into the store, if they are all still there."""
        for name in program.segments:
            if name not in store.segments:
                if not (entry := self._read(name)):
                    return False
                store.segments[name] = Segment(*entry)
        return True

    def write_program(self, program: Program, store: WeightStore, fresh: set[str]) -> None:
        """`fresh` names the segments that were packed just now."""
        for name in program.segments:
            if name in fresh or not os.path.exists(self._path(name)):
                self._write(name, store.segments[name].offsets, store.segments[name].data.data)
        fields = asdict(replace(program, objects=[])) | {"objects": [*map(len, program.objects)]}
        name = f"{self.key}-{digest(program.pattern.shapes)}-{digest(program.identity)}"
        self._write(name, fields, b"".join(program.objects))
        self._evict()

    def _path(self, name: str) -> Path:
        return self.folder / f"{name}{SUFFIX}"

    def _read(self, name: str) -> tuple[Any, Array] | None:
        try:
            with self._path(name).open("rb") as file:
                contents = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
            checksum, length = _HEAD.unpack_from(contents)
            body = contents[_HEAD.size :]
            if _checksum(body[:length], body[length:]) != checksum:
                return None
            entry = json.loads(bytes(body[:length])), np.frombuffer(body[length:], np.uint8)
        except (OSError, ValueError, struct.error):
            return None
        with contextlib.suppress(OSError):
            os.utime(self._path(name))  # eviction goes by last use
        return entry

    def _write(self, name: str, fields: Any, data: bytes | memoryview) -> None:
        text = json.dumps(fields).encode()
        text += b" " * (-(_HEAD.size + len(text)) % CACHE_LINE)  # weights must stay aligned
        head = _HEAD.pack(_checksum(text, data), len(text))
        with contextlib.suppress(OSError):
            self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            handle, temporary = tempfile.mkstemp(SUFFIX, "partial-", self.folder)
            try:
                with open(handle, "wb") as file:
                    file.writelines([head, text, data])
                os.replace(temporary, self._path(name))
            finally:
                Path(temporary).unlink(missing_ok=True)

    def _evict(self) -> None:
        with contextlib.suppress(OSError):  # another process may be doing the same
            files = [(path.stat(), path) for path in self.folder.glob(f"*{SUFFIX}")]
            total = 0
            for stat, path in sorted(files, key=lambda file: -file[0].st_mtime):
                total += stat.st_size
                if total > MOST_BYTES:
                    path.unlink()


class KernelCache(Cache):
    """For a model with a user's operators. Any code that those call may have changed, so the only
    sound key is what they write: each kernel is stored under its own LLVM text.
    """

    def compile(self, text: str, target: Target) -> bytes:
        name = f"{self.key}-{digest(text)}"
        if entry := self._read(name):
            return entry[1].tobytes()
        self._write(name, None, code := llvm.compile_object(text, target))
        return code

    def programs(self, shapes: object) -> Iterator[Program]:
        return iter(())

    def write_program(self, program: Program, store: WeightStore, fresh: set[str]) -> None:
        self._evict()


def _checksum(text: bytes | memoryview, data: bytes | memoryview) -> int:
    """A CRC of the sums of blocks of data: a CRC of all the weights would double a warm start."""
    whole = len(data) // _BLOCK * _BLOCK
    sums = np.frombuffer(data[:whole], np.uint64).reshape(-1, _BLOCK // 8).sum(1)
    return zlib.crc32(b"".join([text, sums.tobytes(), data[whole:]]))


def _program(fields: dict[str, Any], code: Array) -> Program:
    parts: dict[str, Any] = {
        "pattern": Pattern(**fields["pattern"]),
        "stages": [Stage(**stage) for stage in fields["stages"]],
        "objects": [part.tobytes() for part in np.split(code, np.cumsum(fields["objects"])[:-1])],
        "steps": [PlanStep(**step) for step in fields["steps"]],
    }
    return Program(**fields | parts)
