"""The clients."""

from collections.abc import Callable
from typing import NamedTuple

from benchmarks.clients.distances import Results, decibels, largest_error, standard_errors


class Client(NamedTuple):
    program: str  # in `programs.py`
    package: str
    job: str
    group: str  # a group shares an environment, and the tests run the quick one
    limit: float = 1e-4
    distance: Callable[[Results, Results], float] = largest_error
    needs: str | None = None  # in place of the package's own requirements


OCR_NEEDS = "opencv-python-headless pyclipper shapely six"  # its own OpenCV needs a display
PITCH_NEEDS = "librosa mir-eval pretty-midi resampy scikit-learn soundfile"  # not TensorFlow

CLIENTS = [
    Client("piper", "piper-tts==1.8.0", "A sentence, with no noise", "quick", 1e-3),
    Client("piper_with_noise", "piper-tts==1.8.0", "25 noisy phrases", "slow", 4, standard_errors),
    Client("kokoro", "kokoro-onnx==0.6.1", "A sentence, quantized", "slow", 1, decibels),
    Client("optimum", "optimum-onnx==0.1.0", "MiniLM, with and without binding", "pytorch"),
    Client("sentence_transformers", "sentence-transformers==5.7.0", "MiniLM", "pytorch"),
    Client("fastembed", "fastembed==0.10.0", "MiniLM, `parallel=2`", "quick"),
    Client("chromadb", "chromadb==1.5.9", "Its default embedder", "slow"),
    Client("ddddocr", "ddddocr==1.6.1", "Its two readers and its detector", "quick"),
    Client("rapidocr", "rapidocr==3.10.0", "Four lines", "slow"),
    Client(
        "rapidocr_onnxruntime",
        "rapidocr-onnxruntime==1.4.4",
        "Four lines",
        "quick",
        needs=OCR_NEEDS,
    ),
    Client("magika", "magika==1.0.3", "Five files", "quick"),
    Client("nudenet", "nudenet==3.4.2", "A portrait", "slow"),
    Client("faster_whisper", "faster-whisper==1.2.1", "Its voice detector", "slow"),
    Client("silero_vad", "silero-vad==6.3", "Eight seconds", "pytorch"),
    Client("basic_pitch", "basic-pitch==0.4.0", "A scale, on LiteRT", "slow", needs=PITCH_NEEDS),
]
