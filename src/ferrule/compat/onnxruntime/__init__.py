"""A stand-in for ONNX Runtime: `import ferrule.compat.onnxruntime as ort`, or call `install()`."""

import sys
from contextlib import suppress
from importlib import import_module
from types import ModuleType

from ferrule.compat.onnxruntime import capi, errors
from ferrule.compat.onnxruntime.binding import IOBinding
from ferrule.compat.onnxruntime.devices import (
    OrtAllocatorType,
    OrtArenaCfg,
    OrtDevice,
    OrtExecutionProviderDevicePolicy,
    OrtMemoryInfo,
    OrtMemType,
)
from ferrule.compat.onnxruntime.metadata import ModelMetadata, NodeArg
from ferrule.compat.onnxruntime.options import (
    ExecutionMode,
    ExecutionOrder,
    GraphOptimizationLevel,
    RunOptions,
    SessionOptions,
)
from ferrule.compat.onnxruntime.process import (
    create_and_register_allocator,
    create_and_register_allocator_v2,
    disable_telemetry_events,
    enable_telemetry_events,
    get_all_providers,
    get_available_providers,
    get_build_info,
    get_device,
    get_ep_devices,
    get_version_string,
    has_collective_ops,
    preload_dlls,
    print_debug_info,
    set_default_logger_callback,
    set_default_logger_severity,
    set_default_logger_verbosity,
    set_global_thread_pool_sizes,
    set_seed,
)
from ferrule.compat.onnxruntime.refused import (
    AdapterFormat,
    LoraAdapter,
    ModelCompiler,
    OrtEpDevice,
    SparseTensor,
    register_execution_provider_library,
)
from ferrule.compat.onnxruntime.session import InferenceSession
from ferrule.compat.onnxruntime.values import OrtValue, copy_tensors
from ferrule.compat.standin import register

__all__ = [
    "AdapterFormat",
    "ExecutionMode",
    "ExecutionOrder",
    "GraphOptimizationLevel",
    "IOBinding",
    "InferenceSession",
    "LoraAdapter",
    "ModelCompiler",
    "ModelMetadata",
    "NodeArg",
    "OrtAllocatorType",
    "OrtArenaCfg",
    "OrtDevice",
    "OrtEpDevice",
    "OrtExecutionProviderDevicePolicy",
    "OrtMemType",
    "OrtMemoryInfo",
    "OrtValue",
    "RunOptions",
    "SessionIOBinding",
    "SessionOptions",
    "SparseTensor",
    "capi",
    "copy_tensors",
    "create_and_register_allocator",
    "create_and_register_allocator_v2",
    "disable_telemetry_events",
    "enable_telemetry_events",
    "errors",
    "get_all_providers",
    "get_available_providers",
    "get_build_info",
    "get_device",
    "get_ep_devices",
    "get_version_string",
    "has_collective_ops",
    "install",
    "preload_dlls",
    "print_debug_info",
    "register_execution_provider_library",
    "set_default_logger_callback",
    "set_default_logger_severity",
    "set_default_logger_verbosity",
    "set_global_thread_pool_sizes",
    "set_seed",
]
__version__ = version = get_version_string()
package_name, cuda_version = "onnxruntime", ""
SessionIOBinding = IOBinding

TOOLS = "backend", "datasets", "quantization", "tools", "transformers"


def install() -> None:
    """Make every later `import onnxruntime` give this module."""
    register("onnxruntime", "onnxruntime")


def __getattr__(name: str) -> ModuleType:
    """`from onnxruntime import quantization` would otherwise look in this package's folder."""
    if name in TOOLS and sys.modules.get("onnxruntime") is sys.modules[__name__]:
        with suppress(ModuleNotFoundError):
            return import_module(f"onnxruntime.{name}")
    raise AttributeError(f"Ferrule's stand-in for ONNX Runtime has no {name!r}")
