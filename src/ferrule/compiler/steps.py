"""What a program does: steps on views of memory."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from ferrule.compiler.views import View
from ferrule.graph import Dim
from ferrule.kernels import Algorithm
from ferrule.ops.regions import Fused


@dataclass(eq=False)
class Launch:
    """Run the kernel of `op`, on these views and on the weights that its algorithm has packed."""

    op: Fused
    algorithm: Algorithm
    inputs: list[View]
    output: View
    sources: tuple[str, ...]


@dataclass(eq=False)
class Fill:
    """Write dimensions into a dense tensor."""

    dims: list[Dim]
    output: View


@dataclass(eq=False)
class Read:
    """Give symbols the values in a list of int64."""

    symbols: tuple[str, ...]
    numbers: View


@dataclass(eq=False)
class Nested:
    bodies: list[list[Step]]


@dataclass(eq=False)
class Loop(Nested):
    counter: str  # the symbol that views inside the loop depend on
    count: Dim


@dataclass(eq=False)
class Repeat(Nested):
    """Run the body for as long as `flag` is true."""

    flag: View


@dataclass(eq=False)
class Branch(Nested):
    """Run the first body if `flag` is true, and the second if not."""

    flag: View


Step = Launch | Fill | Read | Loop | Repeat | Branch


def flatten(steps: Sequence[Step]) -> Iterator[Step]:
    for step in steps:
        yield step
        for body in step.bodies if isinstance(step, Nested) else ():
            yield from flatten(body)


def views_of(step: Step) -> list[View]:
    """What the step itself reads or writes."""
    if isinstance(step, Launch):
        return [step.output, *step.inputs]
    if isinstance(step, Fill):
        return [step.output]
    if isinstance(step, Read):
        return [step.numbers]
    return [] if isinstance(step, Loop) else [step.flag]
