"""`Session`: calls of a model, and the state that it keeps between them."""

from __future__ import annotations

import os
from collections.abc import Container, Hashable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from ferrule.errors import FerruleError, blame
from ferrule.formats.source import DRAWS
from ferrule.graph import Array, DType
from ferrule.locks import new_lock
from ferrule.runtime import Runner
from ferrule.variants.dispatch import MOST_VARIANTS, Variants
from ferrule.variants.network import Network

if TYPE_CHECKING:
    from ferrule.variants.reference import Reference

NEXT_CALL = np.array([0, 1], np.uint64)


class Session:
    """A state of its own, over a model's weights and code. `Model.session` makes one."""

    def __init__(self, network: Network, engine: Variants | Reference) -> None:
        self.network, self._engine = network, engine
        self._input_names = [info.name for info in network.interface.inputs]
        self._output_names = [info.name for info in network.interface.outputs]
        self._runners: dict[Hashable, Runner] = {}
        self._latest: tuple[list[tuple[str, tuple[int, ...], DType]], Runner | None] = [], None
        self._state = list(network.interface.state.values())
        tensors = *network.interface.inputs, *network.interface.outputs
        self._has_small_floats = any(x.is_small_float for x in tensors)
        outputs = enumerate(network.interface.outputs)
        self._strings = [(i, np.array(y.labels, y.dtype)) for i, y in outputs if y.is_text]
        self._is_random = DRAWS in network.interface.state
        self._turn = new_lock()  # held through any call with state

    def run(self, feeds: Mapping[str, Any]) -> dict[str, Array]:
        """The outputs by name, in the model's order. They are the caller's to keep."""
        try:
            # A small model takes less time than checking its inputs. So inputs that are just like
            # the last ones go straight through.
            expected, runner = self._latest
            if expected and type(feeds) is dict and len(feeds) == len(expected):
                arrays = []
                for name, shape, dtype in expected:
                    x = feeds.get(name)
                    if type(x) is not np.ndarray or x.shape != shape or x.dtype != dtype:
                        break
                    arrays.append(x if x.flags.c_contiguous else x.copy())
                else:
                    results = runner(arrays) if runner else self._run_checked(arrays)
                    if self._strings:
                        self._spell(results)
                    return dict(zip(self._output_names, results))  # noqa: B905
            arrays = self.network.interface.check(feeds)
            results = self._run_checked(arrays)
            self._spell(results)
            if self._has_small_floats:
                outputs = zip(self.network.interface.outputs, results, strict=True)
                return {y.name: bits.view(y.dtype) for y, bits in outputs}
            self._remember(arrays)
            return dict(zip(self._output_names, results, strict=True))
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
        self._strings = [(i, strings.astype(object)) for i, strings in self._strings]

    def _spell(self, results: list[Array]) -> None:
        for i, strings in self._strings:
            results[i] = strings.take(results[i].ravel()).reshape(results[i].shape)

    def _run_checked(self, arrays: list[Array]) -> list[Array]:
        if not (state := self._state):
            return self._runner(arrays)(arrays)
        if self._is_random and len(state) == 1:  # a call only takes a number, so calls overlap
            with self._turn:
                arrays, self._state = arrays + self._reseeded(), [self._state[0] + NEXT_CALL]
            return self._runner(arrays)(arrays)[:-1]
        runner = self._runner(arrays + state)  # before taking a turn, since it may compile
        with self._turn:
            if self._is_random:
                self._state = self._reseeded()
            if self._state is not state:
                runner = self._runner(arrays + self._state)
            results = runner(arrays + self._state)
            self._state = results[len(self._output_names) :]
        return results[: len(self._output_names)]

    def _reseeded(self) -> list[Array]:
        """With no seed, each call gets its own, so that forks and copies do not draw alike."""
        if self.network.options.seed is not None:
            return self._state
        *others, (_, call) = self._state
        return [*others, np.array([int.from_bytes(os.urandom(8)), call], np.uint64)]

    def _remember(self, arrays: list[Array]) -> None:
        """The latest inputs' types, with their runner if those alone decide it."""
        runner = self._runners.get(self._key(arrays)) if not self._state else None
        named = zip(self._input_names, arrays, strict=True)
        types = [(name, x.shape, x.dtype) for name, x in named]
        self._latest = types, None if self._engine.deciding else runner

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
