"""Recognizing TensorFlow's files, which have no magic number."""

import re
from typing import NamedTuple

# A binary GraphDef starts with a node and its name, and a SavedModel with its version and a graph.
_BINARY = re.compile(rb"(?P<saved>\x08\x01\x12)|(?!\s*<[!hH])\n[\x80-\xff]{0,4}[\x00-\x7f]\n")
_TEXT = re.compile(
    rb"(?:\xef\xbb\xbf)?(?:\s|#.*+)*+"
    rb"(?:(?P<saved>saved_model_schema_version|meta_graphs)|node|library|versions)\s*[:{<]"
)


class Start(NamedTuple):
    is_saved_model: bool
    is_text: bool


def tensorflow_start(data: bytes) -> Start | None:
    match = _TEXT.match(data) or _BINARY.match(data)
    return Start(bool(match["saved"]), match.re is _TEXT) if match else None
