"""Recognizing TensorFlow's files, which have no magic number, and files that are no model."""

import re
from typing import NamedTuple

# A binary GraphDef starts with a node and its name, and a SavedModel with its version and a graph.
_BINARY = re.compile(rb"(?P<saved>\x08\x01\x12)|(?!\s*<[!hH])\n[\x80-\xff]{0,4}[\x00-\x7f]\n")
_TEXT = re.compile(
    rb"(?:\xef\xbb\xbf)?(?:\s|#.*+)*+"
    rb"(?:(?P<saved>saved_model_schema_version|meta_graphs)|node|library|versions)\s*[:{<]"
)

SNIFFED = 1024  # bytes
_FAILED_DOWNLOADS = {
    rb"version https://git-lfs": "this is a Git LFS pointer, not the data: run `git lfs pull`",
    rb"(?i)\s*(<\?xml.*?>\s*|<!--.*?-->\s*)?<(!doctype|html|head|body|error>)": (
        "this is a web page, not the data: download the raw file"
    ),
}
_OTHER_KINDS = {
    rb"\Z": "the file is empty",
    rb"PK\x03\x04.*data\.pkl|\x80\x02\x8a\nl\xfc": "this is a PyTorch file: export it to ONNX",
    rb"PK\x03\x04.{26}(metadata|config)\.json|\x89HDF": (
        "this is a Keras or HDF5 file: export it as a SavedModel, or to TFLite or ONNX"
    ),
    rb"PK\x03\x04.{26}[^\0]*\.npy|\x93NUMPY": "this is NumPy data, not a model",
    rb"\0*PK\x03\x04": "this is a zip archive: unpack it",
    rb"\x1f\x8b": "this is a gzip archive: unpack it",
    rb"BZh|\xfd7zXZ|\x28\xb5\x2f\xfd|.{257}ustar": "this is an archive: unpack it",
    rb".{4}\0{4}\{": "this is a safetensors file, which holds weights but no graph",
    rb"GGUF": "this is a GGUF file, which holds weights but no graph",
    rb".{4}ORTM": "this is in ONNX Runtime's own format: use the .onnx file that it was made from",
    rb"\x80[\x02-\x05]": "this is a Python pickle: export the model to ONNX",
    rb"\s*\{\s*\"": "this is JSON, not a model",
}


class Start(NamedTuple):
    is_saved_model: bool
    is_text: bool


def tensorflow_start(data: bytes) -> Start | None:
    match = _TEXT.match(data) or _BINARY.match(data)
    return Start(bool(match["saved"]), match.re is _TEXT) if match else None


def failed_download(data: bytes) -> str | None:
    """What to tell a user whose download gave something else than the file."""
    return _first_match(_FAILED_DOWNLOADS, data)


def other_kind(data: bytes) -> str | None:
    """What to tell a user whose file is not a model, if it is known to be something else."""
    return failed_download(data) or _first_match(_OTHER_KINDS, data)


def _first_match(table: dict[bytes, str], data: bytes) -> str | None:
    start = data[:SNIFFED].removeprefix(b"\xef\xbb\xbf")
    return next((text for mark, text in table.items() if re.match(mark, start, re.DOTALL)), None)
