"""Getting a model's bytes from wherever the user says that it is."""

import os
import threading
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from ferrule.errors import FerruleError, blame
from ferrule.formats.detect import tensorflow_start
from ferrule.formats.hub import HUB, download
from ferrule.formats.side_files import onnx_side_files, open_side_file
from ferrule.formats.snapshot import Snapshot

LARGE = 8 << 20  # bytes
MOST_OPEN = 64  # side files. A model may have thousands, and the rest are opened for each read.

T = TypeVar("T")


class ModelFile(Snapshot):
    """A model's own file. A large one is read only when it must be parsed, which may be never."""

    def __init__(
        self,
        name: str,
        source: Path | bytes,
        folder: Path | None = None,
        is_from_disk: bool = False,
        download_side_files: Callable[[bytes], None] | None = None,
    ) -> None:
        super().__init__(source, LARGE)
        self.name = name  # for messages
        self.path = source if isinstance(source, Path) else None
        self.folder = folder  # where side files would lie
        self.sides: dict[str, Snapshot] = {}  # those that have been opened
        self.is_from_disk, self._download_side_files = is_from_disk, download_side_files

    def whole(self) -> bytes:
        """Its side files are in its folder from then on."""
        data = self.read()
        if download_side_files := self._download_side_files:
            download_side_files(data)
            self._download_side_files = None
        return data

    def side_file(self, name: str) -> Snapshot:
        """Errors say "it" for the file."""
        if self.folder is None:
            raise FerruleError("it lies beside the model, so load the model by its path")
        if name not in self.sides:
            self.sides[name] = open_side_file(self.folder, name, len(self.sides) < MOST_OPEN)
        return self.sides[name]

    def while_hashing(self, work: Callable[[], T]) -> T:
        """Do something while a thread works out `digest`, if that is not known yet."""
        if self.known_digest or self.size <= LARGE or not self.stamp():
            return work()

        def hash_quietly() -> None:
            with suppress(FerruleError):  # whoever needs the digest will meet it again
                _ = self.digest

        (hasher := threading.Thread(target=hash_quietly)).start()
        try:
            return work()
        finally:
            hasher.join()

    @property
    def paths(self) -> list[Path]:
        """This file and all its side files, even those that a cut of the graph does not read."""
        own = [self.path] if self.path else []
        if self.folder is None:
            return own
        data = self.whole()
        if (start := tensorflow_start(data)) and start.is_saved_model:
            return own + sorted(self.folder.glob("variables/variables.*"))
        return own + sorted(self.folder / name for name in onnx_side_files(data))


def fetch(source: str | os.PathLike[str] | bytes) -> ModelFile:
    if isinstance(source, bytes | bytearray | memoryview):
        return ModelFile("the model", bytes(source))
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
            path = path.absolute()
            return ModelFile(name, path, path.parent, path.is_file(), sides)
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise FerruleError(f"cannot read the file: {cause}") from error


def _saved_model(folder: Path) -> Path:
    for name in ("saved_model.pb", "saved_model.pbtxt"):
        if (folder / name).exists():
            return folder / name
    raise FerruleError("it is a folder, and has no saved_model.pb")
