"""A user's own primitive."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ferrule.errors import FerruleError, blame
from ferrule.graph import Array, Halves, Op, Type, Value, hint
from ferrule.ops.checks import expect

ERROR = 64  # epsilons of the largest result


@dataclass(frozen=True, eq=False)
class Custom(Op):
    label: str = field(repr=False)
    result: Type = field(repr=False)
    reference: Callable[..., Any] = field(repr=False)
    kernel: Callable[..., None] | None = field(repr=False)  # if None, programs call `reference`

    folds = False  # a stored program must not hold what a user's function once gave
    halves, rounds, can_fail = Halves.KEEPS, True, True

    @property
    def name(self) -> str:
        return self.label if self.kernel else f"numpy:{self.label}"

    def infer(self, *inputs: Value) -> Type:
        return self.result

    def evaluate(self, *inputs: Array) -> Array:
        result = Type(self.result.dtype, tuple(map(hint, self.result.shape)))
        return _computed(self.label, self.reference, inputs, result)

    @property
    def takes_epilogue(self) -> bool:
        return self.kernel is not None

    def error(self, inputs: Sequence[Array], size: Array) -> Array:
        return np.asarray(ERROR * np.max(size, initial=0, where=np.isfinite(size)))


@dataclass(frozen=True)
class NumpyStep:
    """What a program calls back, for a `Custom` with no kernel."""

    place: str
    label: str
    function: Callable[..., Any]

    def __call__(self, result: Array, *inputs: Array) -> None:
        with blame(self.place), np.errstate(all="ignore"):
            wanted = Type(result.dtype, result.shape)
            result[...] = _computed(self.label, self.function, inputs, wanted)


def _computed(
    label: str, function: Callable[..., Any], inputs: tuple[Array, ...], wanted: Type
) -> Array:
    """The function gets copies, which it may change or keep."""
    try:
        y = np.array(function(*map(np.array, inputs)))
    except Exception as error:
        raise FerruleError(f"{label} raised {error!r}") from error
    got = Type(y.dtype, y.shape)
    expect(got == wanted, f"{label} gave {got}, but its `result` says {wanted}")
    return y
