"""Linking x86-64 ELF objects into this process, where llvmlite lacks LLVM's JITLink.

LLVM's older linker gives each section memory of its own, and aborts the process if two of those
lie more than 2 GB apart. This one puts them all in one block. The formats are the System V ABI's.
"""

import struct
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from ferrule.errors import FerruleError, expect
from ferrule.system import Pages, find_symbol

SYMBOL_TABLE, RELOCATIONS, ZEROS = 2, 4, 8  # types of section
IS_LOADED = 2  # a section's flag
ABSOLUTE, RELATIVE, CALL, THROUGH_TABLE = 1, 2, 4, (9, 41, 42)  # types of relocation
JUMP = b"\xff\x25\2\0\0\0\xcc\xcc"  # jmp [rip + 2]: to the address that follows these bytes


class _Section(NamedTuple):
    name: int
    type: int
    flags: int
    address: int
    offset: int
    size: int
    link: int
    info: int
    alignment: int
    entry_size: int


class _Symbol(NamedTuple):
    name: str
    place: int | None  # in the image; None if the object does not define it
    is_global: bool


class _Relocation(NamedTuple):
    place: int
    type: int
    symbol: _Symbol
    addend: int


class Image:
    """Linked objects, which give a function's address by its name. Dropping it frees them."""

    def __init__(self, objects: Iterable[bytes]) -> None:
        self._code, self._globals = bytearray(), dict[str, int]()
        relocations = [each for data in objects for each in self._add(data)]
        stubs = dict[int | str, int]()  # by what they lead to: a place here, or a name elsewhere
        for _, kind, symbol, _ in relocations:
            is_far = isinstance(goal := self._goal(symbol), str)
            if (is_far or kind in THROUGH_TABLE) and goal not in stubs:
                stubs[goal] = self._append(JUMP + bytes(8), 16)

        self._pages = Pages(len(self._code) + 1)
        self._start = int(self._pages.array.ctypes.data)
        for goal, stub in stubs.items():
            struct.pack_into("<Q", self._code, stub + len(JUMP), self._address(goal))
        for place, kind, symbol, addend in relocations:
            goal = self._goal(symbol)
            if kind == ABSOLUTE:
                struct.pack_into("<Q", self._code, place, self._address(goal) + addend)
                continue
            expect(kind in (RELATIVE, CALL, *THROUGH_TABLE), f"cannot link relocation type {kind}")
            if kind in THROUGH_TABLE or isinstance(goal, str):
                goal = stubs[goal] + len(JUMP) * (kind in THROUGH_TABLE)
            struct.pack_into("<i", self._code, place, goal + addend - place)
        self._pages.array[:-1] = np.frombuffer(self._code, np.uint8)
        self._pages.allow(0, len(self._pages.array), "running")
        del self._code

    def __getitem__(self, name: str) -> int:
        return self._start + self._globals[name]

    def _goal(self, symbol: _Symbol) -> int | str:
        return self._globals.get(symbol.name, symbol.name) if symbol.place is None else symbol.place

    def _address(self, goal: int | str) -> int:
        if isinstance(goal, int):
            return self._start + goal
        if not (address := find_symbol(goal)):
            raise FerruleError(f"cannot load the compiled code: this system lacks {goal!r}")
        return address

    def _append(self, data: bytes, alignment: int) -> int:
        self._code += bytes(-len(self._code) % max(alignment, 1)) + data
        return len(self._code) - len(data)

    def _add(self, data: bytes) -> Iterator[_Relocation]:
        """Copy an object's sections in, and note its global symbols."""
        start, size, count = struct.unpack_from("<Q10xHH", data, 0x28)
        headers = struct.iter_unpack("<IIQQQQIIQQ", data[start : start + size * count])
        sections = [_Section(*header) for header in headers]
        bodies = [
            bytes(s.size) if s.type == ZEROS else data[s.offset :][: s.size] for s in sections
        ]
        places = {
            i: self._append(bodies[i], section.alignment)
            for i, section in enumerate(sections)
            if section.flags & IS_LOADED
        }
        table = next(i for i, section in enumerate(sections) if section.type == SYMBOL_TABLE)
        symbols = list(_symbols(bodies[table], bodies[sections[table].link], places))
        self._globals |= {s.name: s.place for s in symbols if s.is_global and s.place is not None}
        for section, body in zip(sections, bodies, strict=True):
            if section.type == RELOCATIONS and section.info in places:
                for offset, kind, index, addend in struct.iter_unpack("<QIIq", body):
                    yield _Relocation(places[section.info] + offset, kind, symbols[index], addend)


def _symbols(table: bytes, names: bytes, places: dict[int, int]) -> Iterator[_Symbol]:
    for name, info, _, section, offset, _ in struct.iter_unpack("<IBBHQQ", table):
        place = places[section] + offset if section in places else None
        yield _Symbol(names[name : names.index(0, name)].decode(), place, is_global=info >= 16)
