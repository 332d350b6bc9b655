"""Watching each step of the real compiled program, and judging it on the inputs that it got."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial

import numpy as np

from ferrule.compiler.emit import Probe
from ferrule.compiler.entry import EmittedKernel
from ferrule.compiler.steps import Launch
from ferrule.graph import Array, Scope
from ferrule.graph.primitive import compute
from ferrule.ops.regions import Fused
from ferrule.validate.bounds import bound
from ferrule.validate.distances import distance, relative_error

MOST_TURNS = 1000  # of a step in a loop, for which results are kept to measure inherited error


@dataclass
class Verdict:
    expected: Array
    of_tolerance: float  # at the element where the error takes up the most of it
    fault: str | None


def judge(op: Fused, result: Array, inputs: Sequence[Array]) -> Verdict:
    expected, radius = bound(op.body, inputs)
    errors = distance(result, expected)
    allowed = np.broadcast_to(0.0 if radius is None else radius, errors.shape)
    with np.errstate(all="ignore"):
        shares = np.where((errors == 0) | np.isinf(allowed), 0, errors / allowed)
    fault = None
    if (wrong := shares > 1).any():
        at = np.unravel_index(shares.argmax(), shares.shape)
        fault = (
            f"{wrong.sum()} of {wrong.size} elements are past their tolerance; "
            f"at {list(map(int, at))} it gave {result[at]!s} for {expected[at]!s}, "
            f"where {allowed[at]:.2g} is allowed"
        )
    return Verdict(expected, float(shares.max(initial=0)), fault)


@dataclass
class JudgedStep:
    """In a loop, its figures are the worst of all turns."""

    number: int  # from 1, as in `ferrule inspect`
    launch: Launch
    launches: int = 0
    own: float = 0.0
    of_tolerance: float = 0.0
    inherited: float = 0.0
    fault: str | None = None
    expected: deque[Array] = field(default_factory=deque)  # from its own inputs, turn by turn

    @property
    def name(self) -> str:
        return self.launch.op.name or "copy"


Action = Callable[..., None]  # takes a step, its result and its inputs


class Watch(Probe):
    def __init__(self) -> None:
        self.steps: list[JudgedStep] = []
        self.first_wrong: JudgedStep | None = None
        self.evidence: list[Array] = []  # that step's inputs
        self._actions: Sequence[Action] = ()

    def attach(self, compiled: dict[Launch, EmittedKernel], scope: Scope) -> None:
        self.scope = scope
        self.steps = [JudgedStep(number, launch) for number, launch in enumerate(compiled, 1)]
        for step, kernel in zip(self.steps, compiled.values(), strict=True):
            kernel.watcher = partial(self._see, step)

    def run(self, call: Callable[[], list[Array]], *actions: Action) -> list[Array]:
        self._actions = actions
        return call()

    def _see(self, step: JudgedStep, symbols: list[str], *arrays: Array) -> None:
        """The reference kernels read sizes from the symbols' examples, so those are set first."""
        *tensors, numbers = arrays
        with self.scope.evaluating():
            self.scope.examples.update(zip(symbols, numbers.tolist(), strict=True))
            for action in self._actions:
                action(step, *tensors)

    def measure(self, step: JudgedStep, result: Array, *inputs: Array) -> None:
        """Measure the step's own error."""
        verdict = judge(step.launch.op, result, inputs)
        step.launches += 1
        step.own = max(step.own, relative_error(result, verdict.expected))
        step.of_tolerance = max(step.of_tolerance, verdict.of_tolerance)
        step.fault = step.fault or verdict.fault
        if len(step.expected) < MOST_TURNS:
            step.expected.append(verdict.expected.copy())
        if step.fault and not self.first_wrong:
            self.first_wrong, self.evidence = step, [x.copy() for x in inputs]


def overwrite(step: JudgedStep, result: Array, *inputs: Array) -> None:
    """Make this an all-reference run. What the step should have given before, it had inherited."""
    (result[...],) = compute(step.launch.op, *inputs)
    if step.expected:
        step.inherited = max(step.inherited, relative_error(step.expected.popleft(), result))
