"""Reading the files that a model keeps beside it, and no others."""

import os
from pathlib import Path

from ferrule.errors import FerruleError
from ferrule.formats.detect import SNIFFED, failed_download
from ferrule.ops import expect


def read_side_file(folder: Path, name: str, offset: int, size: int | None) -> bytes:
    """`size` bytes from `offset` on, or all the rest. Errors say "it" for the file."""
    try:
        path = _locate(folder, name)
        with path.open("rb") as file:
            if complaint := failed_download(file.read(SNIFFED)):
                raise FerruleError(complaint)
            total = file.seek(0, os.SEEK_END)
            whole = 0 <= offset <= offset + (size or 0) <= total
            expect(whole, f"it is damaged or cut short, at {total} bytes")
            file.seek(offset)
            return file.read(size)
    except OSError as error:
        raise FerruleError(f"cannot read the file: {error.strerror}") from error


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
