"""What a trace does when an importer reads contents that depend on the call.

Integers are *measured*: each becomes a symbol. Outside loops, the program is cut into stages there.
Tracing needs only an example of such a number. Where the true one would take a long run of the
reference kernels, it is a guess; the guards then decide whether the program serves the call.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from ferrule import ops
from ferrule.errors import FerruleError
from ferrule.graph import Array, Dim, Graph, Scope, Value, apply, constant, hint
from ferrule.graph.dims import TYPICAL_SIZE
from ferrule.graph.formulas import ROOM, Guard, symbols_of
from ferrule.graph.values import MOST_ELEMENTS
from ferrule.ops.control import Control
from ferrule.ops.elementwise import Cast, Elementwise
from ferrule.ops.known import Measure, Measured, NeedsValues, inputs_of
from ferrule.ops.movement import Concat
from ferrule.ops.views import Reshape
from ferrule.variants.custom import Rehearsing

MOST_SETTINGS = 16  # a larger integer input is data, rather than a shape or an axis
MOST_MEASURED = 1024  # numbers in one tensor
MOST_EVALUATED = 1 << 18  # the most elements to compute for an example; past that, guess
EXAMPLE_ROOM = 1 << 20
DEEPEST_ARITHMETIC = 16
FARTHEST = MOST_ELEMENTS - 1  # the largest number that is a symbol


@dataclass(frozen=True)
class Policy:
    is_general: bool  # whether measured numbers are symbols, or integers for this call alone
    has_inner: bool  # whether sizes may be measured inside loops, which are otherwise unrolled
    takes_settings: bool  # whether small integer inputs are compiled in, rather than measured


NATIVE = Policy(is_general=True, has_inner=True, takes_settings=False)
UNROLLED = Policy(is_general=True, has_inner=False, takes_settings=False)
REFERENCE = Policy(is_general=False, has_inner=True, takes_settings=True)


class CallTrace(Rehearsing):
    def __init__(
        self,
        policy: Policy,
        scope: Scope,
        examples: dict[Value, Array] | None,
        seen: Sequence[list[int]] = (),
        may_guess: bool = False,
    ) -> None:
        """`examples` has the call's inputs. `seen` overrules the first measurements."""
        super().__init__()
        self.policy, self.scope, self.examples = policy, scope, examples
        self.seen, self.may_guess, self.has_guessed = seen, may_guess, False
        self.measured: list[Measured] = []
        self._symbols: dict[
            Value, Value
        ] = {}  # for each measured tensor, its symbols as a constant
        self._clamped: dict[Value, list[Dim]] = {}  # the same, for those measured as `bounds`

    @property
    def guards_on_inputs(self) -> set[Guard]:
        later = {ROOM, *self.scope.inner, *(name for m in self.measured for name in m.symbols)}
        return {guard for guard in self.scope.guards if later.isdisjoint(symbols_of(guard[1]))}

    def contents(self, x: Value) -> Array:
        inputs = inputs_of(x)
        if x.dtype.kind == "f" or self._are_settings(x) or not (inputs or self._is_outside(x)):
            return super().contents(x)
        ops.expect(self._is_outside(x), "a branch depends on data inside a branch or a loop")
        if x not in self._symbols:
            self._measure([x], guess=None)
        fixed = map(bool if x.dtype == bool else int, ops.dims(self._symbols[x]))
        return np.array(list(fixed), x.dtype).reshape(x.shape)

    def sizes(self, x: Value, most: Dim | None = None) -> list[Dim]:
        guess = TYPICAL_SIZE if most is None else min(TYPICAL_SIZE, hint(most))
        for leaf in (leaf for leaf in self._leaves(x) if leaf in self._clamped):
            if all(-FARTHEST < n < FARTHEST for n in self._clamped[leaf]):
                self._symbols |= _shared_out(self._clamped[leaf], [leaf])
        self._measure_all(list(dict.fromkeys(self._leaves(x))), guess)
        if (lifted := self._lifted(x)).node:  # the arithmetic wraps around
            self._measure_all([x], guess)
            lifted = self._lifted(x)
        return ops.dims(lifted)

    def bounds(self, x: Value) -> list[Dim]:
        """Measure a slice's ends, clamped: a huge "to the end" would otherwise be compiled in."""
        if x in self._clamped:
            return self._clamped[x]
        is_open = self.policy.is_general and not self.policy.takes_settings and not self.bodies
        if not is_open or x.dtype != np.int64 or self._known(x) is not None:
            return self.sizes(x)
        if not _is_arithmetic(x):
            self._clamped[x] = self.sizes(ops.clip(x, -FARTHEST, FARTHEST))
            return self._clamped[x]
        if isinstance(x.op, Reshape) or x.op == Concat(0):
            return [n for part in x.operands for n in self.bounds(part)]
        return self.sizes(x)

    def setting(self, x: Value) -> Value:
        if self.policy.is_general or not self.policy.takes_settings:
            return x
        inputs = (v for v in Graph((), [x]).readers if v.is_input)
        are_small = all(v.name and hint(v.size) <= MOST_MEASURED for v in inputs)
        return constant(super().contents(x)) if are_small and not self.scope.inner else x

    def room(self) -> Dim:
        ops.expect(self.policy.has_inner, "a state changes its shape")
        return self.scope.symbol(ROOM, EXAMPLE_ROOM)

    def _known(self, x: Value) -> Value | None:
        if x.constant or x.sizes is not None:
            return x
        tables = (self._symbols, *(body.symbols for body in self.bodies))
        return next((table[x] for table in tables if x in table), None)

    def _leaves(self, x: Value, depth: int = 0) -> Iterator[Value]:
        """What to measure. Arithmetic stays in the formulas, so `(t + 4) - t` is known to be 4."""
        if self._known(x) is None:
            if depth < DEEPEST_ARITHMETIC and _is_arithmetic(x):
                yield from (y for operand in x.operands for y in self._leaves(operand, depth + 1))
            else:
                yield x

    def _lifted(self, x: Value) -> Value:
        if (known := self._known(x)) is not None:
            return known
        assert x.op
        return apply(x.op, *map(self._lifted, x.operands))

    def _is_outside(self, x: Value) -> bool:
        """Whether `x` is computed before any branch or loop that is being traced."""
        if not self.bodies:
            return True
        return x.node.serial < self.bodies[0].start if x.node else bool(x.name)

    def _are_settings(self, x: Value) -> bool:
        if not self.policy.takes_settings:
            return False
        inputs = [v for v in Graph((), [x]).readers if v.is_input]
        are_small = all(v.dtype.kind != "f" and hint(v.size) <= MOST_SETTINGS for v in inputs)
        return bool(inputs) and all(v.name for v in inputs) and (are_small or x.is_input)

    def _measure_all(self, xs: Sequence[Value], guess: int) -> None:
        for x in xs:
            if self._are_settings(x):
                raise NeedsValues([value.name for value in inputs_of(x)])
            ops.expect(x.size <= MOST_MEASURED, f"a shape depends on {x.size} numbers from data")
        if outside := [x for x in xs if self._is_outside(x)]:
            self._measure(outside, guess)
        if inside := [x for x in xs if not self._is_outside(x)]:
            self._measure_inside(inside)

    def _measure(self, xs: Sequence[Value], guess: int | None) -> None:
        flat, number = _joined(xs), len(self.measured)
        is_seen = number < len(self.seen) and len(self.seen[number]) == flat.size
        numbers = self.seen[number] if is_seen else self._example(flat, guess)
        names = [f"size{number}.{i}" for i in range(len(numbers))]
        signs = [-1 if n < 0 else 1 for n in numbers]
        is_flag = all(x.dtype == bool for x in xs)
        self.measured.append(Measured(flat, names, signs, is_flag, self.counts.issuperset(xs)))
        dims = list(map(self._symbol, names, numbers)) if self.policy.is_general else numbers
        self._symbols |= _shared_out(dims, xs)

    def _symbol(self, name: str, number: int) -> Dim:
        """A measured number as a dimension. Its sign is part of the variant, and so is a -1."""
        size = self.scope.symbol(name, abs(number))
        if not self.policy.takes_settings:
            self.scope.erratic.add(name)
        if size >= MOST_ELEMENTS or (number < 0 and (size == 0 or size == 1)):
            return -1 if number == -1 else int(size) * (-1 if number < 0 else 1)
        return -size if number < 0 else size

    def _example(self, x: Value, guess: int | None) -> list[int]:
        if self.examples is None:
            raise NeedsValues([value.name for value in inputs_of(x)])
        graph = Graph((), [x])
        if guess is not None and self.may_guess and _is_slow(graph, self.examples):
            self.has_guessed = True
            return [guess] * int(x.size)
        with self.scope.evaluating():
            return list(graph.evaluate_into(self.examples)[0].tolist())

    def _measure_inside(self, xs: Sequence[Value]) -> None:
        is_allowed = self.policy.has_inner and any(body.is_loop for body in self.bodies)
        ops.expect(is_allowed, "a shape depends on data inside a branch or a loop")
        scope, body = self.scope, self.bodies[-1]
        numbers = [n for x in xs for n in self._first_iteration(x)]
        ops.expect(min(numbers, default=0) >= 0, "a size inside a loop is negative")
        names = [f"inner{len(scope.inner) + i}.0" for i in range(len(numbers))]
        scope.inner += names
        scope.erratic.update(names)
        symbols = list(map(scope.symbol, names, numbers))
        ops.expect(all(size < MOST_ELEMENTS for size in symbols), "a size is past the limit")
        if names:
            body.measures.append(apply(Measure(tuple(names), scope), _joined(xs)))
        body.symbols |= _shared_out(symbols, xs)

    def _first_iteration(self, x: Value) -> list[int]:
        """`x` on a loop's first iteration; or ones, where that depends on the call's data."""
        firsts = {y: first for body in self.bodies for y, first in body.firsts.items()}
        graph = Graph((), [x])
        sources = [y for y in graph.readers if y.is_input]
        starts = Graph((), [firsts.get(y, y) for y in sources])
        if not any(y.is_input for y in starts.readers) and not _is_slow(graph, {}):
            with self.scope.evaluating():
                try:
                    return list(
                        Graph(sources, [x]).evaluate(starts.evaluate([]))[0].ravel().tolist()
                    )
                except FerruleError:
                    pass  # the loop may run zero times
        return [1] * int(x.size)


def _is_arithmetic(x: Value) -> bool:
    is_linear = isinstance(x.op, Elementwise) and x.op.function in ("add", "sub", "mul", "neg")
    values = (x, *x.operands)
    are_lists = all(isinstance(y.size, int) and y.dtype in (np.int32, np.int64) for y in values)
    return are_lists and (is_linear or isinstance(x.op, Cast | Concat | Reshape))


def _is_slow(graph: Graph, known: dict[Value, Array]) -> bool:
    nodes = graph.unknown_nodes(known)
    has_loops = any(isinstance(node.op, Control) for node in nodes)
    return has_loops or sum(hint(node.outputs[0].size) for node in nodes) > MOST_EVALUATED


def _joined(xs: Sequence[Value]) -> Value:
    return ops.concat([ops.reshape(ops.cast(x, np.int64), [int(x.size)]) for x in xs], 0)


def _shared_out(dims: Sequence[Dim], xs: Sequence[Value]) -> dict[Value, Value]:
    """For each tensor, its part of the dimensions as a constant."""
    parts = np.split(np.array(dims, object), np.cumsum([int(x.size) for x in xs])[:-1])
    return {
        x: constant(part.reshape(x.shape), np.int64 if x.dtype.kind != "i" else x.dtype)
        for x, part in zip(xs, parts, strict=True)
    }
