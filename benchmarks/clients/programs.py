"""A user's program for each client. It knows nothing of Ferrule.

Each function sets its client up, and gives a job whose results are arrays by name. Files go to the
working folder, which the runs of one client share.
"""

import io
import json
import pickle
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.clients import inputs
from benchmarks.models import CHECKOUT, CORPUS, download

Job = Callable[[], dict[str, Any]]


def piper() -> Job:
    from piper import PiperVoice, SynthesisConfig

    voice = PiperVoice.load(inputs.piper_voice())
    config = SynthesisConfig(noise_scale=0, noise_w_scale=0)
    return lambda: {
        "sound": next(iter(voice.synthesize(inputs.SENTENCE, config))).audio_float_array
    }


def piper_with_noise() -> Job:
    """The engines draw different numbers, so the results are samples of two measures."""
    import onnxruntime
    from piper import PiperVoice, SynthesisConfig

    onnxruntime.set_seed(1)
    voice, config = PiperVoice.load(inputs.piper_voice()), SynthesisConfig(normalize_audio=False)

    def job() -> dict[str, Any]:
        chunks = [chunk for _ in range(25) for chunk in voice.synthesize("Hello.", config)]
        sounds = [chunk.audio_float_array for chunk in chunks]
        return {"length": [x.size for x in sounds], "loudness": [x.std() for x in sounds]}

    return job


def kokoro() -> Job:
    """One 8-bit rounding that goes the other way changes every sample, so only spectra agree."""
    from kokoro_onnx import Kokoro

    # Most random voices come out far louder than full scale, on any engine. This one does not.
    style = np.random.default_rng(8).normal(0, 0.1, (1, 256)).astype(np.float32)
    np.savez("voices.npz", made_up=np.tile(style, (510, 1, 1)))
    model = download("onnx-community/Kokoro-82M-v1.0-ONNX", "onnx/model_quantized.onnx")
    speaker = Kokoro(str(model), "voices.npz")
    return lambda: {"sound": speaker.create(inputs.SENTENCE, "made_up", trim=False)[0]}


def optimum() -> Job:
    from optimum.onnxruntime import ORTModelForFeatureExtraction
    from transformers import AutoTokenizer

    folder = inputs.minilm_folder(Path("minilm"))
    model = ORTModelForFeatureExtraction.from_pretrained(folder)
    bound = ORTModelForFeatureExtraction.from_pretrained(folder, use_io_binding=True)
    tokens = AutoTokenizer.from_pretrained(folder)(inputs.TEXTS, padding=True, return_tensors="pt")
    return lambda: {
        "states": model(**tokens).last_hidden_state.numpy(),
        "bound": bound(**tokens).last_hidden_state.numpy(),
    }


def sentence_transformers() -> Job:
    from sentence_transformers import SentenceTransformer

    model = SentenceTransformer(str(inputs.minilm_folder(Path("minilm"))), backend="onnx")
    return lambda: {"vectors": model.encode(inputs.TEXTS)}


def fastembed() -> Job:
    """Only its workers load the model, and each job starts them anew."""
    from fastembed import TextEmbedding

    folder, name = inputs.minilm_folder(Path("minilm")), "sentence-transformers/all-MiniLM-L6-v2"
    model = TextEmbedding(name, "models", lazy_load=True, specific_model_path=str(folder))
    return lambda: {"vectors": list(model.embed(inputs.TEXTS * 4, batch_size=16, parallel=2))}


def chromadb() -> Job:
    from chromadb.utils.embedding_functions import ONNXMiniLM_L6_V2

    embed = ONNXMiniLM_L6_V2()
    embed.DOWNLOAD_PATH = inputs.minilm_folder(Path("onnx")).parent
    return lambda: {"vectors": embed(inputs.TEXTS[:8])}


def ddddocr() -> Job:
    from ddddocr import DdddOcr

    readers = [DdddOcr(show_ad=False, beta=beta) for beta in (False, True)]
    finder = DdddOcr(show_ad=False, det=True)
    inputs.strip("k7m3x9", 180).save(file := io.BytesIO(), "PNG")
    return lambda: {
        "texts": [reader.classification(file.getvalue()) for reader in readers],
        "boxes": finder.detection(file.getvalue()),
    }


def rapidocr() -> Job:
    from rapidocr import RapidOCR

    reader, page = RapidOCR(), inputs.page()

    def job() -> dict[str, Any]:
        found = reader(page)
        return {"texts": found.txts, "boxes": found.boxes.astype(int), "scores": found.scores}

    return job


def rapidocr_onnxruntime() -> Job:
    from rapidocr_onnxruntime import RapidOCR

    reader, page = RapidOCR(det_limit_side_len=320), inputs.page()

    def job() -> dict[str, Any]:
        boxes, texts, scores = zip(*reader(page)[0], strict=True)
        assert list(texts) == inputs.LINES
        return {"texts": texts, "boxes": np.array(boxes, int), "scores": scores}

    return job


def magika() -> Job:
    from magika import Magika

    model = Magika()
    files = [(CHECKOUT / name).read_bytes() for name in ("Makefile", "LICENSE", "pyproject.toml")]
    files += [json.dumps(inputs.TEXTS).encode(), pickle.dumps(inputs.TEXTS)]

    def job() -> dict[str, Any]:
        found = [model.identify_bytes(data) for data in files]
        return {"types": [str(x.output.label) for x in found], "scores": [x.score for x in found]}

    return job


def nudenet() -> Job:
    from nudenet import NudeDetector

    detector = NudeDetector()

    def job() -> dict[str, Any]:
        found = detector.detect(str(CORPUS / "images/astronaut.png"))  # it finds her face
        return {key: [x[key] for x in found] for key in ("class", "score", "box")}

    return job


def faster_whisper() -> Job:
    """Its voice detector is the part that runs on ONNX Runtime."""
    from faster_whisper.vad import get_speech_timestamps, get_vad_model

    sound = inputs.vowels()
    return lambda: {
        "chances": get_vad_model()(sound),
        "spans": [[x["start"], x["end"]] for x in get_speech_timestamps(sound)],
    }


def silero_vad() -> Job:
    import torch
    from silero_vad import get_speech_timestamps, load_silero_vad

    model, sound = load_silero_vad(onnx=True), torch.from_numpy(inputs.vowels())
    return lambda: {
        "chances": model.audio_forward(sound, 16_000).numpy(),
        "spans": [[x["start"], x["end"]] for x in get_speech_timestamps(sound, model)],
    }


def basic_pitch() -> Job:
    """It imports LiteRT by its old name, which has no release for NumPy 2."""
    import soundfile

    if not find_spec("tflite_runtime"):
        sys.modules["tflite_runtime.interpreter"] = import_module("ai_edge_litert.interpreter")
        sys.modules["tflite_runtime"] = sys.modules["ai_edge_litert"]
    from basic_pitch import FilenameSuffix, build_icassp_2022_model_path
    from basic_pitch.inference import Model, predict

    soundfile.write("scale.wav", inputs.scale(), 22_050)
    model = Model(build_icassp_2022_model_path(FilenameSuffix.tflite))

    def job() -> dict[str, Any]:
        outputs, _, notes = predict("scale.wav", model)
        return outputs | {"pitches": [note[2] for note in notes]}

    return job
