"""Reading model files. A format's libraries are imported only when a file needs them."""

from ferrule.errors import FerruleError, blame
from ferrule.formats.detect import tensorflow_start
from ferrule.formats.fetch import ModelFile, fetch
from ferrule.formats.limits import expect_shape
from ferrule.formats.source import Quantization, Selection, Source, TensorInfo

__all__ = ["ModelFile", "Quantization", "Selection", "Source", "TensorInfo", "fetch", "read"]


def read(file: ModelFile, selection: Selection) -> Source:
    """Parse a model, telling its format by content. Its weights stay in its files."""
    from ferrule.formats.adapters import adapted

    try:
        source = _parse(file, selection)
    except MemoryError as error:
        raise FerruleError("there is not enough memory to read the model") from error
    for info in (*source.inputs, *source.outputs):
        with blame(f"tensor {info.name!r}"):
            expect_shape([size if isinstance(size, int) else 1 for size in info.shape or ()])
    return adapted(source)


def _parse(file: ModelFile, selection: Selection) -> Source:
    data = file.whole()
    if data[4:8] == b"TFL3":
        from ferrule.formats.tflite import TFLiteSource

        return TFLiteSource(data, file, selection)

    if start := tensorflow_start(data):
        from ferrule.formats.tensorflow import GraphSource, SavedModelSource

        if start.is_saved_model:
            return SavedModelSource(data, start.is_text, file, selection)
        return GraphSource(data, start.is_text, selection)

    from ferrule.formats.onnx import OnnxSource

    return OnnxSource(data, file, selection)
