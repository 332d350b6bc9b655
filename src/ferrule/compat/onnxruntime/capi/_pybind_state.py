"""ONNX Runtime's native module. It has the package's names, the exceptions, and the quantizers."""

import os
import sys
from functools import cache
from importlib.machinery import PathFinder
from importlib.util import module_from_spec
from types import ModuleType
from typing import Any

from ferrule.compat.onnxruntime import errors
from ferrule.compat.startup.ferrule_finder import real_folders

PACKAGE = sys.modules["ferrule.compat.onnxruntime"]  # which is still importing this module


def __getattr__(name: str) -> Any:
    if name == "__all__":
        return [*PACKAGE.__all__, *filter(str.isalpha, vars(errors))]
    if name in PACKAGE.__all__:
        return getattr(PACKAGE, name)
    if name.isalpha() and name in vars(errors):
        return getattr(errors, name)
    # The real package's tools round weights with these. They run no model.
    if name.startswith("quantize_") and (real := _real()):
        return getattr(real, name)
    raise AttributeError(f"Ferrule's stand-in for ONNX Runtime has no {name!r}")


@cache
def _real() -> ModuleType | None:
    folders = [os.path.join(folder, "capi") for folder in real_folders("onnxruntime")]
    spec = PathFinder.find_spec("onnxruntime_pybind11_state", folders)
    if not (spec and spec.loader):
        return None
    spec.loader.exec_module(module := module_from_spec(spec))
    return module
