"""Reading the user's files, and saving arrays."""

import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from ferrule.cli.casting import plain
from ferrule.cli.writing import replacing
from ferrule.errors import FerruleError
from ferrule.graph import Array


@contextmanager
def reading(path: Path, kind: str) -> Iterator[None]:
    """Decoders raise all sorts of exceptions on a damaged file."""
    try:
        yield
    except Exception as error:
        cause = getattr(error, "strerror", None) or error
        raise FerruleError(f"cannot read {path} as {kind}: {cause}") from error


def read_arrays(path: Path) -> Array | dict[str, Array]:
    """The array in a .npy file, or the named ones in a .npz file."""
    with reading(path, "NumPy data"), path.open("rb") as file:
        loaded = np.load(file, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return loaded
        return {name: np.asarray(array) for name, array in loaded.items()}


def save_arrays(path: Path, arrays: Mapping[str, Array]) -> None:
    """Write a .npz file, whole or not at all. `np.savez` cannot take names such as "file"."""
    if names := [name for name in arrays if "\0" in name]:
        raise FerruleError(f"cannot write {path}: a .npz file cannot hold the name {names[0]!r}")
    with replacing(path) as draft, zipfile.ZipFile(draft, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, plain(array), allow_pickle=False)
