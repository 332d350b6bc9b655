"""The kernels and the pool build as Mach-O, and import only what every Mac's process has."""

import re
import struct
from dataclasses import replace

import pytest

from ferrule.codegen import Target, backend, llvm
from ferrule.compiler import build as build_program
from ferrule.compiler.weights import WeightStore
from ferrule.testing.cases import CASES
from ferrule.testing.trial import build

MACS = {
    "arm64": replace(
        Target.named("aarch64-dotprod"), triple="arm64-apple-darwin23", cpu="apple-m1"
    ),
    "x86_64": replace(Target.named("x86-64-v3"), triple="x86_64-apple-darwin23"),
}
CPU_TYPES = {"arm64": 0x0100000C, "x86_64": 0x01000007}
# Of libSystem, by Apple's manual pages, and of Python's C interface.
PROVIDED = re.compile(
    r"_(pthread_(create|mutex_(init|lock|unlock)|cond_(init|wait|broadcast))|sched_yield"
    r"|mem(cmp|cpy|move|set)|(__)?bzero|(sin|cos|tanh?|erf|exp|expm1|log|log1p|pow|atan2|fmod)f?"
    r"|Py(Dict|Eval|Err|List|Long|GILState|Object|)_\w+)"
)
WORKER_STACK = 512 << 10  # of a thread that is started with no attributes


def symbols(data, cpu):
    """The global names that a Mach-O object defines, and those that it imports."""
    magic, cpu_type, _, _, commands = struct.unpack_from("<5I", data)
    assert (magic, cpu_type) == (0xFEEDFACF, CPU_TYPES[cpu])
    at, defined, imported = 32, set(), set()
    for _ in range(commands):
        kind, size, table, count, names = struct.unpack_from("<5I", data, at)
        at += size
        for i in range(count if kind == 2 else 0):  # LC_SYMTAB
            name, flags = struct.unpack_from("<IB", data, table + 16 * i)
            if flags & 1:
                text = data[names + name : data.index(0, names + name)].decode()
                (defined if flags & 0x0E else imported).add(text)
    return defined, imported


@pytest.mark.parametrize("cpu", MACS)
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_imports_and_stacks(case, cpu, monkeypatch):
    texts = []

    def compile_object(text, target):
        texts.append(text)
        return backend.compile_object(text, target.settings)

    monkeypatch.setattr(llvm, "compile_object", compile_object)
    monkeypatch.setattr("ferrule.system.cpu_count", lambda: 1)  # so no other process compiles
    for seed in range(2):
        with case.setting():
            trial, graph = build(case.build, f"{case.name} {seed}")
            program = build_program(graph, MACS[cpu], trial.scope, WeightStore()).program
        defined, imported = (
            set().union(*names)
            for names in zip(
                *(symbols(x, cpu) for x in program.objects + program.runtime), strict=True
            )
        )
        assert "_pthread_create" in imported
        assert not [name for name in imported - defined if not PROVIDED.fullmatch(name)]
    frames = [sum(map(int, re.findall(r"alloca \[(\d+) x i8\]", text))) for text in texts]
    assert 0 < max(frames) < WORKER_STACK // 4
