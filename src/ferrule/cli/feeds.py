"""The arrays that a command gives a model: from files and numbers, or made up."""

import math
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from ferrule.cli import sounds
from ferrule.cli.casting import convert
from ferrule.cli.files import read_arrays
from ferrule.cli.images import Normalization, read_image
from ferrule.cli.literals import list_shape, parse_numbers
from ferrule.cli.terminal import print_table, shortened, type_text
from ferrule.errors import FerruleError, blame, expect
from ferrule.formats import TensorInfo
from ferrule.graph import Array

PICTURE_SIZE, OTHER_SIZE = 224, 128  # for a size that varies, unless it is the batch
MOST_ELEMENTS = 1 << 28  # in an input whose shape the command line chooses


class Feeds:
    def __init__(
        self,
        inputs: Sequence[TensorInfo],
        arguments: list[str] | None,
        shapes: list[str] | None,
        mean: str | None = None,
        scale: str | None = None,
        rate: int | None = None,
    ) -> None:
        self.inputs = {info.name: info for info in inputs}
        self.normalization, self.rate = Normalization.parse(mean, scale), rate
        self.arrays: dict[str, Array] = {}
        self.origins: dict[str, str] = {}
        self.files: list[Path] = []
        self.sizes: dict[str, int] = {}  # of the named dimensions met so far
        self.shaped: set[str] = set()  # inputs with a --shape
        self.guessed: list[str] = []  # inputs with a size that nobody gave
        self.has_image = self.has_sound = False

        for argument in shapes or []:
            self.set_shape(*self.split(argument))
        typed = []
        for name, text in map(self.split, arguments or []):
            if (numbers := parse_numbers(text)) is None or (name is None and os.path.exists(text)):
                self.read(name, Path(os.path.expanduser(text)))
            else:
                typed.append((self.name_for(name, text), numbers, text))
        # Files settle sizes for lists, and both do for single numbers.
        for name, numbers, text in sorted(typed, key=lambda each: -each[1].ndim):
            self.fill(name, numbers, text)
        is_used = self.has_image or not self.normalization
        expect(is_used, "--mean and --scale apply to images, and no input is one")
        expect(self.has_sound or not rate, "--rate applies to .wav files, and no input is one")

    def split(self, argument: str) -> tuple[str | None, str]:
        """NAME=VALUE, or VALUE alone. Either may itself hold an equals sign."""
        if names := [name for name in self.inputs if argument.startswith(f"{name}=")]:
            name = max(names, key=len)
            return name, argument[len(name) + 1 :]
        if "=" in argument and not os.path.exists(os.path.expanduser(argument)):
            name = argument.split("=")[0]
            raise FerruleError(f"no input is named {name!r}: the model takes {list(self.inputs)}")
        return None, argument

    def set_shape(self, name: str | None, text: str) -> None:
        if not re.fullmatch(r"(\d{1,18}([,x]\d{1,18})*)?", text := text.replace(" ", "")):
            raise FerruleError(f"--shape takes sizes such as 1,3,224,224, not {text!r}")
        if not self.inputs:
            raise FerruleError("--shape was given, but the model has no inputs")
        info = self.inputs[next(iter(self.inputs)) if name is None else name]
        shape = tuple(int(size) for size in re.findall(r"\d+", text))
        declared = shape if info.shape is None else info.shape
        if len(declared) != len(shape) or any(
            isinstance(dim, int) and dim != size for dim, size in zip(declared, shape, strict=True)
        ):
            wanted = type_text(info.dtype, info.shape)
            raise FerruleError(f"--shape {text} does not fit input {info.name!r}, {wanted}")
        self.learn(info, limited(shape))
        self.inputs[info.name] = replace(info, shape=shape)
        self.shaped.add(info.name)

    def learn(self, info: TensorInfo, shape: tuple[int, ...]) -> None:
        for dim, size in zip(info.shape or (), shape, strict=False):
            if isinstance(dim, str) and dim != "?":
                self.sizes.setdefault(dim, size)

    def read(self, name: str | None, path: Path) -> None:
        self.files.append(path)
        if path.suffix.lower() in (".npy", ".npz"):
            for key, array in self.match(name, path).items():
                with blame(f"{path}, for input {key!r}"):
                    self.add(key, convert(array, self.inputs[key]), str(path))
        elif path.suffix.lower() in sounds.SUFFIXES:
            info = self.inputs[self.name_for(name, path)]
            with blame(f"input {info.name!r}"):
                may_cut = info.name in self.shaped
                self.add(info.name, *sounds.read_sound(path, info, self.rate, may_cut))
            self.has_sound = True
        else:
            info = self.inputs[self.name_for(name, path)]
            with blame(f"input {info.name!r}"):
                self.add(info.name, read_image(path, info, self.normalization), str(path))
            self.has_image = True

    def fill(self, name: str, numbers: Array, text: str) -> None:
        """With one number throughout, or with a list in row-major order."""
        info = self.inputs[name]
        with blame(f"input {name!r}"):
            if not numbers.ndim:
                numbers, text = np.full(self.shape(name), numbers), f"all {text}"
            elif info.shape is not None:
                batches = [i for i in range(len(info.shape)) if default_size(info.shape, i) == 1]
                sizes = [self.sizes.get(x, x) if isinstance(x, str) else x for x in info.shape]
                numbers = numbers.reshape(list_shape(numbers.size, sizes, batches))
            array = convert(numbers, info)
        self.add(name, array, shortened(text))

    def match(self, name: str | None, path: Path) -> dict[str, Array]:
        """The file's arrays by input name."""
        found = read_arrays(path)
        if not isinstance(found, dict):
            return {self.name_for(name, path): found}
        if name is None and found.keys() <= self.inputs.keys():
            return found
        if name is not None and name in found:
            return {name: found[name]}
        if len(found) == 1:  # `np.savez(file, x)` calls it "arr_0"
            return {self.name_for(name, path): found.popitem()[1]}
        wanted = list(self.inputs) if name is None else [name]
        raise FerruleError(f"{path} holds {list(found)}, but the model takes {wanted}")

    def name_for(self, name: str | None, given: Path | str) -> str:
        if name is None and len(self.inputs) != 1:
            raise FerruleError(f"say which of {list(self.inputs)} {given} is, as NAME={given}")
        return next(iter(self.inputs)) if name is None else name

    def add(self, name: str, array: Array, origin: str) -> None:
        if name in self.arrays:
            raise FerruleError(f"{name!r} is given twice")
        if name in self.shaped and array.shape != self.inputs[name].shape:
            raise FerruleError(f"the shape is {list(array.shape)}, but --shape says otherwise")
        self.learn(self.inputs[name], array.shape)
        self.arrays[name], self.origins[name] = array, origin

    def shape(self, name: str) -> tuple[int, ...]:
        """The input's shape, with defaults for the sizes that nothing has settled."""
        declared = self.inputs[name].shape
        if declared is None:
            raise FerruleError(f"its rank is not stated: give --shape {name}=...")
        shape = []
        for axis, dim in enumerate(declared):
            if isinstance(dim, str) and dim not in self.sizes and name not in self.guessed:
                self.guessed.append(name)
            if isinstance(dim, str):
                dim = self.sizes.get(dim, default_size(declared, axis))
            shape.append(dim)
        return limited(tuple(shape))

    def make_up_the_rest(self) -> None:
        random = np.random.default_rng(0)
        for name, info in self.inputs.items():
            if name not in self.arrays:
                with blame(f"input {name!r}"):
                    self.add(name, *made_up(info, self.shape(name), random))

    @contextmanager
    def explained(self) -> Iterator[None]:
        """If the model refuses the arrays, own up to what was guessed."""
        try:
            yield
        except FerruleError as error:
            if not self.guessed:
                raise
            tried = ", ".join(f"{name!r} {list(self.arrays[name].shape)}" for name in self.guessed)
            advice = f"The sizes that vary had defaults: {tried}. Set them with --shape NAME=SIZES."
            raise FerruleError(f"{error}\n{advice}") from error

    def report(self) -> list[dict[str, Any]]:
        return [
            {"name": name, "dtype": str(x.dtype), "shape": x.shape, "values": self.origins[name]}
            for name, x in self.arrays.items()
        ]

    def print(self, title: str) -> None:
        rows = [(n, type_text(x.dtype, x.shape), self.origins[n]) for n, x in self.arrays.items()]
        print_table(title + (" (--shape changes the default sizes)" if self.guessed else ""), rows)


def default_size(shape: tuple[int | str, ...], axis: int) -> int:
    rank, fixed = len(shape), [size for size in shape if isinstance(size, int)]
    is_state = (rank, axis, len(fixed)) == (3, 1, 2) and fixed[0] > 1  # [layers, batch, width]
    if "batch" in str(shape[axis]).lower() or (axis == 0 and rank > 1) or is_state:
        return 1
    return PICTURE_SIZE if rank == 4 else OTHER_SIZE


def limited(shape: tuple[int, ...]) -> tuple[int, ...]:
    if math.prod(max(size, 1) for size in shape) > MOST_ELEMENTS or len(shape) > 32:
        raise FerruleError(f"the shape {list(shape)} is past the limit of 2^28 elements or 32 axes")
    return shape


def made_up(
    info: TensorInfo, shape: tuple[int, ...], random: np.random.Generator
) -> tuple[Array, str]:
    """Values that any model accepts, and a word for them."""
    if info.dtype.kind in "OSU":
        raise FerruleError("it takes text: start after it, with --from")
    if info.dtype.kind not in "biu":
        return np.asarray(random.random(shape, np.float32)).astype(info.dtype), "random"
    if info.dtype.kind != "b" and (info.quantization or info.dtype.itemsize == 1):
        limits = np.iinfo(info.dtype)
        return random.integers(limits.min, limits.max, shape, info.dtype, endpoint=True), "random"
    # Only 0 is sure to be a valid index, but it would blank a mask, and is a poor count.
    value = int(info.dtype.kind == "b" or "mask" in info.name.lower() or shape in ((), (1,)))
    return np.full(shape, value, info.dtype), f"all {value}"
