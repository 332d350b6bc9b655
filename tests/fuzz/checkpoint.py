"""Fuzz the checkpoint reader with atheris: python -m tests.fuzz.checkpoint FOLDER [OPTIONS]

An input is an index, a separator, and the data. Every checksum passes, or no mutation would get
beyond the first. The folder keeps the corpus and any finding. The options are libFuzzer's.
"""

import sys
from contextlib import suppress
from pathlib import Path

import atheris
import numpy as np

import ferrule.formats.tensorflow  # noqa: F401 (so that only the readers are instrumented)
from ferrule import FerruleError
from ferrule.formats import limits, side_files
from ferrule.formats.tensorflow import checkpoint, messages, tensors
from tests.tensorflow_format.graphs import write_checkpoint

SEPARATOR = b"--data--"
FILES = ("variables/variables.index", "variables/variables.data-00000-of-00001")
SEEDS = [
    {"a/kernel": np.float32([[1, 2], [3, 4]]), "a/bias": np.float32([5]), "step": np.int64(7)},
    {"mask": np.array([True, False]), "none": np.zeros((0, 3), np.float16)},
    {"wave": np.complex64([1j]), "bytes": np.uint8([1, 2, 3])},
]


class AnyChecksum(int):
    """Equal to any stored checksum, as a number or as bytes."""

    def __eq__(self, other):
        return True

    def to_bytes(self, *_):
        return self


def read_all(folder, data):
    index, _, contents = data.partition(SEPARATOR)
    for name, part in zip(FILES, (index, contents), strict=True):
        (folder / name).write_bytes(part)
    arrays = []
    with suppress(FerruleError):
        reader = checkpoint.Checkpoint(folder)
        for key in checkpoint.read_index(index):
            with suppress(FerruleError):
                arrays.append(reader.read(key))
    assert all(array.nbytes <= len(contents) for array in arrays)
    return arrays


def instrument(*modules):
    for module in modules:
        owners = [module, *(x for x in vars(module).values() if isinstance(x, type))]
        for item in (item for owner in owners for item in vars(owner).values()):
            if hasattr(item, "__code__") and item.__code__.co_filename == module.__file__:
                atheris.instrument_func(item)


def main(folder):
    (corpus := folder / "corpus").mkdir(parents=True, exist_ok=True)
    checkpoint.checksum = lambda data: AnyChecksum()
    for number, arrays in enumerate(SEEDS):
        write_checkpoint(folder, arrays)
        seed = SEPARATOR.join((folder / name).read_bytes() for name in FILES)
        (corpus / str(number)).write_bytes(seed)
        assert len(read_all(folder, seed[:-1] + b"\x55")) == len(arrays)
    instrument(checkpoint, limits, messages, side_files, tensors)
    options = [str(corpus), "-timeout=10", f"-artifact_prefix={folder}/", *sys.argv[2:]]
    atheris.Setup([sys.argv[0], *options], lambda data: read_all(folder, data))
    atheris.Fuzz()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
