"""Options of sessions and runs. Most tune ONNX Runtime's own workings, and change no result."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum
from typing import Any, NoReturn, TypeVar

from ferrule.compat.onnxruntime.errors import Fail, ModelLoadCanceled
from ferrule.compat.onnxruntime.values import OrtValue
from ferrule.compat.standin import BadCall

# Entries that change what a session computes or makes, each with the value that changes nothing.
REFUSED = {
    "ep.context_enable": "0",
    "mlas.enable_gemm_fastmath_arm64_bfloat16": "0",
    "mlas.qnbit.force_fp32": "0",
    "optimization.enable_cast_chain_elimination": "0",
    "optimization.enable_gelu_approximation": "0",
    "session.compile_only": "0",
    "session.enable_quant_qdq_cleanup": "0",
    "session.gqa_value_layout": "BNSH",
    "session.load_model_format": "ONNX",
    "session.moe.offload.min_expert_weight": "0",
    "session.moe.offload.skip_tail_cold_only": "0",
    "session.moe.offload.tail_substitution_threshold": "0",
    "session.set_denormal_as_zero": "0",
}

T = TypeVar("T")


class GraphOptimizationLevel(IntEnum):
    ORT_DISABLE_ALL = 0
    ORT_ENABLE_BASIC = 1
    ORT_ENABLE_EXTENDED = 2
    ORT_ENABLE_LAYOUT = 3
    ORT_ENABLE_ALL = 99


class ExecutionMode(IntEnum):
    ORT_SEQUENTIAL = 0
    ORT_PARALLEL = 1


class ExecutionOrder(IntEnum):
    DEFAULT = 0
    PRIORITY_BASED = 1
    MEMORY_EFFICIENT = 2


@dataclass(slots=True, eq=False)
class _Options:
    log_severity_level: int = -1
    log_verbosity_level: int = 0
    logid: str = ""
    _entries: dict[str, str] = field(default_factory=dict)

    def _add_entry(self, key: str, value: str) -> None:
        self._entries[key] = value

    def _get_entry(self, key: str) -> str:
        if key not in self._entries:
            raise BadCall(f"there is no configuration entry {key!r}")
        return self._entries[key]


@dataclass(slots=True, eq=False)
class SessionOptions(_Options):
    intra_op_num_threads: int = 0
    inter_op_num_threads: int = 0
    graph_optimization_level: GraphOptimizationLevel = GraphOptimizationLevel.ORT_ENABLE_ALL
    execution_mode: ExecutionMode = ExecutionMode.ORT_SEQUENTIAL
    execution_order: ExecutionOrder = ExecutionOrder.DEFAULT
    enable_cpu_mem_arena: bool = True
    enable_mem_pattern: bool = True
    enable_mem_reuse: bool = True
    enable_profiling: bool = False
    profile_file_prefix: str = "onnxruntime_profile_"
    optimized_model_filepath: str = ""
    use_deterministic_compute: bool = False
    use_per_session_threads: bool = True
    _sizes: dict[str, int] = field(default_factory=dict)
    _denoted_sizes: dict[str, int] = field(default_factory=dict)
    _initializers: dict[str, OrtValue] = field(default_factory=dict)
    _external_initializers: dict[str, OrtValue] = field(default_factory=dict)
    _side_files: dict[str, memoryview] = field(default_factory=dict)
    _providers: list[str] = field(default_factory=list)
    _is_canceled: bool = False

    add_session_config_entry = _Options._add_entry
    get_session_config_entry = _Options._get_entry

    def add_free_dimension_override_by_name(self, name: str, size: int) -> None:
        self._sizes[name] = size

    def add_free_dimension_override_by_denotation(self, denotation: str, size: int) -> None:
        self._denoted_sizes[denotation.lower()] = size

    def add_initializer(self, name: str, value: OrtValue) -> None:
        _add_new(self._initializers, [name], [value])

    def add_external_initializers(self, names: Sequence[str], values: Sequence[OrtValue]) -> None:
        _add_new(self._external_initializers, names, values)

    def add_external_initializers_from_files_in_memory(
        self, names: Sequence[str], buffers: Sequence[Any], lengths: Sequence[int]
    ) -> None:
        views = [memoryview(buffer).cast("B") for buffer in buffers]
        pairs = list(zip(views, lengths, strict=False))
        if len(views) != len(lengths) or not all(0 <= n <= len(view) for view, n in pairs):
            raise BadCall(f"buffers of {list(map(len, views))} bytes cannot hold {list(lengths)}")
        _add_new(self._side_files, names, [view[:n] for view, n in pairs])

    def add_provider(self, name: str, options: Mapping[str, str]) -> None:
        self._providers.append(name)

    def has_providers(self) -> bool:
        return bool(self._providers)

    def add_provider_for_devices(self, devices: Iterable[Any], options: Any) -> NoReturn:
        raise Fail("Ferrule has no devices to choose from")

    def set_provider_selection_policy(self, policy: Any) -> None:
        """Every policy ends at the CPU."""

    set_provider_selection_policy_delegate = set_provider_selection_policy

    def set_load_cancellation_flag(self, value: bool) -> None:
        self._is_canceled = value

    def register_custom_ops_library(self, path: str) -> NoReturn:
        raise Fail(f"{path}: Ferrule cannot load ONNX Runtime's operator libraries")

    def _check(self) -> None:
        if self._is_canceled:
            raise ModelLoadCanceled("the session options ask to cancel loading")
        for key, value in self._entries.items():
            if key in REFUSED and value not in ("", REFUSED[key]):
                raise Fail(f"Ferrule cannot honour the session entry {key}={value}: leave it out")


@dataclass(slots=True, eq=False)
class RunOptions(_Options):
    terminate: bool = False
    only_execute_path_to_fetches: bool = False

    add_run_config_entry = _Options._add_entry
    get_run_config_entry = _Options._get_entry

    def add_active_adapter(self, adapter: Any) -> NoReturn:
        raise Fail("Ferrule has no LoRA adapters: feed their weights as inputs")


def _add_new(known: dict[str, T], names: Sequence[str], values: Sequence[T]) -> None:
    if len(names) != len(values):
        raise BadCall(f"there are {len(names)} names for {len(values)} values")
    for name, value in zip(names, values, strict=True):
        if name in known:
            raise BadCall(f"{name!r} already has a value")
        known[name] = value
