"""Putting an export's files in a folder that may hold the user's own."""

import hashlib
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from pathlib import Path

from ferrule.cli.files import reading
from ferrule.cli.writing import destination, replacing
from ferrule.errors import FerruleError
from ferrule.export import EXAMPLE
from ferrule.export.authorship import Author, author, sealed
from ferrule.system import copy_permissions


def users_files(folder: Path, names: Iterable[str]) -> list[str]:
    """Those to leave alone. An export can do without its example, but not without the others."""
    kept = [n for n in names if (old := _contents(folder / n)) and author(old) is Author.USER]
    if needed := [name for name in kept if name != EXAMPLE]:
        cause = "Ferrule did not write it, or it was edited since"
        advice = "Move it, or choose another --name or folder."
        raise FerruleError(f"cannot replace {folder / needed[0]}: {cause}\n{advice}")
    return kept


def write_files(folder: Path, files: Mapping[str, bytes]) -> dict[str, str]:
    """Replace none until all are drafted. Gives the names of any backups, by file."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise FerruleError(f"cannot make the folder {folder}: {error.strerror}") from error
    backups = {}
    with ExitStack() as drafts:
        for name, contents in files.items():
            drafts.enter_context(replacing(folder / name)).write_bytes(contents)
            old = _contents(folder / name)
            if author(old) is Author.UNKNOWN and sealed(old) != contents:
                backups[name] = _back_up(folder / name, old).name
    return backups


def _back_up(path: Path, contents: bytes) -> Path:
    """Named after its contents, so that it replaces no other backup."""
    backup = path.with_name(f"{path.name}.{hashlib.sha256(contents).hexdigest()[:8]}.bak")
    with replacing(backup) as draft:
        draft.write_bytes(contents)
        copy_permissions(path, draft)
    return backup


def _contents(path: Path) -> bytes:
    with reading(path, "a file to replace"):
        target = destination(path)
        return target.read_bytes() if target.is_file() else b""
