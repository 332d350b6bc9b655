"""The CPU that code is written for."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache

import llvmlite.binding as llvm

from ferrule.codegen.backend import Settings
from ferrule.codegen.lock import exclusive
from ferrule.errors import FerruleError
from ferrule.graph import DType

_V1 = "64bit cmov sse sse2"
_V2 = f"{_V1} sse3 ssse3 sse4.1 sse4.2 popcnt"
_V3 = f"{_V2} avx avx2 fma f16c bmi bmi2 lzcnt movbe"
_V4 = f"{_V3} avx512f avx512bw avx512cd avx512dq avx512vl"

# Each name's architecture, LLVM CPU and features.
LEVELS = {
    "x86-64": ("x86_64", "x86-64", _V1),
    "x86-64-v2": ("x86_64", "x86-64-v2", _V2),
    "x86-64-v3": ("x86_64", "x86-64-v3", _V3),
    "x86-64-v4": ("x86_64", "x86-64-v4", _V4),
    "aarch64": ("aarch64", "generic", "neon"),
    "aarch64-dotprod": ("aarch64", "generic", "neon dotprod"),
    "cortex-m4": ("thumbv7em", "cortex-m4", "dsp"),
}


@dataclass(frozen=True)
class Target:
    triple: str
    cpu: str
    features: frozenset[str]
    absent: frozenset[str] = frozenset()  # what the CPU's name implies, but this machine lacks
    is_standalone: bool = False  # the code will run with no Python and no thread pool

    @staticmethod
    @cache
    @exclusive
    def host() -> Target:
        present = llvm.get_host_cpu_features()
        triple, cpu = llvm.get_process_triple(), llvm.get_host_cpu_name()
        if triple.startswith(("arm64-apple", "aarch64-apple")):  # where LLVM may report none
            present |= {"neon": True, "dotprod": True}  # as the first Apple silicon has
        features = frozenset(name for name, on in present.items() if on)
        return Target(triple, cpu, features, frozenset(present) - features)

    @staticmethod
    def named(name: str | None) -> Target:
        host = Target.host()
        if name in (None, "host"):
            return host
        if not isinstance(name, str) or name not in LEVELS:
            raise FerruleError(f"unknown target {name!r}: choose from host, {', '.join(LEVELS)}")
        architecture, cpu, features = LEVELS[name]
        system = "none-eabihf" if architecture == "thumbv7em" else "linux-gnu"
        triple = (
            host.triple if architecture == host.architecture else f"{architecture}-unknown-{system}"
        )
        return Target(triple, cpu, frozenset(features.split()))

    @property
    def architecture(self) -> str:
        return self.triple.partition("-")[0].replace("arm64", "aarch64")

    @property
    def runs_here(self) -> bool:
        host = Target.host()
        return self.triple == host.triple and self.features <= host.features | {"neon"}

    def has(self, feature: str) -> bool:
        return feature in self.features

    @property
    def is_microcontroller(self) -> bool:
        """Whether there are no vector registers, and every byte of flash and RAM counts."""
        return self.cpu.startswith("cortex-m")

    @property
    def address_bytes(self) -> int:
        return 4 if self.is_microcontroller else 8

    @property
    def vector_bytes(self) -> int:
        if self.is_microcontroller:
            return 4
        return 64 if self.has("avx512bw") else 32 if self.has("avx2") else 16

    @property
    def lanes(self) -> int:
        """How many 32-bit numbers a vector holds."""
        return self.vector_bytes // 4

    def lanes_of(self, dtype: DType) -> int:
        return max(self.vector_bytes // dtype.itemsize, 1)

    @property
    def registers(self) -> int:
        if self.is_microcontroller:
            return 8  # the rest hold addresses
        return 32 if self.has("avx512bw") or self.architecture == "aarch64" else 16

    @property
    def panel_width(self) -> int:
        """The columns of 32-bit weights that a wide product packs together."""
        return self.lanes * (self.registers // 8)

    @property
    def cache_bytes(self) -> int:
        """One core's level 2 cache: a typical size, so that equal CPUs get equal code."""
        return 1 << 20 if self.has("avx512bw") else 1 << 19

    @property
    def has_fma(self) -> bool:
        return self.has("fma") or self.architecture == "aarch64"

    @property
    def has_masks(self) -> bool:
        """Whether masked loads and stores are as fast as full ones, as with AVX-512."""
        return self.has("avx512bw")

    @property
    def feature_flags(self) -> str:
        flags = [f"+{name}" for name in self.features] + [f"-{name}" for name in self.absent]
        return ",".join(sorted(flags))

    @property
    def settings(self) -> Settings:
        reloc = "static" if self.is_microcontroller else "pic"
        is_elf = "windows" in self.triple and not self.is_standalone  # for the linker in `elf.py`
        return self.triple + "-elf" * is_elf, self.cpu, self.feature_flags, reloc

    def __str__(self) -> str:
        return f"{self.cpu} ({self.architecture}, {8 * self.vector_bytes}-bit vectors)"
