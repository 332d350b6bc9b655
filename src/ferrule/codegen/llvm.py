"""Turning LLVM text into machine code, and loading that code into this process."""

import weakref
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import Any

import llvmlite.binding as llvm

from ferrule import system
from ferrule.codegen import backend
from ferrule.codegen.elf import Image
from ferrule.codegen.lock import exclusive
from ferrule.codegen.target import Target
from ferrule.errors import FerruleError

VERSION = llvm.llvm_version_info


@lru_cache(maxsize=64)
@exclusive
def compile_object(text: str, target: Target) -> bytes:
    return backend.compile_object(text, target.settings)


@exclusive
def compile_together(texts: Iterable[str], exports: Collection[str], target: Target) -> bytes:
    """One object. All but the exports are private, so that two such objects never clash."""
    context = llvm.create_context()
    whole, *others = (backend.optimized(text, target.settings, context) for text in texts)
    for module in others:
        whole.link_in(module)
    for function in whole.functions:
        if not function.is_declaration and function.name not in exports:
            function.linkage = "internal"
    return bytes(backend.machine(target.settings).emit_object(whole))


@exclusive
def assembly(text: str, target: Target) -> str:
    module = backend.optimized(text, target.settings)
    return str(backend.machine(target.settings).emit_assembly(module))


def _new_jit() -> Any:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm.create_lljit_compiler(use_jit_link=True, suppress_errors=True)


class Library:
    """Objects linked into this process. Dropping the library frees their code."""

    @exclusive
    def __init__(self, objects: Iterable[bytes], exports: Iterable[str]) -> None:
        if not system.HAS_JIT_LINK:
            self._linked: Any = Image(objects)
            return
        builder = llvm.JITLibraryBuilder().add_current_process()
        for code in objects:
            builder.add_object_img(code)
        for name in exports:
            builder.export_symbol(name)
        try:
            self._linked = builder.link(jit := _new_jit(), "ferrule")
        except RuntimeError as error:  # such as a helper that this system's C library lacks
            raise FerruleError(f"cannot load the compiled code: {error}") from error
        # A JIT that libraries shared would keep some memory for each one that it ever held.
        weakref.finalize(self, _close, self._linked, jit).atexit = False

    def address(self, name: str) -> int:
        return int(self._linked[name])


@exclusive
def _close(linked: Any, jit: Any) -> None:
    linked.close()
    jit.close()
