"""A stand-in for ONNX Runtime: `import ferrule.compat.onnxruntime as ort`, or call `install()`."""

import sys

from ferrule.compat.onnxruntime import errors
from ferrule.compat.onnxruntime.binding import IOBinding
from ferrule.compat.onnxruntime.metadata import ModelMetadata, NodeArg
from ferrule.compat.onnxruntime.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from ferrule.compat.onnxruntime.session import PROVIDER, InferenceSession
from ferrule.compat.onnxruntime.values import OrtValue
from ferrule.compat.standin import register

__all__ = [
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "ModelMetadata",
    "NodeArg",
    "OrtValue",
    "RunOptions",
    "SessionOptions",
    "disable_telemetry_events",
    "errors",
    "get_all_providers",
    "get_available_providers",
    "get_device",
    "get_version_string",
    "install",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
]
__version__ = "1.32.0"  # of the interface that this follows: clients compare it with a minimum


def install() -> None:
    """Make every later `import onnxruntime` in this process give this module."""
    register(
        {
            "onnxruntime": sys.modules[__name__],
            "onnxruntime.capi.onnxruntime_pybind11_state": errors,
        }
    )


def get_available_providers() -> list[str]:
    return [PROVIDER]


def get_all_providers() -> list[str]:
    return [PROVIDER]


def get_device() -> str:
    return "CPU"


def get_version_string() -> str:
    return __version__


def set_default_logger_severity(severity: int) -> None:
    """Ferrule logs through Python's `ferrule` logger, which has its own level."""


def set_default_logger_verbosity(verbosity: int) -> None:
    """Ferrule logs through Python's `ferrule` logger, which has its own level."""


def disable_telemetry_events() -> None:
    """Ferrule sends none."""
