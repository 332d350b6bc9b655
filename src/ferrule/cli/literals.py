"""Inputs that are typed as numbers."""

import math
import re
from collections.abc import Sequence

import numpy as np

from ferrule.errors import FerruleError, expect
from ferrule.graph import Array

NUMBER = re.compile(r"[-+]?(\d+(\.\d*)?|\.\d+)([eE][-+]?\d+)?")
INTEGER = re.compile(r"[-+]?\d{1,19}|1\d{19}")  # past 64 bits, it can only be meant as a float


def parse_numbers(text: str) -> Array | None:
    """A scalar for `5`, a vector for `1,2,3` or `[1, 2, 3]`, and None for any other text."""
    is_bracketed = text.startswith("[") and text.endswith("]")
    words = [x.strip() for x in (text[1:-1] if is_bracketed else text).removesuffix(",").split(",")]
    if not all(map(NUMBER.fullmatch, words)):
        return None
    numbers = [int(x) if INTEGER.fullmatch(x) else float(x) for x in words]
    return np.array(numbers if is_bracketed or "," in text else numbers[0])


def list_shape(count: int, declared: Sequence[int | str], batches: Sequence[int]) -> list[int]:
    """The shape that `count` numbers fill. The axes in `batches` give way to any other."""
    varying = [axis for axis, size in enumerate(declared) if isinstance(size, str)]
    free = [axis for axis in varying if axis not in batches] or varying[-1:]
    shape = [size if isinstance(size, int) else 1 for size in declared]
    fixed, text = math.prod(shape), ",".join(map(str, declared))
    if count != fixed and (not free or not fixed or count % fixed):
        takes = f"a multiple of {fixed}" if free and fixed else fixed
        raise FerruleError(f"{count} numbers were given, and the shape [{text}] takes {takes}")
    is_clear = len(free) < 2 or count == fixed
    expect(is_clear, f"{count} numbers could fill [{text}] in several ways: give a --shape")
    return [count // fixed if axis in free else size for axis, size in enumerate(shape)]
