"""A folder of entries, each of them JSON and then raw bytes, with a checksum.

The cache is disposable. An entry that is missing, stale or damaged is built again, and a folder
that cannot be written only costs time. It holds machine code, so an entry is read only if no one
but this user or an administrator could have written it.
"""

from __future__ import annotations

import hashlib
import json
import logging
import mmap
import os
import re
import struct
import tempfile
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import google_crc32c
import numpy as np

from ferrule import system
from ferrule.codegen.memory import CACHE_LINE
from ferrule.errors import FerruleError
from ferrule.graph import Array

MOST_BYTES = 4 << 30
SUFFIX = ".ferrule"
# Other files in the folder are never touched.
OURS = re.compile(r"([0-9a-f]{32}|kernel-|digest-|partial-)[\w-]*\.ferrule")
UNGROUPED = ("kernel-", "digest-", "partial-")  # each such entry is a group by itself
_HEAD = struct.Struct("<QQ")  # the checksum of all that follows, and the JSON's length

log = logging.getLogger("ferrule")
_warned: set[str] = set()


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


def default_folder() -> Path | None:
    chosen = os.environ.get("FERRULE_CACHE_DIR")
    return Path(chosen).absolute() if chosen else platform_folder()


def platform_folder() -> Path | None:
    """None for a user with no home."""
    import platformdirs

    with suppress(RuntimeError):
        if (folder := Path(platformdirs.user_cache_dir("ferrule"))).is_absolute():
            return folder
    return None


class CacheEntry(NamedTuple):
    fields: Any
    data: Array  # mapped from the file


class Cache:
    """An entry's name starts with its group, and a dash. Groups are evicted whole."""

    def __init__(self, folder: Path | None, is_shipped: bool = False) -> None:
        """With no folder it holds nothing. If `is_shipped`, it never evicts and failures raise."""
        self.folder, self.is_shipped = folder and folder.absolute(), is_shipped
        with suppress(OSError):
            if self.folder and not system.is_private(self.folder, self.folder.stat()):
                self._distrust(self.folder)
                self.folder = None

    def names(self, prefix: str = "") -> list[str]:
        try:
            files = os.listdir(self.folder) if self.folder else []
        except OSError:
            return []
        ours = (name for name in files if name.startswith(prefix) and OURS.fullmatch(name))
        return sorted(name.removesuffix(SUFFIX) for name in ours)

    def path(self, name: str) -> Path:
        assert self.folder
        return self.folder / f"{name}{SUFFIX}"

    def read(self, name: str) -> CacheEntry | None:
        if entry := self.peek(name):
            with suppress(OSError):
                os.utime(self.path(name))  # eviction goes by last use
        return entry

    def peek(self, name: str, is_checked: bool = True) -> CacheEntry | None:
        """As `read`, but it does not count as a use."""
        if self.folder is None:
            return None
        try:
            with system.open_shared(self.path(name)) as file:
                if not system.is_private(self.path(name), os.fstat(file.fileno())):
                    self._distrust(self.path(name))
                    return None
                contents = np.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), "u1")
            checksum, length = _HEAD.unpack_from(contents.data)
            body = contents[_HEAD.size :]
            if is_checked and google_crc32c.value(body) != checksum:
                return None
            return CacheEntry(json.loads(body[:length].tobytes()), body[length:])
        except (OSError, ValueError, struct.error):
            return None

    def write(
        self, name: str, fields: Any, data: bytes | Array = b"", is_needed: bool = True
    ) -> bool:
        """Returns whether it succeeded. A failure is reported only if the entry `is_needed`."""
        if self.folder is None:
            return False
        text = json.dumps(fields).encode()
        text += b" " * (-(_HEAD.size + len(text)) % CACHE_LINE)  # weights must stay aligned
        head = _HEAD.pack(google_crc32c.extend(google_crc32c.value(text), data), len(text))
        try:
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            handle, draft = tempfile.mkstemp(SUFFIX, "partial-", self.folder)
            try:
                with open(handle, "wb") as file:
                    file.writelines([head, text, memoryview(data)])  # type: ignore[arg-type]
                spare = self.path(f"{Path(draft).stem}-old")
                system.replace_mapped(Path(draft), self.path(name), spare)
            finally:
                Path(draft).unlink(missing_ok=True)
        except OSError as error:
            if is_needed:
                self._complain(f"cannot write to the cache {self.folder}: {error.strerror}")
            return False
        return True

    def groups(self) -> dict[str, list[tuple[Path, os.stat_result]]]:
        """The most recently used first."""
        groups = defaultdict(list)
        for name in self.names():
            group = name if name.startswith(UNGROUPED) else name.partition("-")[0]
            with suppress(OSError):  # another process may be evicting
                groups[group].append((self.path(name), self.path(name).stat()))
        used = {name: max(s.st_mtime for _, s in files) for name, files in groups.items() if files}
        return {name: groups[name] for name in sorted(used, key=used.__getitem__, reverse=True)}

    def evict(self, spared: str) -> None:
        """A group counts as half the limit at most, so that a huge one leaves room for others."""
        groups, total = {} if self.is_shipped else self.groups(), 0
        for name in sorted(groups, key=lambda name: name != spared):
            size = min(sum(status.st_size for _, status in groups[name]), MOST_BYTES // 2)
            if total + size <= MOST_BYTES:
                total += size
                continue
            for path, _ in groups[name]:
                with suppress(OSError):
                    path.unlink()

    def clear(self) -> list[int]:
        """Remove every entry, and give their sizes. A process keeps what it has mapped."""
        files = [file for group in self.groups().values() for file in group]
        for path, _ in files:
            try:
                path.unlink(missing_ok=True)
            except OSError as error:
                raise FerruleError(f"cannot remove {path}: {error.strerror}") from error
        return [status.st_size for _, status in files]

    def _distrust(self, path: Path) -> None:
        cause = f"another user could have written {path}"
        self._complain(f"not using the cache {self.folder}: {cause}; {system.MAKE_PRIVATE}")

    def _complain(self, message: str) -> None:
        if self.is_shipped:
            raise FerruleError(message)
        if (subject := message.partition(": ")[0]) not in _warned:
            _warned.add(subject)
            log.warning(message)
