"""Reading model files. A format's libraries are imported only when a file needs them."""

import re
from pathlib import Path

from ferrule.formats.fetch import fetch
from ferrule.formats.source import Quantization, Selection, Source, TensorInfo

__all__ = ["Quantization", "Selection", "Source", "TensorInfo", "fetch", "read"]

# A binary GraphDef starts with a node and its name, and a SavedModel with its version and a graph.
_BINARY = re.compile(rb"(?P<saved>\x08\x01\x12)|(?!\s*<[!hH])\n[\x80-\xff]{0,4}[\x00-\x7f]\n")
_TEXT = re.compile(
    rb"(?:\xef\xbb\xbf)?(?:\s|#.*+)*+"
    rb"(?:(?P<saved>saved_model_schema_version|meta_graphs)|node|library|versions)\s*[:{<]"
)


def read(data: bytes, folder: Path | None, selection: Selection) -> Source:
    """Parse a model, telling its format by content. `folder` is where its side files lie."""
    if data[4:8] == b"TFL3":
        from ferrule.formats.tflite import TFLiteSource

        return TFLiteSource(data, selection)

    if start := _TEXT.match(data) or _BINARY.match(data):
        from ferrule.formats.tensorflow import GraphSource, SavedModelSource

        if start["saved"]:
            return SavedModelSource(data, start.re is _TEXT, folder, selection)
        return GraphSource(data, start.re is _TEXT, selection)

    from ferrule.formats.onnx import OnnxSource

    return OnnxSource(data, folder, selection)
