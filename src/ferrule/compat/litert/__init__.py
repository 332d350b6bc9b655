"""A stand-in for LiteRT: `from ferrule.compat.litert import Interpreter`, or call `install()`."""

import sys

from ferrule.compat.litert.interpreter import (
    Interpreter,
    OpResolverType,
    SignatureRunner,
    load_delegate,
)
from ferrule.compat.standin import register

__all__ = ["Interpreter", "OpResolverType", "SignatureRunner", "install", "load_delegate"]


def install() -> None:
    """Make every later import of LiteRT's interpreter, by its new or old name, give this module."""
    names = "ai_edge_litert.interpreter", "tflite_runtime.interpreter"
    register(dict.fromkeys(names, sys.modules[__name__]))
