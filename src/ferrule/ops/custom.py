"""A user's own primitive."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ferrule.errors import FerruleError
from ferrule.graph import Array, Op, Type, Value, hint
from ferrule.ops.checks import expect


@dataclass(frozen=True, eq=False)
class Custom(Op):
    label: str = field(repr=False)
    result: Type = field(repr=False)
    reference: Callable[..., Any] = field(repr=False)
    kernel: Callable[..., None] | None = field(repr=False)  # with none, the reference is the step

    @property
    def name(self) -> str:
        return self.label if self.kernel else f"numpy:{self.label}"

    def infer(self, *inputs: Value) -> Type:
        return self.result

    def evaluate(self, *inputs: Array) -> Array:
        return self.compute(inputs, tuple(map(hint, self.result.shape)))

    def compute(self, inputs: tuple[Array, ...], shape: tuple[int, ...]) -> Array:
        """The function gets copies, which it may change or keep."""
        try:
            y = np.array(self.reference(*map(np.array, inputs)))
        except Exception as error:
            raise FerruleError(f"{self.label} raised {error!r}") from error
        got, wanted = Type(y.dtype, y.shape), Type(self.result.dtype, shape)
        expect(got == wanted, f"{self.label} gave {got}, but its `result` says {wanted}")
        return y
