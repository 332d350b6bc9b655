"""Getting a model's bytes from wherever the user says that it is."""

import hashlib
import io
import mmap
import os
import weakref
from contextlib import suppress
from pathlib import Path

from ferrule.errors import FerruleError, blame
from ferrule.formats.detect import tensorflow_start
from ferrule.formats.hub import HUB, download
from ferrule.formats.side_files import onnx_side_files

LARGE = 8 << 20  # bytes


class ModelFile:
    """A model's bytes. A large file is only hashed until they are needed, which may be never."""

    def __init__(
        self, name: str, folder: Path | None, file: io.BufferedIOBase, path: Path | None = None
    ) -> None:
        self.name = name  # for messages
        self.folder = folder  # where side files would lie
        self._file, self._path = file, path
        self.digest = hashlib.file_digest(file, "sha256").digest()
        weakref.finalize(self, file.close)

    def read(self) -> bytes:
        if isinstance(self._file, io.BytesIO):
            return self._file.getvalue()
        with suppress(OSError, ValueError):
            # Mapping does not use the file's position, which forked processes share.
            with mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ) as mapped:
                data = mapped[:]
            if hashlib.sha256(data).digest() == self.digest:
                return data
        raise FerruleError("the file was overwritten after it was loaded: load it again")

    @property
    def paths(self) -> list[Path]:
        """This file and all its side files, even those that a cut of the graph does not read."""
        own = [self._path] if self._path else []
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
        path = download(name) if name.startswith(HUB) else Path(name)
        try:
            if path.is_dir():
                path = _saved_model(path)
            file = path.open("rb") if path.stat().st_size > LARGE else io.BytesIO(path.read_bytes())
            return ModelFile(name, path.absolute().parent, file, path.absolute())
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise FerruleError(f"cannot read the file: {cause}") from error


def _saved_model(folder: Path) -> Path:
    for name in ("saved_model.pb", "saved_model.pbtxt"):
        if (folder / name).exists():
            return folder / name
    raise FerruleError("it is a folder, and has no saved_model.pb")
