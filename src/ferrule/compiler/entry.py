"""The one function that runs all of a program's steps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ferrule.codegen import (
    Function,
    Index,
    Pointer,
    Target,
    Variable,
    Vec,
    maximum,
    minimum,
    select,
)
from ferrule.codegen.memory import CACHE_LINE
from ferrule.codegen.python import Strided, call_python, handle_signals
from ferrule.compiler import arena
from ferrule.compiler.schedule import Fill, Launch, Loop, Repeat, Step, views_of
from ferrule.compiler.views import Buffer, View
from ferrule.graph import Dim, Sym
from ferrule.graph.dims import evaluate, formula_of
from ferrule.kernels.kernel import PARAMETERS
from ferrule.runtime import Slot

WORTH_SHARING = 2500  # vector instructions a thread: less is over before helpers can join in
CROWD = 8  # more threads than this are no slower to gather
MOST_SHARED_TASKS = 2**31 - 1
SIGNAL_TICKS = 1 << 26  # how often a loop looks for Ctrl-C: tens of milliseconds or more


@dataclass
class Compiled:
    """What the entry point needs to know about a launch."""

    name: str
    arguments: list[View | Sym]
    tasks: Dim
    work: Dim
    scratch_bytes: Dim
    errors: list[str]
    timer: int | None = None  # the address of a `Probe`'s record for it
    watcher: Callable[..., None] | None = None  # sees its result and inputs after each run
    callbacks: Sequence[object] = ()


class Entry(Function):
    """The program's entry point, as `ferrule.runtime.program` describes it."""

    def __init__(
        self,
        target: Target,
        tensors: int,
        segments: list[str],
        symbols: list[str],
        weights: dict[Buffer, tuple[str, int]],
    ) -> None:
        super().__init__(target, 1)
        self.frame = Pointer.at(self.parameters[0], np.int64)
        rest = self.frame + (Slot.TENSORS + tensors)
        bases = {name: rest[i] for i, name in enumerate(segments)}
        self.sizes: dict[str, Index] = {s: rest[len(segments) + i] for i, s in enumerate(symbols)}
        self.starts: dict[Buffer, tuple[Vec, Index]] = {  # a base address and an offset from it
            buffer: (bases[segment], offset) for buffer, (segment, offset) in weights.items()
        }
        self.errors: list[str] = []
        self.is_parallel = False

    def write(self, steps: Sequence[Step], compiled: dict[Launch, Compiled]) -> None:
        workspace = self.frame[Slot.WORKSPACE]
        offsets, size = arena.lay_out(steps, self._size)
        self.starts |= {buffer: (workspace, offset) for buffer, offset in offsets.items()}
        self.scratch = workspace + size
        self.scratch_stride: Index = CACHE_LINE
        for need in {
            formula_of(c.scratch_bytes): c.scratch_bytes for c in compiled.values()
        }.values():
            self.scratch_stride = maximum(self.scratch_stride, self._size(need))
        alone = self.scratch_stride + size
        self.workspace_bytes = alone if isinstance(alone, int) else None
        needed = self.frame[Slot.THREADS] * self.scratch_stride + size
        self.return_if(self.frame[Slot.CAPACITY] < needed, -needed)

        most = max((len(c.arguments) for c in compiled.values()), default=0)
        self.arguments = self.stack(np.int64, most)
        self.last_look = Variable(self.index(0))
        self._steps(steps, compiled)

    def _steps(self, steps: Sequence[Step], compiled: dict[Launch, Compiled]) -> None:
        for step in steps:
            if isinstance(step, Launch):
                self._launch(compiled[step])
                if watcher := compiled[step].watcher:
                    call_python(self, watcher, [self._strided(view) for view in views_of(step)])
            elif isinstance(step, Fill):
                output = Pointer.at(self._address(step.output), step.output.dtype)
                for i, dim in enumerate(step.dims):
                    output[i] = self.index(self._size(dim)).to(output.dtype)
            elif isinstance(step, Loop):
                for counter in self.loop(self._size(step.count)):
                    self.sizes[step.counter] = counter
                    self._steps(step.bodies[0], compiled)
                    self._between_turns()
            elif isinstance(step, Repeat):
                with self.when(self._flag(step.flag)), self.repeat() as again:
                    self._steps(step.bodies[0], compiled)
                    self._between_turns()
                    again.value = self._flag(step.flag)
            else:
                for taken in self.branches(self._flag(step.flag)):
                    self._steps(step.bodies[0 if taken else 1], compiled)

    def _between_turns(self) -> None:
        """Looking takes the GIL, so a short call never does."""
        if self.target.is_standalone:
            return
        now, last = self.clock(), self.last_look
        last.value = select(last.value.equals(0), now, last.value)
        with self.when(abs(now - last.value) > SIGNAL_TICKS):
            handle_signals(self)
            last.value = self.clock()

    def _strided(self, view: View) -> Strided:
        shape, strides = ([*map(self._size, n)] for n in (view.layout.shape, view.layout.strides))
        return Strided(self._address(view), view.dtype, shape, strides)

    def _flag(self, view: View) -> Vec:
        return Pointer.at(self._address(view), view.dtype)[0]

    def _launch(self, kernel: Compiled) -> None:
        for i, argument in enumerate(kernel.arguments):
            self.arguments[i] = (
                self._address(argument) if isinstance(argument, View) else self._size(argument)
            )
        code, arguments = self.address_of(kernel.name, PARAMETERS), self.arguments.address
        tasks, status = self._size(kernel.tasks), Variable(self.index(0))

        work, can_share = self._size(kernel.work), (tasks > 1) & (tasks < MOST_SHARED_TASKS)
        worth = not self.target.is_standalone and can_share & (work >= 2 * WORTH_SHARING)
        self.is_parallel |= worth is not False
        pool, start = self.frame[Slot.POOL], self.clock() if kernel.timer else None
        if worth is not False:
            least = minimum(self.frame[Slot.THREADS], CROWD) * WORTH_SHARING
            worth = pool.to(bool) & worth & (least <= work)
        for shared in self.branches(worth):
            if shared:
                job = code, arguments, self.scratch, self.scratch_stride, tasks
                status.value = self.call(self.frame[Slot.DISPATCH], pool, *job)
            else:
                Pointer.at(self.scratch, np.int64)[0] = -1  # see `Kernel.once`
                status.value = self.call(code, arguments, self.scratch, 0, tasks)
        if kernel.timer and start is not None:
            record = Pointer.at(self.index(kernel.timer), np.int64)
            record[0] = select(record[2].equals(0), start, record[0])
            record[1] += self.clock() - start
            record[2] += 1
        if kernel.errors or kernel.callbacks:
            self.return_if(status.value.to(bool), status.value + len(self.errors))
            self.errors += kernel.errors

    def _size(self, dim: Dim) -> Index:
        size: Index = evaluate(formula_of(dim), self.sizes)
        return size

    def _address(self, view: View) -> Vec:
        slot = view.buffer.slot
        base, start = (
            self.starts[view.buffer] if slot is None else (self.frame[Slot.TENSORS + slot], 0)
        )
        return base + start + self._size(view.offset * view.dtype.itemsize)
