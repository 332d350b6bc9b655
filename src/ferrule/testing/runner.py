"""Cases, and running their examples in a child process, which a faulty kernel may crash."""

from __future__ import annotations

import faulthandler
import multiprocessing
import signal
import traceback
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field

import numpy as np

from ferrule.codegen import Target
from ferrule.compiler import compile_graph
from ferrule.errors import FerruleError
from ferrule.graph import Graph
from ferrule.system import CAN_FORK
from ferrule.testing.judge import judge
from ferrule.testing.trial import Builder, build

TARGETS = [name for name in ("host", "x86-64", "x86-64-v3") if Target.named(name).runs_here]
PATIENCE = 300  # seconds for one example, which takes a fraction of one


@dataclass
class Outcome:
    name: str
    passed: int = 0  # examples
    # For each type of output, the most that an example allowed, in units of that type's epsilon.
    tolerances: dict[str, float] = field(default_factory=dict)
    fault: str | None = None
    example: str = ""  # the one at fault: its seed, its target and its graph


@dataclass(frozen=True)
class Case:
    name: str
    build: Builder
    examples: int
    setting: Callable[[], AbstractContextManager[object]] = nullcontext  # entered around them all

    def verify(self, effort: float = 1, target: str | None = None) -> None:
        """Raise `AssertionError` if an example fails. With no `target`, they take turns."""
        if (outcome := self.run(effort, target)).fault:
            raise AssertionError(f"{self.name}: {outcome.fault}\n{outcome.example}")

    def run(self, effort: float = 1, target: str | None = None, seed: int = 0) -> Outcome:
        """Judge `effort` times the examples, from this seed on, and stop at the first fault."""
        if not Target.named(target).runs_here:
            raise FerruleError(f"this CPU cannot run code for the target {target!r}")
        seeds = range(seed, seed + max(round(self.examples * effort), 1))
        for name in (
            [target] if target else TARGETS
        ):  # the runtime is compiled once for all children
            compile_graph(Graph((), ()), Target.named(name))
        if CAN_FORK:
            return self._in_child(seeds, target)
        return self._judge_all(seeds, target, lambda _: None)  # so a crash ends this process

    def _in_child(self, seeds: range, target: str | None) -> Outcome:
        def work() -> None:
            faulthandler.disable()
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends this process
            writer.send(self._judge_all(seeds, target, writer.send))

        context = multiprocessing.get_context("fork")  # a case is a closure, which cannot be sent
        reader, writer = context.Pipe(duplex=False)
        child = context.Process(target=work)
        child.start()
        writer.close()
        outcome = Outcome(self.name)
        try:
            while reader.poll(PATIENCE):
                outcome = reader.recv()
            outcome.fault = f"it did not finish in {PATIENCE} seconds"
        except EOFError:
            child.join()
            if not outcome.fault and outcome.passed < len(seeds):
                outcome.fault = _death(child.exitcode or 0)
        finally:
            child.kill()
            child.join()
            reader.close()
        return outcome

    def _judge_all(
        self, seeds: range, target: str | None, tell: Callable[[Outcome], None]
    ) -> Outcome:
        """It tells of each example before running it, in case that never ends."""
        outcome = Outcome(self.name)
        try:
            with self.setting():
                for number in seeds:
                    cpu = target or TARGETS[number % len(TARGETS)]
                    outcome.example = f"seed {number}, target {cpu}"
                    trial, graph = build(self.build, seed := f"{self.name} {number}")
                    outcome.example += f":\n{graph}"
                    for dtype in {y.dtype for y in graph.outputs}:
                        allowed = (
                            trial.rtol / float(np.finfo(dtype).eps) if dtype.kind == "f" else 0
                        )
                        most = max(outcome.tolerances.get(dtype.name, 0), allowed)
                        outcome.tolerances[dtype.name] = most
                    tell(outcome)
                    judge(self.build, seed, Target.named(cpu))
                    outcome.passed += 1
            outcome.example = ""
        except Exception as error:
            is_told = isinstance(error, AssertionError | FerruleError) and str(error)
            outcome.fault = str(error) if is_told else traceback.format_exc().strip()
        return outcome


def _death(status: int) -> str:
    if -status in (signal.SIGSEGV, signal.SIGBUS):
        return f"it crashed with {signal.Signals(-status).name}: it reached outside its buffers"
    return f"it crashed: {signal.strsignal(-status) if status < 0 else f'exit status {status}'}"


CASES: list[Case] = []


def case(examples: int = 100) -> Callable[[Builder], Case]:
    """Make a case of a function that takes a `Trial` and gives a list of outputs.

    `ferrule selftest` knows it by the function's name.
    """
    if not isinstance(examples, int) or examples < 1:
        raise FerruleError(f"`case` takes a number of examples, not {examples!r}")

    def register(function: Builder) -> Case:
        CASES.append(Case(function.__name__, function, examples))
        return CASES[-1]

    return register
