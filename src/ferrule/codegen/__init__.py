"""The vector DSL, and the bridge to LLVM. Code above this package never names an instruction."""

from ferrule.codegen.function import Function, Variable
from ferrule.codegen.memory import SCALAR, Pointer, Span
from ferrule.codegen.target import Target
from ferrule.codegen.vec import Index, Vec, maximum, minimum, select

__all__ = [
    "SCALAR",
    "Function",
    "Index",
    "Pointer",
    "Span",
    "Target",
    "Variable",
    "Vec",
    "maximum",
    "minimum",
    "select",
]
