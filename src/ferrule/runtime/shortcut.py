"""Repeating a call with almost no Python, which would take longer than a small model does.

`native.py` has the machine code. In any doubt it declines, and the usual path does the call.
That also repeats a call that fails, to say why.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from ferrule.graph import Array
from ferrule.runtime.executable import Call, LastStage, Runner

FIRST = 2  # the place of the first tensor among `enter`'s arguments


class Shortcut:
    def __init__(
        self,
        runner: Call | LastStage,
        inputs: Mapping[str, Array],
        deciding: Collection[int],
        outputs: Sequence[str],
        state: list[Array],
    ) -> None:
        """`deciding` inputs must repeat their contents too. Calls take turns with two states."""
        self.runner: Runner = runner
        last = runner if isinstance(runner, LastStage) else None
        call = last.call if last else runner
        assert isinstance(call, Call)
        reads = last.reads if last else range(len(inputs) + len(state))
        self._workspaces, self._native = call.workspaces, call.executable.runtime.repeat
        self.state, self._spare = state, [np.empty_like(x) for x in state]

        def arguments(old: list[Array], new: list[Array]) -> list[Any]:
            """Those of `enter`, with None for each that a call supplies."""
            values = [*[None] * len(inputs), *old, *(last.results if last else ())]
            return [call.template, None, *(values[i] for i in reads), *[None] * len(outputs), *new]

        self._now, self._next = arguments(state, self._spare), arguments(self._spare, state)
        places = {i: place for place, i in enumerate(reads, FIRST)}
        self._inputs = [
            [name, _example(x, i in deciding), x.nbytes * (i in deciding), places.get(i, 0)]
            for i, (name, x) in enumerate(inputs.items())
        ]
        kinds = enumerate(zip(outputs, call.outputs, strict=False), FIRST + len(reads))
        self._outputs = [[name, np.empty, kind, place] for place, (name, kind) in kinds]

    def __call__(self, feeds: Mapping[str, Any]) -> dict[str, Array] | None:
        workspaces = self._workspaces
        if workspaces.has_large or type(feeds) is not dict:
            return None
        try:
            workspace = workspaces.pop()
        except IndexError:
            return None
        try:
            return self._native(feeds, workspace, self._now, self._inputs, self._outputs) or None
        finally:
            workspaces.append(workspace)

    def advance(self) -> list[Array]:
        """After a call, the state that it wrote."""
        self.state, self._spare = self._spare, self.state
        self._now, self._next = self._next, self._now
        return self.state


def _example(x: Array, has_contents: bool) -> Array:
    return x.copy() if has_contents else np.broadcast_to(np.empty((), x.dtype), x.shape)
