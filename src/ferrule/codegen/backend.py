"""LLVM text to object code. It imports nothing of Ferrule's, so that it also runs as a worker."""

import pickle
import sys
from functools import cache
from typing import Any

import llvmlite.binding as llvm

Settings = tuple[str, str, str, str]  # the triple, the CPU, its features and the relocation model
UNOPTIMIZED = "noinline optnone"  # the attributes of a function that is not worth optimising


@cache
def machine(settings: Settings, level: int = 2) -> Any:
    triple, cpu, features, reloc = settings
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    return llvm.Target.from_triple(triple).create_target_machine(
        cpu, features, opt=level, reloc=reloc, codemodel="small"
    )


def _parsed(text: str, settings: Settings, context: Any = None) -> Any:
    module = llvm.parse_assembly(text, context or llvm.create_context())
    module.triple, module.data_layout = settings[0], str(machine(settings).target_data)
    module.verify()
    return module


def optimized(text: str, settings: Settings, context: Any = None) -> Any:
    """Kernels arrive vectorised and unrolled, so a clean-up is all that they need."""
    module = _parsed(text, settings, context)
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    builder = llvm.create_pass_builder(machine(settings), llvm.create_pipeline_tuning_options())
    passes.run(module, builder)
    llvm.newpassmanagers.NewPassManager._dispose(passes)  # llvmlite's own `close` leaks it
    passes.detach()
    return module


def compile_object(text: str, settings: Settings) -> bytes:
    if UNOPTIMIZED in text:
        return bytes(machine(settings, 0).emit_object(_parsed(text, settings)))
    return bytes(machine(settings).emit_object(optimized(text, settings)))


def _serve() -> None:
    """A worker's main loop: send LLVM's version, then answer each request with object code."""
    answer: object = llvm.llvm_version_info
    while True:
        pickle.dump(answer, sys.stdout.buffer)
        sys.stdout.buffer.flush()
        answer = compile_object(*pickle.load(sys.stdin.buffer))


if __name__ == "__main__":
    _serve()
