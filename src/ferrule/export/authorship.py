"""Telling the files that an export wrote from the user's, which the next must not replace."""

import hashlib
import re
from enum import Enum, auto

SEAL = b"/* Ferrule replaces this file only while the text above has the SHA-256\n * %s */\n"
SEALED = re.compile(re.escape(SEAL) % rb"(\w*)")
OPENING = re.compile(rb"/\* (Written by Ferrule, for |Runs \w+ once and checks a known answer:)")
# ELF, Mach-O or x86-64's COFF, with Ferrule's private symbols.
OBJECT = re.compile(rb"(\x7fELF|\xcf\xfa\xed\xfe|\x64\x86).*\0_?kernel_[0-9a-f]{24}\0", re.DOTALL)


class Author(Enum):
    FERRULE = auto()
    USER = auto()  # who wrote it, or edited it
    UNKNOWN = auto()  # it began as Ferrule's, and has no seal to show whether it was edited


def sealed(text: bytes) -> bytes:
    return text + SEAL % hashlib.sha256(text).hexdigest().encode()


def author(contents: bytes) -> Author:
    if OBJECT.match(contents):
        return Author.FERRULE
    text = contents.replace(b"\r\n", b"\n")  # version control may change the line ends
    if seal := SEALED.search(text):
        return Author.FERRULE if text == sealed(text[: seal.start()]) else Author.USER
    return Author.UNKNOWN if OPENING.match(text) else Author.USER
