"""Getting a model's bytes from wherever the user says that it is."""

import hashlib
import io
import mmap
import os
import weakref
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from ferrule.errors import FerruleError, blame
from ferrule.formats.detect import tensorflow_start

HUB = "hf://"
LARGE = 8 << 20  # bytes


class ModelFile:
    """A model's bytes. A large file is only hashed until they are needed, which may be never."""

    def __init__(self, name: str, folder: Path | None, file: io.BufferedIOBase) -> None:
        self.name = name  # for messages
        self.folder = folder  # where side files would lie
        self._file = file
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


def fetch(source: str | os.PathLike[str] | bytes) -> ModelFile:
    if isinstance(source, bytes | bytearray | memoryview):
        return ModelFile("the model", None, io.BytesIO(bytes(source)))
    if not isinstance(source, str | os.PathLike):
        raise FerruleError(
            f"a model is a path, bytes or an {HUB} address, not {type(source).__name__}"
        )
    name = os.fsdecode(source)
    with blame(name):
        path = _download(name) if name.startswith(HUB) else Path(name)
        try:
            if path.is_dir():
                path = _saved_model(path)
            file = path.open("rb") if path.stat().st_size > LARGE else io.BytesIO(path.read_bytes())
            return ModelFile(name, path.absolute().parent, file)
        except (OSError, ValueError) as error:
            cause = getattr(error, "strerror", None) or error
            raise FerruleError(f"cannot read the file: {cause}") from error


def _saved_model(folder: Path) -> Path:
    for name in ("saved_model.pb", "saved_model.pbtxt"):
        if (folder / name).exists():
            return folder / name
    raise FerruleError("it is a folder, and has no saved_model.pb")


def _download(address: str) -> Path:
    parts = address.removeprefix(HUB).split("/", 2)
    if len(parts) < 3 or not all(parts):
        raise FerruleError(f"expected an address like {HUB}owner/repo/path")
    try:
        import huggingface_hub
    except ImportError as error:
        raise FerruleError(
            "this needs the huggingface_hub package (Ferrule's `hub` extra)"
        ) from error

    repo, file = f"{parts[0]}/{parts[1]}", parts[2]
    try:
        path = Path(huggingface_hub.hf_hub_download(repo, file))
        for side in _side_files(path):
            huggingface_hub.hf_hub_download(repo, (Path(file).parent / side).as_posix())
        if path.stem == "saved_model":
            variables = (Path(file).parent / "variables" / "*").as_posix()
            huggingface_hub.snapshot_download(repo, allow_patterns=variables)
    except Exception as error:  # the client's errors share no narrower base
        raise FerruleError(f"cannot download the model: {error}") from error
    return path


def _side_files(path: Path) -> set[str]:
    """The files in its own folder that an ONNX model keeps weights in."""
    data = path.read_bytes()
    if data[4:8] == b"TFL3" or tensorflow_start(data):
        return set()
    if b"\n\x08location" not in data:  # spares most models a parse
        return set()
    import onnx

    names = set(_locations(onnx.load_model_from_string(data)))
    return {name for name in names if not Path(name).anchor and ".." not in Path(name).parts}


def _locations(message: Any) -> Iterator[str]:
    """Tensors lie in attributes, branches and functions too, so look in every message."""
    if hasattr(message, "external_data"):
        yield from (entry.value for entry in message.external_data if entry.key == "location")
        return
    for field, value in message.ListFields():
        if field.message_type:
            for inner in value if isinstance(value, Sequence) else [value]:
                yield from _locations(inner)
