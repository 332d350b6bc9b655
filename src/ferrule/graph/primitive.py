"""`Op`, the record of a primitive: all that passes and tools need to know of it."""

from __future__ import annotations

from collections.abc import Sequence
from enum import Enum, auto
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from ferrule.graph.dims import Dim
from ferrule.graph.types import Array, Type

if TYPE_CHECKING:
    from ferrule.graph.values import Node, Value

APPROXIMATION = 8  # the error of a function such as exp, in epsilons: see docs/accuracy.md


class Fusion(Enum):
    """How a primitive's nodes join others in a kernel."""

    POINTWISE = auto()  # joins any kernel
    ROW = auto()  # reduces along `axes`, in one kernel with like reductions and pointwise nodes
    ANCHOR = auto()  # has a kernel of its own, whose epilogue is the pointwise nodes after it
    NONE = auto()  # has no fused kernel: the compiler turns it into views or control flow


class Halves(Enum):
    """What a primitive does with float16 inputs. See `ferrule.ops.halves`."""

    WIDENS = auto()  # computes in float32
    MOVES = auto()  # only picks elements, so needs no float32 of its own
    KEEPS = auto()  # takes real float16 inputs


class Op:
    """A primitive. Subclasses are frozen dataclasses whose fields are its attributes.

    Each defines `infer` and `evaluate`, and overrides whichever other defaults do not suit it.
    """

    fusion: ClassVar[Fusion] = Fusion.ANCHOR
    can_fail: ClassVar[bool] = False  # whether some input values are a run-time error
    # Whether folding is always lazy, so that passes still see the node.
    keeps_recipe: ClassVar[bool] = False

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    def infer(self, *inputs: Any) -> Type | list[Type]:
        """Check the input values and give the result's type, or each result's."""
        raise NotImplementedError

    def evaluate(self, *inputs: Any) -> Array | list[Array]:
        """The reference kernel: what this primitive means, in NumPy. It never writes to inputs."""
        raise NotImplementedError

    def simplify(self, *inputs: Any) -> Value | None:
        """An exactly equal value that needs no such node, if there is one."""
        return None

    def expand(self, *inputs: Any) -> Value | None:
        """The same in simpler primitives, for whatever lacks this one, such as ONNX."""
        return None

    def transposed(self, perm: Sequence[int]) -> Op | None:
        """The `other` for which self(transpose(x, perm)) == transpose(other(x), perm)."""
        return None

    def for_entry(self, node: Node, axis: int) -> tuple[Op, Sequence[int | None]] | None:
        """What gives one entry of the result's `axis`, from that entry of an axis of each input.

        None among the axes stands for an input that is read whole.
        """
        return None

    def followed_by(self, op: Op, inputs: Sequence[Value], others: Sequence[Value]) -> Value | None:
        """op(self(*inputs), *others), spelled with this primitive last."""
        return None

    @property
    def folds(self) -> bool:
        """Whether constant inputs make it a constant."""
        return True

    @property
    def folds_sizes(self) -> bool:
        """Whether `evaluate` also works on object arrays of dimensions."""
        return False

    @property
    def halves(self) -> Halves:
        return Halves.WIDENS

    @property
    def takes_epilogue(self) -> bool:
        return self.fusion is Fusion.ANCHOR

    @property
    def rounds(self) -> bool:
        """Whether a float result may be inexact."""
        return self.halves is Halves.WIDENS

    def error(self, inputs: Sequence[Array], size: Array) -> Array:
        """The error bound of each result, in machine epsilons. `size` is the result's magnitude."""
        return APPROXIMATION * size

    def operations(self, node: Node) -> Dim:
        """Its cost in arithmetic operations, whichever algorithm its kernel uses."""
        return node.outputs[0].size if self.halves is Halves.WIDENS else 0


def compute(op: Op, *arrays: Array) -> list[Array]:
    """Run a reference kernel. Overflow and NaN are results here, as they are in machine code."""
    with np.errstate(all="ignore"):
        results = op.evaluate(*arrays)
    return list(map(np.asarray, results if isinstance(results, list) else [results]))
