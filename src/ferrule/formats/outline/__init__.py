"""What a file declares, read without the checks that refuse a model which Ferrule cannot run."""

from ferrule.formats.detect import tensorflow_start
from ferrule.formats.fetch import ModelFile
from ferrule.formats.outline.records import Declared, Outline

__all__ = ["Declared", "Outline", "outline"]


def outline(file: ModelFile, signature: str | None = None) -> Outline:
    """Of the whole graph or signature, with no cut. It raises if the file is no model at all."""
    data = file.read()
    if data[4:8] == b"TFL3":
        from ferrule.formats.outline.tflite import outline_tflite

        return outline_tflite(data, file, signature)

    if start := tensorflow_start(data):
        from ferrule.formats.outline.tensorflow import outline_tensorflow

        return outline_tensorflow(data, start, signature)

    from ferrule.formats.outline.onnx import outline_onnx

    return outline_onnx(data)
