"""Descriptions of devices and their memory. Clients make them, and on a CPU they decide nothing."""

from __future__ import annotations

from enum import IntEnum

from ferrule.compat.onnxruntime.values import expect_cpu


class OrtAllocatorType(IntEnum):
    INVALID = -1
    ORT_DEVICE_ALLOCATOR = 0
    ORT_ARENA_ALLOCATOR = 1


class OrtMemType(IntEnum):
    CPU_INPUT = -2
    CPU_OUTPUT = -1
    CPU = -1
    DEFAULT = 0


class OrtExecutionProviderDevicePolicy(IntEnum):
    DEFAULT = 0
    PREFER_CPU = 1
    PREFER_NPU = 2
    PREFER_GPU = 3
    MAX_PERFORMANCE = 4
    MAX_EFFICIENCY = 5
    MIN_OVERALL_POWER = 6


class OrtArenaCfg:
    def __init__(self, *limits: object) -> None:
        """Ferrule plans each program's memory itself."""


class OrtMemoryInfo:
    def __init__(
        self, name: str, allocator_type: OrtAllocatorType, device_id: int, mem_type: OrtMemType
    ) -> None:
        expect_cpu(name)
        self.name, self.allocator_type = name, allocator_type
        self.device_id, self.mem_type = device_id, mem_type


class OrtDevice:
    """Always the CPU, whose type, memory and vendor all have the number 0."""

    def __init__(self, device_type: int = 0, *_: int) -> None:
        expect_cpu(f"type {device_type}" if device_type else "cpu")

    @staticmethod
    def make(ort_device_name: str, device_id: int, vendor_id: int = -1) -> OrtDevice:
        expect_cpu(ort_device_name)
        return OrtDevice()

    @staticmethod
    def cpu() -> int:
        return 0

    default_memory = device_type = device_id = device_vendor_id = device_mem_type = cpu
