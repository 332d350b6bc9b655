"""A stand-in for LiteRT: `from ferrule.compat.litert import Interpreter`, or call `install()`."""

from ferrule.compat.litert.interpreter import (
    Delegate,
    Interpreter,
    InterpreterWithCustomOps,
    OpResolverType,
    SignatureRunner,
    load_delegate,
)
from ferrule.compat.standin import register

__all__ = [
    "Delegate",
    "Interpreter",
    "InterpreterWithCustomOps",
    "OpResolverType",
    "SignatureRunner",
    "install",
    "load_delegate",
]


def install() -> None:
    """Make every later import of LiteRT's interpreter, by its new or old name, give this module."""
    register("litert", "ai_edge_litert", "tflite_runtime")
