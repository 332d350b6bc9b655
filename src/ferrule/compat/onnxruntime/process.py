"""The functions that ask about, or set up, the whole process."""

import operator
from typing import Any

from ferrule.compat.startup.ferrule_finder import VERSIONS

PROVIDER = "CPUExecutionProvider"


class settings:
    """For the sessions that are made from now on."""

    seed: int | None = None
    threads = 0  # of those with no threads of their own


def set_seed(seed: int) -> None:
    settings.seed = operator.index(seed) % 2**64


def set_global_thread_pool_sizes(
    intra_op_num_threads: int = 0, inter_op_num_threads: int = 0
) -> None:
    settings.threads = intra_op_num_threads


def get_available_providers() -> list[str]:
    return [PROVIDER]


def get_all_providers() -> list[str]:
    return [PROVIDER]


def get_ep_devices() -> list[Any]:
    return []


def get_device() -> str:
    return "CPU"


def get_version_string() -> str:
    """That of the interface which this follows: clients compare it with a minimum."""
    return VERSIONS["onnxruntime"]


def get_build_info() -> str:
    return f"Ferrule's stand-in for ONNX Runtime {get_version_string()}"


def print_debug_info() -> None:
    print(get_build_info())


def has_collective_ops() -> bool:
    return False


def preload_dlls(*_: object, **__: object) -> None:
    """Ferrule needs none of the libraries that this would load."""


def create_and_register_allocator(*_: object) -> None:
    """Ferrule plans each program's memory itself."""


def set_default_logger_severity(*_: object) -> None:
    """Ferrule logs through Python's `ferrule` logger, which has its own level and handlers."""


def disable_telemetry_events() -> None:
    """Ferrule sends none."""


create_and_register_allocator_v2 = create_and_register_allocator
set_default_logger_verbosity = set_default_logger_callback = set_default_logger_severity
enable_telemetry_events = disable_telemetry_events
