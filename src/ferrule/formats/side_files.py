"""Reading the files that a model keeps beside it, and no others."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ferrule.errors import FerruleError, expect
from ferrule.formats.detect import SNIFFED, failed_download, tensorflow_start
from ferrule.formats.snapshot import Snapshot

LARGE = 1 << 20  # bytes. Smaller files are read at once.


def open_side_file(folder: Path, name: str, stays_open: bool) -> Snapshot:
    try:
        file = Snapshot(_locate(folder, name), LARGE, f"the side file {name!r}", stays_open)
    except OSError as error:
        raise FerruleError(f"cannot read the file: {error.strerror}") from error
    if complaint := failed_download(file.read(0, min(SNIFFED, file.size))):
        raise FerruleError(complaint)
    return file


def _locate(folder: Path, name: str) -> Path:
    expect("\0" not in name, "it is missing")
    plain = not Path(name).anchor and ".." not in Path(name).parts
    expect(plain, "it is outside the model's folder")
    folder = Path(os.path.realpath(folder))
    path = Path(os.path.realpath(folder / name))
    inside = any(path.is_relative_to(root) for root in (folder, *_blob_stores(folder)))
    expect(inside, "it is a link to a place outside the model's folder")
    expect(path.is_file(), "it is missing")  # a pipe would block
    return path


def _blob_stores(folder: Path) -> list[Path]:
    """In a Hugging Face cache, REPO/snapshots holds links into REPO/blobs or REPO/../blobs."""
    repos = [parent.parent for parent in folder.parents if parent.name == "snapshots"]
    return [root / "blobs" for repo in repos for root in (repo, repo.parent)]


def onnx_side_files(data: bytes) -> set[str]:
    """The files in its own folder that an ONNX model keeps weights in."""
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
