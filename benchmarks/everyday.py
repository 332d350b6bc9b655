"""The everyday set: models as users export and quantize them. Each is built once, and kept."""

import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from numpy.random import Generator

from benchmarks.cases import Case, Feeds, each, floats, in_corpus, int8, uint8
from benchmarks.clients import distances, inputs, running
from benchmarks.large import kept_as
from benchmarks.models import CHECKOUT, CORPUS, download, resnet
from benchmarks.traffic import KOKORO, phonemes

Maker = Callable[[], Path]
CALIBRATIONS = 8


def exported(name: str) -> Maker:
    def write(path: Path) -> None:
        script = CHECKOUT / "benchmarks" / "pytorch" / "published.py"
        running.installed("pytorch").python(str(script), name, str(path))

    return kept_as(name, write)


def dynamic(name: str, source: Maker, **options: bool) -> Maker:
    """Products get 8-bit weights, and their inputs are quantized at run time, as in Optimum."""

    def write(path: Path) -> None:
        from onnxruntime.quantization import quantize_dynamic

        quantize_dynamic(source(), path, op_types_to_quantize=["MatMul"], **options)

    return kept_as(name, write)


def static(name: str, source: Maker, draw: Callable[[Generator], Feeds]) -> Maker:
    """QDQ with a scale for each channel, and otherwise the defaults of ONNX Runtime's quantizer."""

    def write(path: Path) -> None:
        import onnx
        from onnxruntime import quantization

        class Samples(quantization.CalibrationDataReader):
            left: Iterator[Feeds] = map(draw, map(np.random.default_rng, range(CALIBRATIONS)))

            def get_next(self) -> Feeds | None:
                return next(self.left, None)

        with tempfile.TemporaryDirectory() as scratch:
            model, ready = onnx.load(source()), Path(scratch, "model.onnx")
            if model.opset_import[0].version < 13:  # which brought scales for each channel
                model = onnx.version_converter.convert_version(model, 13)
            onnx.save(model, ready)
            quantization.quant_pre_process(ready, ready, skip_symbolic_shape=True)
            quantization.quantize_static(ready, path, Samples(), per_channel=True)

    return kept_as(name, write)


def sentences(random: Generator) -> Feeds:
    """A batch of 8, padded to its longest."""
    lengths = random.integers(8, random.integers(24, 97), 8)
    mask = (np.arange(lengths.max()) < lengths[:, None]).astype(np.int64)
    ids = mask * random.integers(1000, 30000, mask.shape)
    return {"input_ids": ids, "attention_mask": mask, "token_type_ids": 0 * mask}


def phrase(random: Generator) -> Feeds:
    """With no noise, so that engines agree."""
    ids = random.integers(3, 120, (1, random.integers(20, 120)))
    scales = np.array([0, 1, 0], np.float32)
    return {"input": ids, "input_lengths": np.array([ids.size]), "scales": scales}


def spectra(outputs: Feeds) -> Feeds:
    """Kokoro takes the phase of nearly empty frequencies, so engines' samples differ."""
    return {name: distances.spectrum(sound.ravel()) for name, sound in outputs.items()}


def scores(outputs: Feeds) -> Feeds:
    """Boxes whose scores nearly tie may come in any order."""
    return {name: y for name, y in outputs.items() if name.endswith(":2")}


def everyday(name: str, path: Maker, draw: Callable[[Generator], Feeds], **options: object) -> Case:
    return Case(name, "everyday", path, draw, **options)


def quantized(name: str, source: Maker, draw: Callable[[Generator], Feeds]) -> list[Case]:
    """The static form, and the float one that it should beat."""
    ours = everyday(f"{name}_qdq", static(f"{name}_qdq", source, draw), draw, is_loose=True)
    return [ours, Case(f"{name}_float", "extra", source, draw)]


WHISPER, AUDIO = exported("whisper_base_encoder"), each(input_features=floats(1, 80, 3000))
# Without the reduced range, ONNX Runtime saturates on AVX2, and would be out of the race.
BERT = dynamic("bert_base_int8", exported("bert_base"), per_channel=True, reduce_range=True)
MOBILENET = CORPUS / "onnx" / "st_mobilenet_v2_128_0.5.onnx"
SSD = "support_coco_ssd_mobilenet_v1_1.0_quant_2018_06_29.tflite"
SSD_INPUT = {"normalized_input_image_tensor": uint8(1, 300, 300, 3)}
WAKE_WORD_INPUT = {"serving_default_input_audio:0": int8(1, 3, 40)}

EVERYDAY = [
    everyday("whisper_base_encoder", WHISPER, AUDIO),
    everyday(
        "whisper_base_encoder_int8",
        dynamic("whisper_base_encoder_int8", WHISPER),
        AUDIO,
        is_loose=True,
    ),
    everyday("vit_base", exported("vit_base"), each(pixel_values=floats(1, 3, 224, 224))),
    everyday("bert_base_int8", BERT, sentences, varies=True, is_loose=True),
    everyday(
        "kokoro",
        partial(download, *KOKORO),
        lambda random: next(phonemes(random)),
        varies=True,
        is_loose=True,
        compared=spectra,
    ),
    everyday("piper", inputs.piper_voice, phrase, varies=True),
    *quantized("resnet50", partial(resnet, 50), each(input=floats(1, 3, 224, 224))),
    *quantized("mobilenet_v2", lambda: MOBILENET, each(**{"input_1:0": floats(1, 3, 128, 128)})),
    in_corpus("everyday", SSD, SSD_INPUT, is_loose=True, compared=scores),
    in_corpus("everyday", "microwakeword_hey_jarvis.tflite", WAKE_WORD_INPUT, is_loose=True),
]
