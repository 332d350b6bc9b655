"""From a triple and a CPU's name to a `Target`. LLVM would abort on what it does not know."""

import re
from dataclasses import replace

from ferrule.codegen.target import LEVELS, Target
from ferrule.errors import FerruleError
from ferrule.ops import expect

# LLVM's CPUs by level, with any feature that they add. An architecture's first is its default.
CPUS = {
    "x86-64": "x86-64",
    "x86-64-v2": "x86-64-v2 nehalem goldmont",
    "x86-64-v3": "x86-64-v3 haswell broadwell skylake znver1 znver2 znver3",
    "x86-64-v3 avxvnni": "alderlake",
    "x86-64-v4": "x86-64-v4 skylake-avx512",
    "x86-64-v4 avx512vnni": "cascadelake icelake-server sapphirerapids znver4 znver5",
    "aarch64": "generic cortex-a35 cortex-a53 cortex-a57 cortex-a72 cortex-a73",
    "aarch64-dotprod": "cortex-a55 cortex-a76 cortex-a78 neoverse-n1 neoverse-n2 neoverse-v1",
    "cortex-m4": "cortex-m4 cortex-m7",
}
TRIPLES = {
    r"(x86_64|amd64)(-(unknown|pc))?(-linux(-gnu|-musl)?)?": "x86_64-unknown-linux-gnu",
    r"(aarch64|arm64)(-unknown)?(-linux(-gnu|-musl)?)?": "aarch64-unknown-linux-gnu",
    r"(thumbv7em|armv7em|arm)(-unknown)?-none-eabihf": "thumbv7em-unknown-none-eabihf",
    r"(thumbv7em|armv7em|arm)(-unknown)?-none-eabi": "thumbv7em-unknown-none-eabi",
}


def choose_target(triple: str | None, cpu: str | None) -> Target:
    """With neither, this machine's CPU. A level that `load` takes may stand for the triple."""
    if cpu in ("host", "native") or (cpu is None and triple in (None, "host")):
        target = Target.host()
    elif cpu is None and triple in LEVELS:
        target = Target.named(triple)
    else:
        target = _cpus()[cpu] if cpu in _cpus() else _default(triple, cpu)
    if triple not in (None, "host"):
        full = _full(triple)
        fits = full.startswith(target.architecture)
        expect(fits, f"the CPU {target.cpu!r} does not belong to the target {triple!r}")
        target = replace(target, triple=full)
    if target.triple.endswith("eabi"):  # this ABI does not promise that there is an FPU
        target = replace(target, features=target.features | {"soft-float"})
    return replace(target, is_standalone=True)


def _cpus() -> dict[str, Target]:
    targets = {}
    for key, names in CPUS.items():
        level, *more = key.split()
        base = Target.named(level)
        for name in names.split():
            targets[name] = replace(base, cpu=name, features=base.features.union(more))
    return targets


def _default(triple: str | None, cpu: str | None) -> Target:
    if cpu is not None or triple is None:
        raise FerruleError(f"unknown CPU {cpu!r}: choose from host, {', '.join(_cpus())}")
    full = _full(triple)
    return next(target for target in _cpus().values() if full.startswith(target.architecture))


def _full(triple: str) -> str:
    if triple in LEVELS:
        return Target.named(triple).triple
    for pattern, full in TRIPLES.items():
        if re.fullmatch(pattern, triple):
            return full
    raise FerruleError(f"unknown target {triple!r}: choose from {', '.join(TRIPLES.values())}")
