"""`Session`: calls of a model, and the state that it keeps between them."""

from __future__ import annotations

import os
from collections.abc import Callable, Container, Hashable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from ferrule.errors import FerruleError, blame
from ferrule.formats.source import DRAWS, TensorInfo
from ferrule.graph import Array
from ferrule.locks import new_lock
from ferrule.runtime import Call, LastStage, Runner, Shortcut
from ferrule.variants.dispatch import MOST_VARIANTS, Variants
from ferrule.variants.network import Network

if TYPE_CHECKING:
    from ferrule.variants.reference import Reference

NEXT_CALL = np.array([0, 1], np.uint64)

Finish = Callable[[Array], Array]


class Session:
    """A state of its own, over a model's weights and code. `Model.session` makes one."""

    def __init__(self, network: Network, engine: Variants | Reference) -> None:
        self.network, self._engine = network, engine
        self._input_names = [info.name for info in network.interface.inputs]
        self._output_names = [info.name for info in network.interface.outputs]
        self._runners: dict[Hashable, Runner] = {}
        self._latest: Runner | None = None
        self._shortcut: Shortcut | None = None
        self._state = list(network.interface.state.values())
        self._finishes = _finishes(network.interface.outputs)
        self._is_random = DRAWS in network.interface.state
        self._turn = new_lock()  # held through any call with state

    def run(self, feeds: Mapping[str, Any]) -> dict[str, Array]:
        """The outputs by name, in the model's order. They are the caller's to keep."""
        try:
            results = None
            if shortcut := self._shortcut:
                results = self._step(shortcut, feeds) if shortcut.state else shortcut(feeds)
            results = results or self._run_checked(feeds)
            for name, finish in self._finishes:
                results[name] = finish(results[name])
            return results
        except FerruleError:
            with blame(self.network.name):
                raise

    def reset(self, names: Container[str] | None = None) -> None:
        """Forget the state that a recurrent model keeps between calls, or these parts of it."""
        with self._turn:
            pairs = zip(self.network.interface.state.items(), self._state, strict=True)
            self._state = [x if names is None or name in names else now for (name, x), now in pairs]

    def give_objects(self) -> None:
        """From now on, strings come as arrays of Python objects. Converting later is far slower."""
        self._finishes = _finishes(self.network.interface.outputs, object)

    def _copied_state(self) -> list[Array]:
        """A shortcut writes over the arrays of earlier states."""
        with self._turn:
            return [x.copy() for x in self._state]

    def _step(self, shortcut: Shortcut, feeds: Mapping[str, Any]) -> dict[str, Array] | None:
        with self._turn:
            if results := shortcut(feeds) if shortcut.state is self._state else None:
                self._state = shortcut.advance()
            return results

    def _run_checked(self, feeds: Mapping[str, Any]) -> dict[str, Array]:
        arrays, state = self.network.interface.check(feeds), self._state
        if not state:
            results = (runner := self._runner(arrays))(arrays)
            self._remember(runner, arrays, feeds)
        elif self._is_random and len(state) == 1:  # a call only takes a number, so calls overlap
            with self._turn:
                arrays, self._state = arrays + self._reseeded(), [self._state[0] + NEXT_CALL]
            results = self._runner(arrays)(arrays)
        else:
            self._runner(arrays + state)  # before taking a turn, since it may compile
            with self._turn:
                if self._is_random:
                    self._state = self._reseeded()
                runner = self._runner(arrays + (state := self._state))
                results = runner(arrays + state)
                self._state = results[len(self._output_names) :]
                if self._is_steady(state, len(arrays)):
                    self._remember(runner, arrays, feeds)
        return dict(zip(self._output_names, results, strict=False))

    def _is_steady(self, before: list[Array], inputs: int) -> bool:
        """Whether the runner that has just changed the state also serves the states to come."""
        pairs = zip(before, self._state, strict=True)
        decides = any(i >= inputs for i in self._engine.deciding)
        return not self._is_random and not decides and all(a.shape == b.shape for a, b in pairs)

    def _reseeded(self) -> list[Array]:
        """With no seed, each call gets its own, so that forks and copies do not draw alike."""
        if self.network.options.seed is not None:
            return self._state
        *others, (_, call) = self._state
        return [*others, np.array([int.from_bytes(os.urandom(8)), call], np.uint64)]

    def _remember(self, runner: Runner, arrays: list[Array], feeds: Mapping[str, Any]) -> None:
        """A runner that serves twice in a row gets a shortcut, if its inputs need no conversion."""
        is_repeat, self._latest = runner is self._latest, runner
        if not is_repeat or not isinstance(runner, Call | LastStage) or type(feeds) is not dict:
            return
        inputs = dict(zip(self._input_names, arrays, strict=True))
        is_new = not (old := self._shortcut) or old.runner is not runner or old.state
        if is_new and all(_is_plain(feeds[name], x) for name, x in inputs.items()):
            deciding, names = self._engine.deciding, self._output_names
            self._shortcut = Shortcut(runner, inputs, deciding, names, self._state)

    def _key(self, arrays: list[Array]) -> Hashable:
        contents = [(i, arrays[i].tobytes()) for i in self._engine.deciding]
        return *[array.shape for array in arrays], *contents

    def _runner(self, arrays: list[Array]) -> Runner:
        if runner := self._runners.get(self._key(arrays)):
            return runner
        runner = self._engine.runner(arrays)
        recent = list(self._runners.items())[1 - MOST_VARIANTS :]
        self._runners = dict(recent) | {self._key(arrays): runner}  # a new one needs no lock
        return runner


def _is_plain(given: Any, checked: Array) -> bool:
    return type(given) is np.ndarray and given.dtype == checked.dtype and given.flags.c_contiguous


def _finishes(outputs: Sequence[TensorInfo], text: type | None = None) -> list[tuple[str, Finish]]:
    """A program gives strings as places among their labels, and small floats as their bits."""

    def finish(y: TensorInfo) -> Finish:
        if y.is_small_float:
            return lambda bits: bits.view(y.dtype)
        strings = np.array(y.labels, text or y.dtype)
        return lambda places: strings.take(places.ravel()).reshape(places.shape)

    return [(y.name, finish(y)) for y in outputs if y.is_text or y.is_small_float]
