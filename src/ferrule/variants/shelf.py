"""Finding a model's stored variants. A warm start needs no more than this: no graph is built."""

import logging
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from ferrule.codegen import Target
from ferrule.compiler.stored import Stored
from ferrule.compiler.weights import WeightStore
from ferrule.formats.custom import UserOperator
from ferrule.runtime import Program
from ferrule.variants.symbols import Axes, Shapes

log = logging.getLogger("ferrule")


@dataclass
class Shelf:
    name: str  # the model's
    axes: Axes
    target: Target
    stored: Stored
    is_host: bool = False  # whether the target is the default, so code for an older CPU will do

    @property
    def why_empty(self) -> str:
        if (folder := self.stored.cache.folder) is None:
            return "no cache is in use"
        return f"the cache {folder} has no code for it, from this version of Ferrule, for this CPU"

    def programs(self, shapes: Shapes, suits: Callable[[Program], bool]) -> Iterator[Program]:
        """The cached programs that `suits` accepts, best first."""
        for program, uses in self.stored.programs(shapes, self.target, self.is_host):
            if suits(program) and are_unchanged(uses, self.stored.operators):
                yield program

    def take(
        self, shapes: Shapes, suits: Callable[[Program], bool], store: WeightStore
    ) -> Program | None:
        """The best program that suits and is whole, with its weights added to `store`."""
        for program in self.programs(shapes, suits):
            if self.stored.read_weights(program, store):
                level = logging.DEBUG if program.target == self.target else logging.INFO
                log.log(level, "%s: using stored code for %s", self.name, program.target)
                return program
        return None


def are_unchanged(uses: Any, operators: Mapping[str, UserOperator]) -> bool:
    """Whether custom operators still build what they did. See `custom.py`."""
    try:
        return all(replay.fingerprint(operators) == known for replay, known in uses)
    except Exception:  # importing the model will report it
        return False
