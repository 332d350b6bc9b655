"""The table from each primitive to the function that selects its kernel."""

from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from ferrule.codegen import Target
from ferrule.graph import Constant, Node, Op, Value

Emit = TypeVar("Emit", bound=Callable[..., None])


@dataclass(frozen=True)
class Algorithm:
    """The kernel chosen for a fused node, with its packed weights and the input layouts it needs.

    `emit` gets the kernel, the epilogue, the primitive, its inputs and then `choices`. It reads no
    constant's contents, so layers with equal choices and shapes share their code.
    """

    emit: Callable[..., None]
    choices: tuple[Hashable, ...] = ()
    packed: Mapping[str, Constant] = field(default_factory=dict)  # for `Kernel.packed`
    contiguous: tuple[Value, ...] = ()  # inputs whose last axis must have a stride of 1
    dense_pixels: tuple[Value, ...] = ()  # inputs with no gap between neighbouring pixels or rows
    overread: tuple[Value, ...] = ()  # inputs that are read up to 3 bytes past their end


Selector = Callable[[Node, Target], Algorithm]
SELECTORS: dict[type[Op], Selector] = {}


def selector(primitive: type[Op]) -> Callable[[Selector], Selector]:
    """Register the function that chooses among a primitive's algorithms."""

    def register(select: Selector) -> Selector:
        SELECTORS[primitive] = select
        return select

    return register


def kernel(primitive: type[Op]) -> Callable[[Emit], Emit]:
    """Register a primitive's only algorithm, which takes inputs of any strides."""

    def register(emit: Emit) -> Emit:
        SELECTORS[primitive] = lambda node, target: Algorithm(emit)
        return emit

    return register
