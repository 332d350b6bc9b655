"""The one function that runs all of a program's steps."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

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
from ferrule.codegen.python import Callback, Strided, call_python, handle_signals
from ferrule.compiler import arena
from ferrule.compiler.steps import (
    Branch,
    Fill,
    Launch,
    Loop,
    Nested,
    Read,
    Repeat,
    Step,
    flatten,
    views_of,
)
from ferrule.compiler.views import Buffer, View
from ferrule.graph import Dim, Scope, Sym, typical
from ferrule.graph.dims import formula_of
from ferrule.graph.formulas import ROOM, Formula, Guard, evaluate, holds, symbols_of
from ferrule.kernels.kernel import PARAMETERS
from ferrule.runtime.program import Extra, Slot, Status, Weights

WORTH_SHARING = 2500  # vector instructions a thread: less is over before helpers can join in
CROWD = 8  # more threads than this are no slower to gather
MOST_SHARED_TASKS = 2**31 - 1
HEAVY_STEP = 20_000  # vector instructions, beside which those that launch a kernel do not count
MOST_OPTIMIZED = 150  # launches. LLVM's time grows faster than their number.
SIGNAL_TICKS = 1 << 26  # how often a loop looks for Ctrl-C: tens of milliseconds or more


@dataclass
class EmittedKernel:
    """What the entry point needs to know about a launch."""

    name: str
    arguments: list[View | Sym | Callback]
    tasks: Dim
    work: Dim
    scratch_bytes: Dim
    errors: list[str]
    timer: int | None = None  # the address of a `Probe`'s record for it
    # After each run, this gets its symbols' names, its result, its inputs and the symbols' values.
    watcher: Callable[..., None] | None = None


class Top(NamedTuple):
    """The end of the workspace: the bytes that buffers take, and then each thread's scratch."""

    used: Index
    scratch_stride: Index


class Entry(Function):
    """A stage's entry point, as `ferrule.runtime.program` describes it."""

    def __init__(
        self, target: Target, tensors: int, scope: Scope, weights: dict[Buffer, tuple[str, int]]
    ) -> None:
        super().__init__(target, 1)
        with self.at_entry():
            self.frame = Pointer.at(self.parameters[0], np.int64, frozen=True)
        self.tensors, self.scope, self.weights = tensors, scope, weights
        self.extras: dict[Extra, Vec] = {}
        self.sizes: dict[str, Index] = {}  # the symbols that get their values here
        self.unknown, self.inner_guards = set(scope.inner), scope.inner_guards()
        self.computed: dict[Formula, Vec] = {}  # at the start, from the frame's symbols alone
        self.offsets: dict[Buffer, Index] = {}
        self.top = Top(0, CACHE_LINE)
        self.errors: list[str] = []
        self.is_parallel = self.has_reads = False

    def write(
        self, steps: Sequence[Step], kernels: dict[Launch, EmittedKernel], guards: Sequence[Guard]
    ) -> None:
        """`guards` say what room the stage's loops need at least."""
        self.kernels = {step: kernels[step] for step in flatten(steps) if isinstance(step, Launch)}
        self.is_hot = self._is_hot()
        self._allocate(steps)
        alone = self.top.used + self.top.scratch_stride
        self.workspace_bytes = alone if isinstance(alone, int) else None
        self._check(guards)
        most = max((len(kernel.arguments) for kernel in self.kernels.values()), default=0)
        self.arguments = self.stack(np.int64, most)
        self.last_look = Variable(self.index(0))
        self._steps(steps)

    def _is_hot(self) -> bool:
        """Optimising a long entry point takes seconds, to save microseconds of a long call."""
        work = sum(typical(kernel.work) for kernel in self.kernels.values())
        is_light = work < HEAVY_STEP * len(self.kernels)
        return self.target.is_standalone or (is_light and len(self.kernels) <= MOST_OPTIMIZED)

    def _allocate(self, steps: Sequence[Step]) -> None:
        """Place the buffers whose sizes have become known, above those that have places."""

        def is_known(dim: Dim) -> bool:
            return self.unknown.isdisjoint(symbols_of(formula_of(dim)))

        offsets, size = arena.lay_out(
            steps, self._size, lambda buffer: buffer not in self.offsets and is_known(buffer.bytes)
        )
        self.offsets |= {buffer: self.top.used + offset for buffer, offset in offsets.items()}
        needs = (self.kernels[s].scratch_bytes for s in flatten(steps) if isinstance(s, Launch))
        stride = self.top.scratch_stride
        for need in {formula_of(need): need for need in needs if is_known(need)}.values():
            stride = maximum(stride, self._size(need))
        self.top = Top(self.top.used + size, stride)
        needed = self.frame[Slot.THREADS] * stride + self.top.used
        self.return_if(self.frame[Slot.CAPACITY] < needed, -needed)

    def _steps(self, steps: Sequence[Step]) -> None:
        outside = self.top
        for i, step in enumerate(steps):
            if isinstance(step, Launch):
                self._launch(step)
            elif isinstance(step, Fill):
                output = Pointer.at(self._address(step.output), step.output.dtype)
                for j, dim in enumerate(step.dims):
                    output[j] = self.index(self._size(dim)).to(output.dtype)
            elif isinstance(step, Read):
                self._read(step)
                self._allocate(steps[i:])
            else:
                self._nested(step)
        self.top = outside

    def _nested(self, step: Nested) -> None:
        if isinstance(step, Loop):
            for counter in self.loop(self._size(step.count)):
                self.sizes[step.counter] = counter
                self._steps(step.bodies[0])
                self._between_iterations()
        elif isinstance(step, Repeat):
            with self.when(self._flag(step.flag)), self.repeat() as again:
                self._steps(step.bodies[0])
                self._between_iterations()
                again.value = self._flag(step.flag)
        else:
            assert isinstance(step, Branch)
            for taken in self.branches(self._flag(step.flag)):
                self._steps(step.bodies[0 if taken else 1])

    def _read(self, step: Read) -> None:
        self.has_reads, numbers = True, Pointer.at(self._address(step.numbers), np.int64)
        for i, name in enumerate(step.symbols):
            self.sizes[name] = size = numbers[i * self._size(step.numbers.layout.strides[0])]
            self.return_if(size < 0, int(Status.IRREGULAR))
        self.unknown.difference_update(step.symbols)
        self._check([guard for name in step.symbols for guard in self.inner_guards[name]])

    def _check(self, guards: Sequence[Guard]) -> None:
        """Short ones first: that a divisor is not zero must be known before it divides."""
        ample = self.scope.examples | {ROOM: 1 << 62}
        for guard in sorted(guards, key=lambda guard: len(repr(guard[1]))):
            relation, formula, answer = guard
            is_on_room = ROOM in symbols_of(formula)
            if is_on_room and not holds(guard, ample):  # memory runs out before such a limit
                continue
            difference = self.index(self._size(self.scope.sym(formula)))
            outcome = difference.equals(0) if relation == "==" else difference < 0
            status = Status.OUTGROWN if is_on_room else Status.IRREGULAR
            self.return_if(~outcome if answer else outcome, int(status))

    def _between_iterations(self) -> None:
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

    def _launch(self, launch: Launch) -> None:
        kernel = self.kernels[launch]
        for i, argument in enumerate(kernel.arguments):
            self.arguments[i] = self._argument(argument)
        code, arguments = self.address_of(kernel.name, PARAMETERS), self.arguments.address
        tasks, status = self._size(kernel.tasks), Variable(self.index(0))
        tasks = select(self._size(launch.output.type.size) > 0, tasks, 0)
        scratch = self.frame[Slot.WORKSPACE] + self.top.used

        work, can_share = self._size(kernel.work), (tasks > 1) & (tasks < MOST_SHARED_TASKS)
        worth = not self.target.is_standalone and can_share & (work >= 2 * WORTH_SHARING)
        self.is_parallel |= worth is not False
        pool, start = self.frame[Slot.POOL], self.clock() if kernel.timer else None
        if worth is not False:
            least = minimum(self.frame[Slot.THREADS], CROWD) * WORTH_SHARING
            worth = pool.to(bool) & worth & (least <= work)
        for shared in self.branches(worth):
            if shared:
                job = code, arguments, scratch, self.top.scratch_stride, tasks
                status.value = self.call(self.frame[Slot.DISPATCH], pool, *job)
            else:
                Pointer.at(scratch, np.int64)[0] = -1  # see `Kernel.once`
                status.value = self.call(code, arguments, scratch, 0, tasks)
        if kernel.timer and start is not None:
            record = Pointer.at(self.index(kernel.timer), np.int64)
            record[0] = select(record[2].equals(0), start, record[0])
            record[1] += self.clock() - start
            record[2] += 1
        if kernel.errors or any(isinstance(argument, Callback) for argument in kernel.arguments):
            self.return_if(status.value.to(bool), status.value + len(self.errors))
            self.errors += kernel.errors
        if kernel.watcher:
            self._report(launch, kernel.watcher)

    def _report(self, launch: Launch, watcher: Callable[..., None]) -> None:
        dims = [dim for view in views_of(launch) for dim in view.layout.shape]
        dims += [dim for dim in self.kernels[launch].arguments if isinstance(dim, Sym)]
        names = sorted({name for dim in dims for name in symbols_of(formula_of(dim))})
        numbers = self.stack(np.int64, len(names))
        for i, name in enumerate(names):
            numbers[i] = self.index(self._symbol(name))
        tensors = [self._strided(view) for view in views_of(launch)]
        tensors.append(Strided(numbers.address, numbers.dtype, [len(names)], [1]))
        call_python(self, self._extra, partial(watcher, names), tensors)

    def _argument(self, argument: View | Sym | Callback) -> Index:
        if isinstance(argument, View):
            return self._address(argument)
        return self._size(argument) if isinstance(argument, Sym) else self._extra(argument)

    def _extra(self, extra: Extra) -> Vec:
        """A slot of the frame, from the first use on."""
        if extra not in self.extras:
            with self.at_entry():
                self.extras[extra] = self.frame[Slot.TENSORS + self.tensors + len(self.extras)]
        return self.extras[extra]

    def _size(self, dim: Dim) -> Index:
        if not isinstance(dim, Sym):
            return int(dim)
        if dim.formula in self.computed:
            return self.computed[dim.formula]
        if self.sizes.keys() & symbols_of(dim.formula):
            return self._evaluate(dim)
        with self.at_entry():
            return self.computed.setdefault(dim.formula, self._evaluate(dim))

    def _evaluate(self, dim: Sym) -> Vec:
        symbols = {name: self._symbol(name) for name in sorted(symbols_of(dim.formula))}
        return self.index(evaluate(dim.formula, symbols))

    def _symbol(self, name: str) -> Index:
        return self.sizes[name] if name in self.sizes else self._extra(name)

    def _address(self, view: View) -> Vec:
        buffer, start = view.buffer, self._size(view.offset * view.dtype.itemsize)
        if buffer.slot is not None:
            return self.frame[Slot.TENSORS + buffer.slot] + start
        if buffer not in self.weights:
            return self.frame[Slot.WORKSPACE] + self.offsets[buffer] + start
        segment, offset = self.weights[buffer]
        return self._extra(Weights(segment)) + offset + start
