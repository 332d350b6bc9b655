"""Getting a model's bytes from wherever the user says that it is."""

import hashlib
import io
import mmap
import os
import threading
import time
import weakref
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TypeVar

from ferrule.errors import FerruleError, blame
from ferrule.formats.detect import tensorflow_start
from ferrule.formats.hub import HUB, download
from ferrule.formats.side_files import onnx_side_files

LARGE = 8 << 20  # bytes
CLOCK_STEP = 2  # seconds within which two changes to a file may get one time
EARLIEST_CHANGE = 1e9  # read-only images give all their files one made-up time, before this

T = TypeVar("T")


class ModelFile:
    """A model's bytes. A large file is only hashed until they are needed, which may be never."""

    def __init__(
        self,
        name: str,
        folder: Path | None,
        file: io.BufferedIOBase,
        path: Path | None = None,
        is_from_disk: bool = False,
        download_side_files: Callable[[bytes], None] | None = None,
    ) -> None:
        self.name = name  # for messages
        self.folder = folder  # where side files would lie
        self.path, self.is_from_disk, self._file = path, is_from_disk, file
        self._download_side_files = download_side_files
        self.size, self._first_stamp = file.seek(0, os.SEEK_END), self.stamp()
        weakref.finalize(self, file.close)

    @cached_property
    def digest(self) -> str:
        """Of the contents when it is first asked for. `read` holds the file to it."""
        if isinstance(self._file, io.BytesIO):
            return _digest(self._file.getvalue())
        with self._mapped() as mapped:
            return _digest(mapped)

    def read_and_hash(self, use: Callable[[bytes], T]) -> T:
        """Use the contents, while a thread works out `digest` if that is not known yet."""
        data = self.read()
        if "digest" in vars(self) or self.size <= LARGE:
            return use(data)
        hasher = threading.Thread(target=lambda: vars(self).update(digest=_digest(data)))
        hasher.start()
        try:
            return use(data)
        finally:
            hasher.join()

    def stamp(self) -> object:
        """What changes whenever a large file does. None where the system's times cannot tell."""
        if isinstance(self._file, io.BytesIO):
            return None
        status = os.fstat(handle := self._file.fileno())
        if not EARLIEST_CHANGE < status.st_ctime < time.time() - CLOCK_STEP:
            return None
        times = status.st_mtime_ns, status.st_ctime_ns
        sample = hashlib.sha256(os.pread(handle, 1 << 16, status.st_size // 2)).hexdigest()
        return str(self.path), status.st_dev, status.st_ino, status.st_size, times, sample

    def read(self) -> bytes:
        """Its side files are in its folder from then on."""
        data = self._contents()
        if download_side_files := self._download_side_files:
            download_side_files(data)
            self._download_side_files = None
        return data

    def _mapped(self) -> mmap.mmap:
        """Mapping does not use the file's position, which forked processes share."""
        return mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)

    def _contents(self) -> bytes:
        if isinstance(self._file, io.BytesIO):
            return self._file.getvalue()
        with suppress(OSError, ValueError):
            with self._mapped() as mapped:
                data = mapped[:]
            is_untouched = self._first_stamp and self._first_stamp == self.stamp()
            if is_untouched or _digest(data) == self.digest:
                return data
        raise FerruleError("the file was overwritten after it was loaded: load it again")

    @property
    def paths(self) -> list[Path]:
        """This file and all its side files, even those that a cut of the graph does not read."""
        own = [self.path] if self.path else []
        if self.folder is None:
            return own
        data = self.read()
        if (start := tensorflow_start(data)) and start.is_saved_model:
            return own + sorted(self.folder.glob("variables/variables.*"))
        return own + sorted(self.folder / name for name in onnx_side_files(data))


def fetch(source: str | os.PathLike[str] | bytes) -> ModelFile:
    if isinstance(source, bytes | bytearray | memoryview):
        return ModelFile("the model", None, io.BytesIO(bytes(source)))
    if not isinstance(source, str | os.PathLike):
        raise FerruleError(
            f"a model is a path, bytes or an {HUB} address, not {type(source).__name__}"
        )
    name = os.fsdecode(source)
    with blame(name):
        path, sides = download(name) if name.startswith(HUB) else (Path(name), None)
        try:
            if path.is_dir():
                path = _saved_model(path)
            file = path.open("rb") if path.stat().st_size > LARGE else io.BytesIO(path.read_bytes())
            path = path.absolute()
            return ModelFile(name, path.parent, file, path, path.is_file(), sides)
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise FerruleError(f"cannot read the file: {cause}") from error


def _saved_model(folder: Path) -> Path:
    for name in ("saved_model.pb", "saved_model.pbtxt"):
        if (folder / name).exists():
            return folder / name
    raise FerruleError("it is a folder, and has no saved_model.pb")


def _digest(data: bytes | mmap.mmap) -> str:
    """A hash of the parts' hashes, so that threads can share a large file."""
    with memoryview(data) as whole:

        def hashed(start: int) -> bytes:
            return hashlib.sha256(whole[start : start + LARGE]).digest()

        if len(starts := range(0, len(whole), LARGE)) <= 1:
            return hashed(0).hex()
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor() as threads:
            return hashlib.sha256(b"".join(threads.map(hashed, starts))).hexdigest()
