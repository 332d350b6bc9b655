"""Turning LLVM text into machine code, and loading that code into this process."""

import os
import weakref
from collections.abc import Collection, Iterable
from functools import cache, lru_cache
from typing import Any

import llvmlite.binding as llvm

from ferrule.codegen.target import Target
from ferrule.errors import FerruleError

VERSION = llvm.llvm_version_info

# Target machines serve one caller at a time. Finalizers take this lock of llvmlite's too.
_lock = llvm.ffi.lib._lock._lock
os.register_at_fork(
    before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
)


@cache
def _machine(target: Target) -> Any:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    reloc = "static" if target.is_microcontroller else "pic"
    return llvm.Target.from_triple(target.triple).create_target_machine(
        target.cpu, target.feature_flags, opt=2, reloc=reloc, codemodel="small"
    )


def _optimized(text: str, target: Target, context: Any = None) -> Any:
    """Kernels arrive vectorised and unrolled, so a clean-up is all that they need."""
    module = llvm.parse_assembly(text, context or llvm.create_context())
    module.triple, module.data_layout = target.triple, str(_machine(target).target_data)
    module.verify()
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, _pass_builder(target))
    llvm.newpassmanagers.NewPassManager._dispose(passes)  # llvmlite's own `close` leaks it
    passes.detach()
    return module


def _pass_builder(target: Target) -> Any:
    return llvm.create_pass_builder(_machine(target), llvm.create_pipeline_tuning_options())


@lru_cache(maxsize=64)
def compile_object(text: str, target: Target) -> bytes:
    with _lock:
        return bytes(_machine(target).emit_object(_optimized(text, target)))


def compile_together(texts: Iterable[str], exports: Collection[str], target: Target) -> bytes:
    """One object. All but the exports are private, so that two such objects never clash."""
    with _lock:
        context = llvm.create_context()
        whole, *others = (_optimized(text, target, context) for text in texts)
        for module in others:
            whole.link_in(module)
        for function in whole.functions:
            if not function.is_declaration and function.name not in exports:
                function.linkage = "internal"
        return bytes(_machine(target).emit_object(whole))


def assembly(text: str, target: Target) -> str:
    with _lock:
        return str(_machine(target).emit_assembly(_optimized(text, target)))


def _new_jit() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)


class Library:
    """Objects linked into this process. Dropping the library frees their code."""

    def __init__(self, objects: Iterable[bytes], exports: Iterable[str]) -> None:
        builder = llvm.JITLibraryBuilder().add_current_process()
        for code in objects:
            builder.add_object_img(code)
        for name in exports:
            builder.export_symbol(name)
        try:
            with _lock:
                self._linked = builder.link(jit := _new_jit(), "ferrule")
        except RuntimeError as error:  # such as a helper that this system's C library lacks
            raise FerruleError(f"cannot load the compiled code: {error}") from error
        # A JIT that libraries shared would keep some memory for each one that it ever held.
        weakref.finalize(self, _close, self._linked, jit).atexit = False

    def address(self, name: str) -> int:
        return int(self._linked[name])


def _close(linked: Any, jit: Any) -> None:
    linked.close()
    jit.close()
