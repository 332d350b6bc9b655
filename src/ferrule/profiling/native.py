"""Calling a small DSL function from Python."""

import ctypes

from ferrule.codegen import Function
from ferrule.codegen.llvm import Library, compile_object


class Routine:
    """Takes and gives integers, and runs with the GIL released."""

    def __init__(self, f: Function) -> None:
        name, text = f.finish()
        self._library = Library([compile_object(text, f.target)], [name])
        signature = ctypes.CFUNCTYPE(*[ctypes.c_int64] * (1 + len(f.parameters)))
        self.address = self._library.address(name)
        self._call = signature(self.address)

    def __call__(self, *arguments: int) -> int:
        return int(self._call(*arguments))
